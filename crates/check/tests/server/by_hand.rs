//! Slots that are ordered by hand. `keep_alive` has a slot until its work has ended.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use device_sync_check::{Buffer, Checker, Handoff};
use device_sync_core::{Device, Result, Stream};
use tokio::sync::mpsc::UnboundedSender;

use crate::server::Slot;

#[derive(Clone)]
pub(crate) struct ByHand {
    value: Arc<AtomicU32>,
    /// With these, values are not looked at, so that only the checker can find anything.
    declared: Option<(Buffer, Handoff)>,
}

pub(crate) struct Lease {
    slot: ByHand,
    back: UnboundedSender<ByHand>,
    is_back: AtomicBool,
}

impl Lease {
    fn give_back(&self) {
        if !self.is_back.swap(true, Relaxed) {
            self.slot.declared.iter().for_each(|(_, returned)| returned.send());
            let _ = self.back.send(self.slot.clone());
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.give_back();
    }
}

impl ByHand {
    /// Queues a kernel that expects `from` and leaves `to`.
    fn kernel(&self, stream: &Stream, from: u32, to: u32) -> Result<()> {
        self.declared.iter().for_each(|(buffer, _)| buffer.write(stream));
        let (value, is_checked) = (Arc::clone(&self.value), self.declared.is_some());
        stream.enqueue(move || {
            let found = value.swap(to, Relaxed);
            assert!(is_checked || found == from, "a kernel found another request's data");
        })
    }
}

impl Slot for ByHand {
    type Lease = Arc<Lease>;

    fn pool(_: Device, checker: Option<&Checker>, count: usize) -> Result<Vec<Self>> {
        let returned = checker.map(Checker::handoff);
        let declared = || checker.map(|it| it.buffer("slot")).zip(returned.clone());
        Ok((0..count).map(|_| Self { value: Arc::default(), declared: declared() }).collect())
    }

    async fn launch(
        self,
        input: u32,
        [upload, compute]: [&Stream; 2],
        back: UnboundedSender<Self>,
    ) -> Result<Arc<Lease>> {
        if let Some((buffer, returned)) = &self.declared {
            returned.receive();
            buffer.write_here();
        }
        self.value.store(input, Relaxed);
        self.kernel(upload, input, 100 + input)?;
        compute.wait_stream(upload)?;
        self.kernel(compute, 100 + input, 2 * input)?;
        let lease = Arc::new(Lease { slot: self, back, is_back: AtomicBool::new(false) });
        compute.keep_alive(Arc::clone(&lease)).map(|()| lease)
    }

    fn answer(lease: &Arc<Lease>, input: u32) -> Result<()> {
        match &lease.slot.declared {
            Some((buffer, _)) => buffer.read_here(),
            None => {
                assert_eq!(lease.slot.value.load(Relaxed), 2 * input, "another request's answer")
            }
        }
        Ok(())
    }

    fn give_back_early(lease: &Arc<Lease>) {
        lease.give_back();
    }
}
