//! A tracked value that knows when it is used out of order, or dropped too soon.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use device_sync::{Result, Stream};

use crate::ledger::{Kind, Ledger, Token, require};

/// Relaxed, so that only the library's ordering makes a change visible.
#[derive(Default)]
struct Memory {
    value: AtomicU64,
    pending_uses: AtomicU64,
}

pub(crate) struct Tensor {
    memory: Arc<Memory>,
    ledger: Arc<Ledger>,
    dropped: Option<Token>,
}

/// Owned by a piece of host work, so that it notes the work's end whether it runs or is skipped.
struct PendingUse(Arc<Memory>);

impl Drop for PendingUse {
    fn drop(&mut self) {
        self.0.pending_uses.fetch_sub(1, Relaxed);
    }
}

impl Tensor {
    /// One whose value is 0.
    pub(crate) fn new(ledger: &Arc<Ledger>) -> Self {
        let dropped = Some(ledger.issue(Kind::TrackedDrop));
        Self { memory: Arc::default(), ledger: Arc::clone(ledger), dropped }
    }

    /// Queues work that must find `old`, and that stores `new` if there is one.
    pub(crate) fn launch(&self, stream: &Stream, old: u64, new: Option<u64>) -> Result<()> {
        self.memory.pending_uses.fetch_add(1, Relaxed);
        let (pending, token) = (PendingUse(Arc::clone(&self.memory)), self.ledger.issue(Kind::Use));
        stream.enqueue(move || {
            let value = &pending.0.value;
            require(value.load(Relaxed) == old, "a tracked value was used out of order");
            new.into_iter().for_each(|new| value.store(new, Relaxed));
            token.run();
        })
    }

    /// Stores `value` from this thread.
    pub(crate) fn set(&mut self, value: u64) {
        require(self.memory.pending_uses.load(Relaxed) == 0, "a tracked value was lent early");
        self.memory.value.store(value, Relaxed);
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        require(self.memory.pending_uses.load(Relaxed) == 0, "a tracked value was dropped early");
        self.dropped.take().into_iter().for_each(Token::run);
    }
}
