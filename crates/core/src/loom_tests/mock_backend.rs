//! The least that can stand behind core in a model: one in-order queue for the whole device, which
//! moves only when the model steps it.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64 as Plain;
use std::sync::{Arc, Mutex as Unmodelled};
use std::task::Waker;

use crate::backend::*;
use crate::threading::sync::{AtomicU64, Mutex, Ordering};
use crate::{Device, DeviceType, Error, Result};

pub(super) struct Machine {
    /// Unmodelled, so that it orders nothing: only `done` does, as with a real driver.
    queue: Unmodelled<VecDeque<Option<HostFn>>>,
    queued: Plain,
    refusing: Plain,
    done: AtomicU64,
    wakers: Mutex<Vec<(u64, Waker)>>,
    capabilities: Capabilities,
}

const FAULTED: u64 = u64::MAX;

impl Machine {
    pub(super) fn new(capabilities: Capabilities) -> (Arc<Self>, Device) {
        let (queue, queued, refusing, wakers) = Default::default();
        let machine = Arc::new(Self {
            queue,
            queued,
            refusing,
            done: AtomicU64::new(0),
            wakers,
            capabilities,
        });
        (Arc::clone(&machine), DeviceType::new("model", Box::new(machine)).device(0).unwrap())
    }

    /// Queues what a kernel would be: something that takes a step.
    pub(super) fn launch(&self) {
        self.push(None);
    }

    fn push(&self, work: Option<HostFn>) {
        self.queue.lock().unwrap().push_back(work);
        self.queued.fetch_add(1, Ordering::Relaxed);
    }

    /// Makes the next host function be refused.
    pub(super) fn refuse_next(&self) {
        self.refusing.store(1, Ordering::Relaxed);
    }

    pub(super) fn step(&self) {
        let work = self.queue.lock().unwrap().pop_front().unwrap();
        work.into_iter().for_each(|work| drop(work.run(Ok(()))));
        self.announce(self.done.fetch_add(1, Ordering::Release) + 1);
    }

    pub(super) fn fault(&self) {
        self.done.store(FAULTED, Ordering::Release);
        self.announce(FAULTED);
    }

    fn announce(&self, done: u64) {
        let due: Vec<_> = self.wakers.lock().extract_if(.., |(at, _)| *at <= done).collect();
        due.into_iter().for_each(|(_, waker)| waker.wake());
    }

    fn progress(&self, at: &Plain) -> Result<Progress> {
        match self.done.load(Ordering::Acquire) {
            FAULTED => Err(Error::fault("query", 1, "modelled")),
            done if done >= at.load(Ordering::Relaxed) => Ok(Progress::Done),
            _ => Ok(Progress::Pending),
        }
    }
}

// SAFETY: a single queue orders more than is asked.
unsafe impl DeviceGuardImpl for Arc<Machine> {
    type Stream = ();
    type Event = Plain;

    fn name(&self) -> &str {
        "model"
    }

    fn device_count(&self) -> Result<usize> {
        Ok(1)
    }

    fn capabilities(&self, _: usize) -> Capabilities {
        self.capabilities
    }

    fn current_device(&self) -> Result<Option<usize>> {
        Ok(Some(0))
    }

    fn exchange_device(&self, _: usize) -> Result<SavedDevice> {
        Ok(SavedDevice::new(0, Some(0)))
    }

    unsafe fn restore_device(&self, _: SavedDevice) -> Result<()> {
        Ok(())
    }

    fn create_stream(&self, _: usize, _: &StreamOptions) -> Result<()> {
        Ok(())
    }

    fn query_stream(&self, (): &()) -> Result<Progress> {
        self.progress(&self.queued)
    }

    fn synchronize_stream(&self, (): &()) -> Result<()> {
        self.synchronize_device(0)
    }

    fn synchronize_device(&self, _: usize) -> Result<()> {
        while self.progress(&self.queued)? == Progress::Pending {
            loom::thread::yield_now();
        }
        Ok(())
    }

    fn launch_host_fn(&self, (): &(), work: HostFn) -> Result<()> {
        // Lets another thread's calls get in between core's ticket and the launch.
        drop(self.wakers.lock());
        if self.refusing.swap(0, Ordering::Relaxed) == 1 {
            return Err(Error::driver("launch", 1, "modelled"));
        }
        self.push(Some(work));
        Ok(())
    }

    fn create_event(&self, _: usize, _: &EventOptions) -> Result<Plain> {
        Ok(Plain::new(0))
    }

    fn record_event(&self, event: &Plain, (): &()) -> Result<RecordOutcome> {
        // Lets another thread's calls get in between core's tick and the record.
        drop(self.wakers.lock());
        event.store(self.queued.load(Ordering::Relaxed), Ordering::Relaxed);
        Ok(RecordOutcome::default())
    }

    fn block_event(&self, _: &Plain, (): &()) -> Result<()> {
        Ok(())
    }

    fn query_event(&self, event: &Plain) -> Result<Progress> {
        self.progress(event)
    }

    fn notify_event(&self, event: &Plain, waker: Waker) -> Result<()> {
        self.wakers.lock().push((event.load(Ordering::Relaxed), waker));
        self.announce(self.done.load(Ordering::Acquire));
        Ok(())
    }
}
