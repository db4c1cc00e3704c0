//! What has been handed to the library, and what has become of it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    /// It may be dropped unrun, behind a panic.
    HostWork,
    Panic,
    AddCallback,
    OnComplete,
    Release,
    Deferred,
    Completion,
    /// A use of data that checks its contents. It too may be dropped unrun.
    Use,
    TrackedDrop,
    /// The drop of a value that a graph keeps.
    GraphDrop,
}

const KINDS: [Kind; 10] = {
    use Kind::*;
    [
        HostWork,
        Panic,
        AddCallback,
        OnComplete,
        Release,
        Deferred,
        Completion,
        Use,
        TrackedDrop,
        GraphDrop,
    ]
};

#[derive(Default)]
struct Account {
    issued: AtomicU64,
    ran: AtomicU64,
    dropped_unrun: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Ledger([Account; KINDS.len()]);

/// One thing that was handed over.
pub(crate) struct Token {
    ledger: Arc<Ledger>,
    kind: Kind,
    ran: bool,
}

/// Ends the run from any thread. A panic would not do: the library catches those.
pub(crate) fn require(holds: bool, what: &str) {
    if !holds {
        eprintln!("violated: {what}");
        std::process::abort();
    }
}

impl Ledger {
    pub(crate) fn issue(self: &Arc<Self>, kind: Kind) -> Token {
        self.0[kind as usize].issued.fetch_add(1, SeqCst);
        Token { ledger: Arc::clone(self), kind, ran: false }
    }

    /// Whether everything issued has been accounted for exactly once.
    pub(crate) fn balance(&self) -> Result<(), String> {
        let settled = |account: &Account| {
            account.ran.load(SeqCst) + account.dropped_unrun.load(SeqCst)
                == account.issued.load(SeqCst)
        };
        if self.0.iter().all(settled) { Ok(()) } else { Err(self.to_string()) }
    }

    /// How many things have been dropped unrun.
    pub(crate) fn skipped(&self) -> u64 {
        self.0.iter().map(|account| account.dropped_unrun.load(SeqCst)).sum()
    }
}

impl Token {
    pub(crate) fn run(mut self) {
        self.ran = true;
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        let account = &self.ledger.0[self.kind as usize];
        let may_be_skipped = matches!(self.kind, Kind::HostWork | Kind::Panic | Kind::Use);
        require(self.ran || may_be_skipped, "a callback was dropped unrun");
        if self.ran { &account.ran } else { &account.dropped_unrun }.fetch_add(1, SeqCst);
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        KINDS.iter().zip(&self.0).try_for_each(|(kind, Account { issued, ran, dropped_unrun })| {
            writeln!(f, "{kind:?}: {issued:?} issued, {ran:?} ran, {dropped_unrun:?} dropped unrun")
        })
    }
}
