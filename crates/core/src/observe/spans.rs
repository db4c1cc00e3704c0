//! Guards that report a start to observers when they are made, and an end when they are dropped.

use std::panic::Location;

use super::{Observation, PointId, TaskId, TaskKind, is_active, report};
use crate::device::{Error, Result};

/// A point that a host thread signals, such as the opening of a gate.
pub(crate) struct SignalSpan(PointId);

impl SignalSpan {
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

impl Drop for SignalSpan {
    fn drop(&mut self) {
        report(|| Some(Observation::Forgotten { point: self.0 }));
    }
}

/// A host thread's query or wait, which covers all the work that is queued somewhere when it
/// begins.
pub(crate) struct QuerySpan(Option<SignalSpan>);

impl QuerySpan {
    #[inline]
    pub(crate) fn ask<'a>(asked: impl FnOnce(PointId) -> Observation<'a>) -> Self {
        Self(SignalSpan::new().inspect(|signal| report(|| Some(asked(signal.0)))))
    }

    /// Returns `outcome`, and tells observers if it shows that the work has ended.
    #[inline]
    pub(crate) fn answer(self, outcome: Result<()>) -> Result<()> {
        if let Some(signal) = self.0
            && outcome.as_ref().err().is_none_or(Error::is_failure)
        {
            signal.seen();
        }
        outcome
    }
}

/// A task that observers have been told of.
pub(crate) struct TaskSpan(TaskId);

impl TaskSpan {
    /// `None` while nobody observes.
    #[inline]
    #[track_caller]
    pub(crate) fn queue(kind: TaskKind<'_>) -> Option<Self> {
        let (task, site) = (is_active().then(TaskId::new)?, Location::caller());
        report(|| Some(Observation::Queued { task, kind, site }));
        Some(Self(task))
    }

    /// Reports that the task begins. It ends when the result is dropped.
    pub(crate) fn begin(self) -> Self {
        report(|| Some(Observation::Began { task: self.0 }));
        self
    }
}

impl Drop for TaskSpan {
    fn drop(&mut self) {
        report(|| Some(Observation::Ended { task: self.0 }));
    }
}

/// Reports a task as queued now, and wraps `work` so that it reports the task's start and end.
#[track_caller]
pub(crate) fn as_task<A, F: FnOnce(A)>(kind: TaskKind<'_>, work: F) -> impl FnOnce(A) + use<A, F> {
    let task = TaskSpan::queue(kind);
    move |argument| {
        let _running = task.map(TaskSpan::begin);
        work(argument);
    }
}
