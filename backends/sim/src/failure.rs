//! The report of a failed run.

use std::fmt;

/// The variable that picks one seed.
pub(crate) const SEED: &str = "DEVICE_SYNC_SEED";

/// The first schedule under which a test failed, or why none could be run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The seed that replays it. `None` if the options were at fault.
    pub seed: Option<u64>,
    /// The panic's message, the closure's error, or the chain of a wait that could never end.
    pub cause: String,
    /// The few decisions of the schedule without which the test passes, each as a line such as
    /// `"compute" ran src/main.rs:31 before "upload" ran src/main.rs:28`.
    ///
    /// There are none for a deadlock, for a failure that does not replay, and for one that also
    /// comes when everything runs as soon as it is queued.
    pub decisions: Vec<String>,
    pub(crate) schedule: String,
    pub(crate) depends_on_timing: bool,
}

impl Failure {
    pub(crate) fn to_start(cause: impl fmt::Display) -> Self {
        Self {
            seed: None,
            cause: cause.to_string(),
            decisions: Vec::new(),
            schedule: String::new(),
            depends_on_timing: false,
        }
    }

    /// Whether the two causes differ only in their numbers, as streams' ids do between runs.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let words = |it: &Self| it.cause.replace(|letter: char| letter.is_ascii_digit(), "");
        words(self) == words(other)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cause, schedule, .. } = self;
        let Some(seed) = self.seed else { return write!(f, "the simulator cannot run: {cause}") };
        writeln!(f, "seed {seed} failed: {cause}\nin that schedule, {schedule}")?;
        if !self.decisions.is_empty() {
            writeln!(f, "what matters is that\n  {}", self.decisions.join("\n  "))?;
        }
        write!(f, "replay it with {SEED}={seed}")?;
        if self.depends_on_timing {
            f.write_str(" (a thread blocked or was slow, so the order may differ)")?;
        }
        Ok(())
    }
}

impl std::error::Error for Failure {}
