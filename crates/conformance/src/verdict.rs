//! How a case ends.

use std::fmt;
use std::panic::Location;

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// The backend did what the contract says.
    Passed,
    /// The case could not run, for this reason.
    Ignored(String),
    /// The backend broke the contract, or hung.
    Failed(String),
}

#[derive(Debug)]
pub(crate) struct Ignored(String);

impl fmt::Display for Ignored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Ignored {}

/// The error with which a [case of the backend's own](crate::Subject::case) says that it cannot run.
pub fn ignored(reason: impl Into<String>) -> Box<dyn std::error::Error> {
    Box::new(Ignored(reason.into()))
}

/// Why a case ended early.
pub(crate) struct Stop(pub(crate) Verdict);

pub(crate) type Outcome<T = ()> = Result<T, Stop>;

impl<E: std::error::Error> From<E> for Stop {
    #[track_caller]
    fn from(error: E) -> Self {
        Self(Verdict::Failed(format!("{}: {error}", Location::caller())))
    }
}

pub(crate) fn fail<T>(reason: impl Into<String>) -> Outcome<T> {
    Err(Stop(Verdict::Failed(reason.into())))
}

pub(crate) fn ignore<T>(reason: impl Into<String>) -> Outcome<T> {
    Err(Stop(Verdict::Ignored(reason.into())))
}
