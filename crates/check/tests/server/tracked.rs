//! Slots of tracked buffers. A slot goes back at once, and its next request waits for its work.

use device_sync_check::Checker;
use device_sync_core::{Device, Result, Stream};
use device_sync_data::{DeviceBuffer, HostBuffer, StreamDataExt};
use tokio::sync::mpsc::UnboundedSender;

use crate::server::Slot;

#[derive(Debug)]
pub(crate) struct TrackedSlot(HostBuffer<u32>);

/// The slot is `None` only during the drop.
pub(crate) struct Lease(Option<TrackedSlot>, UnboundedSender<TrackedSlot>);

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.1.send(self.0.take().unwrap());
    }
}

impl Slot for TrackedSlot {
    type Lease = Lease;

    fn pool(device: Device, _: Option<&Checker>, count: usize) -> Result<Vec<Self>> {
        (0..count).map(|_| HostBuffer::zeroed(device, 1).map(Self)).collect()
    }

    async fn launch(
        self,
        input: u32,
        [upload, compute]: [&Stream; 2],
        back: UnboundedSender<Self>,
    ) -> Result<Lease> {
        let mut lease = Lease(Some(self), back);
        let TrackedSlot(staging) = lease.0.as_mut().unwrap();
        staging.ready().await?;
        staging.write()?[0] = input;
        let mut x = DeviceBuffer::new(upload, 1)?;
        upload.copy(&*staging, &mut x)?;
        compute.access(&mut x).run(move |x| {
            assert_eq!(x[0], input, "a kernel found another request's data");
            x[0] *= 2;
        })?;
        compute.copy(&x, staging).map(|()| lease)
    }

    fn answer(lease: &Lease, input: u32) -> Result<()> {
        assert_eq!(*lease.0.as_ref().unwrap().0.read()?, [2 * input]);
        Ok(())
    }
}
