//! The least that passes the conformance kit: the required methods, and gates.

mod runtime;

use std::sync::Arc;

use device_sync_core::backend::{
    CurrentDevice, EventOptions, HostFn, Member, NativeGate, Progress, RecordOutcome, SavedDevice,
    StreamOptions, StreamSet,
};
use device_sync_core::{Capabilities, DeviceGuardImpl, Error, Result};
use parking_lot::Mutex;
pub use runtime::{Fence, Queue};

/// A backend with two devices.
#[derive(Debug, Default)]
pub struct Minimal {
    current: CurrentDevice,
    devices: [StreamSet<Queue>; 2],
}

impl Minimal {
    /// Anyone can call a backend's methods, so they check their arguments.
    fn device(&self, index: usize) -> Result<&StreamSet<Queue>> {
        self.devices.get(index).ok_or_else(|| Error::driver("device", 1, "no such device"))
    }
}

/// The queue, once it waits for what the default stream implies.
fn coupled(stream: &Member<Queue>) -> &Queue {
    stream.implied().iter().for_each(|other| stream.wait_for(other.end()));
    stream
}

/// Takes every end before the first wait, so as not to wait for work that comes later.
fn finish(queues: &[Arc<Queue>]) {
    Vec::from_iter(queues.iter().map(|queue| queue.end())).iter().for_each(Fence::wait);
}

fn progress(fence: &Fence) -> Progress {
    if fence.is_signalled() { Progress::Done } else { Progress::Pending }
}

// SAFETY: a queue runs its jobs in order and signals each one's fence after it. A wait holds the very
// fence that it was given, and a queue's thread runs what is left after its handle has gone.
unsafe impl DeviceGuardImpl for Minimal {
    type Stream = Member<Queue>;
    /// The fence of the newest record.
    type Event = Mutex<Option<Fence>>;

    // Devices.

    fn name(&self) -> &str {
        "minimal"
    }

    fn device_count(&self) -> Result<usize> {
        Ok(self.devices.len())
    }

    fn current_device(&self) -> Result<Option<usize>> {
        Ok(self.current.get())
    }

    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        Ok(self.current.exchange(device))
    }

    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
        self.current.restore(saved);
        Ok(())
    }

    // Streams.

    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<Self::Stream> {
        let queue = Queue::new().map_err(|why| Error::driver("Queue::new", 0, why))?;
        Ok(self.device(device)?.add(queue, options.kind))
    }

    fn query_stream(&self, stream: &Self::Stream) -> Result<Progress> {
        stream.query_with(|queue| Ok(progress(&queue.end())))
    }

    fn synchronize_stream(&self, stream: &Self::Stream) -> Result<()> {
        finish(&stream.covered());
        Ok(())
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        finish(&self.device(device)?.all());
        Ok(())
    }

    fn launch_host_fn(&self, stream: &Self::Stream, work: HostFn) -> Result<()> {
        coupled(stream).push(move || _ = work.run(Ok(())));
        Ok(())
    }

    // Events.

    fn create_event(&self, _device: usize, _options: &EventOptions) -> Result<Self::Event> {
        Ok(Mutex::new(None))
    }

    fn record_event(&self, event: &Self::Event, stream: &Self::Stream) -> Result<RecordOutcome> {
        *event.lock() = Some(coupled(stream).end());
        Ok(RecordOutcome::default())
    }

    fn block_event(&self, event: &Self::Event, stream: &Self::Stream) -> Result<()> {
        let queue = coupled(stream);
        event.lock().iter().for_each(|fence| queue.wait_for(fence.clone()));
        Ok(())
    }

    fn query_event(&self, event: &Self::Event) -> Result<Progress> {
        Ok(event.lock().as_ref().map_or(Progress::Done, progress))
    }

    // Gates, which are optional, and which most of the kit needs.

    fn capabilities(&self, _device: usize) -> Capabilities {
        Capabilities::GATES
    }

    fn hold(&self, stream: &Self::Stream) -> Result<Box<dyn NativeGate>> {
        let gate = Fence::default();
        coupled(stream).wait_for(gate.clone());
        Ok(Box::new(gate))
    }
}

impl NativeGate for Fence {
    fn open(self: Box<Self>) {
        self.signal();
    }
}
