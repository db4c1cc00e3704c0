//! Gates for drivers whose streams can wait for a value in memory.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::device::{NativeGate, Result};
use crate::threading::sync::Mutex;

/// A counter that the host writes and a device reads. Its memory is never freed.
#[derive(Clone, Copy, Debug)]
pub struct GateCounter {
    on_host: &'static AtomicU64,
    on_device: u64,
}

impl GateCounter {
    /// Zeroes and wraps `count` counters that lie in a row.
    ///
    /// # Safety
    ///
    /// `on_host` is aligned, valid for good, and used by nobody else. The device sees the same
    /// memory at `on_device`.
    pub unsafe fn row(on_host: *mut u64, on_device: u64, count: usize) -> Vec<Self> {
        let counter = |index: usize| {
            // SAFETY: the caller's promise.
            let on_host = unsafe { AtomicU64::from_ptr(on_host.add(index)) };
            // SeqCst: as in `open`.
            on_host.store(0, Ordering::SeqCst);
            Self { on_host, on_device: on_device + (index * size_of::<u64>()) as u64 }
        };
        (0..count).map(counter).collect()
    }
}

/// One device's gates, for a driver whose streams can wait until a counter reaches a value.
///
/// A host function could not serve, since all streams' host functions may share one thread. Opening
/// is a plain store, so it needs no driver call and cannot block. A counter only rises, so it can
/// be used again before the device has seen its last opening.
#[derive(Debug, Default)]
pub struct CounterGates(Mutex<Vec<GateCounter>>);

impl CounterGates {
    /// Shuts a gate. `wait(address, value)` makes the stream wait until the counter at that device
    /// address is at least `value`. `allocate` gives one or more counters when none is idle.
    pub fn hold(
        &'static self,
        allocate: impl Fn() -> Result<Vec<GateCounter>>,
        wait: impl FnOnce(u64, u64) -> Result<()>,
    ) -> Result<Box<dyn NativeGate>> {
        let counter = loop {
            if let Some(counter) = self.0.lock().pop() {
                break counter;
            }
            let more = allocate()?;
            self.0.lock().extend(more);
        };
        let gate = Box::new(CounterGate { counter, home: self });
        // Relaxed: the counter is ours alone, and came through the lock.
        match wait(counter.on_device, counter.on_host.load(Ordering::Relaxed) + 1) {
            Ok(()) => Ok(gate),
            Err(error) => {
                gate.open();
                Err(error)
            }
        }
    }
}

struct CounterGate {
    counter: GateCounter,
    home: &'static CounterGates,
}

impl NativeGate for CounterGate {
    fn open(self: Box<Self>) {
        // SeqCst: a full fence, so the opener's earlier writes reach the device first.
        self.counter.on_host.fetch_add(1, Ordering::SeqCst);
        self.home.0.lock().push(self.counter);
    }
}
