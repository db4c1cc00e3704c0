//! Values that report their own ends.

use std::panic::Location;

use super::{Observation, PointId, TaskId, TaskKind, is_active, report};
use crate::{Error, Result};

/// A point that a thread signals.
pub(crate) struct Signal(PointId);

impl Signal {
    /// `None` while nobody observes.
    #[inline]
    pub(crate) fn new() -> Option<Self> {
        is_active().then(|| Self(PointId::new()))
    }

    pub(crate) fn point(&self) -> PointId {
        self.0
    }

    pub(crate) fn raise(&self) {
        report(|| Some(Observation::Signalled { point: self.0 }));
    }

    pub(crate) fn seen(&self) {
        report(|| Some(Observation::Seen { point: self.0 }));
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        report(|| Some(Observation::Forgotten { point: self.0 }));
    }
}

/// A host thread's question about, or wait for, all that is queued somewhere when it begins.
pub(crate) struct Question(Option<Signal>);

impl Question {
    #[inline]
    pub(crate) fn ask<'a>(asked: impl FnOnce(PointId) -> Observation<'a>) -> Self {
        Self(Signal::new().inspect(|signal| report(|| Some(asked(signal.0)))))
    }

    /// Passes the outcome on, and tells observers if it shows an end.
    #[inline]
    pub(crate) fn answer(self, outcome: Result<()>) -> Result<()> {
        let ended = |_: &Signal| outcome.as_ref().err().is_none_or(Error::is_failure);
        self.0.filter(ended).iter().for_each(Signal::seen);
        outcome
    }
}

/// A task that observers have been told of.
pub(crate) struct Task(TaskId);

impl Task {
    /// `None` while nobody observes.
    #[inline]
    #[track_caller]
    pub(crate) fn queue(kind: TaskKind<'_>) -> Option<Self> {
        let (task, site) = (is_active().then(TaskId::new)?, Location::caller());
        report(|| Some(Observation::Queued { task, kind, site }));
        Some(Self(task))
    }

    /// It ends when the result is dropped.
    pub(crate) fn begin(self) -> Self {
        report(|| Some(Observation::Began { task: self.0 }));
        self
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        report(|| Some(Observation::Ended { task: self.0 }));
    }
}

/// `work`, as a task that is handed over now.
#[track_caller]
pub(crate) fn as_task<A, F: FnOnce(A)>(kind: TaskKind<'_>, work: F) -> impl FnOnce(A) + use<A, F> {
    let task = Task::queue(kind);
    move |argument| {
        let _running = task.map(Task::begin);
        work(argument);
    }
}
