//! What the checker reports.

use std::fmt;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use device_sync_core::{Stream, StreamId};

pub(super) type Site = &'static Location<'static>;

/// Where code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// Any of the program's own threads.
    Host,
    /// In the stream's order: a launch, or host work.
    Stream(StreamId),
    /// A callback or a release on a worker thread, with its stream if it has one.
    Callback(Option<StreamId>),
}

/// Who made an access. It displays as the report names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Actor {
    place: Place,
    label: Arc<str>,
    /// What a program would call the stream.
    variable: Option<Arc<str>>,
}

impl Actor {
    pub(super) fn host() -> Self {
        Self { place: Place::Host, label: "the host".into(), variable: None }
    }

    pub(super) fn stream(stream: &Stream) -> Self {
        let is_word = |name: &&str| {
            name.chars().all(|c| c.is_alphanumeric() || c == '_')
                && name.starts_with(|c: char| !c.is_numeric())
        };
        let variable = stream
            .name()
            .filter(is_word)
            .map_or_else(|| format!("stream_{}", stream.id()), String::from);
        Self {
            place: Place::Stream(stream.id()),
            label: stream.to_string().into(),
            variable: Some(variable.into()),
        }
    }

    pub(super) fn callback(stream: Option<StreamId>) -> Self {
        let label = stream.map_or("a callback".into(), |id| format!("a callback of stream {id}"));
        Self { place: Place::Callback(stream), label: label.into(), variable: None }
    }

    /// Where it runs.
    pub fn place(&self) -> Place {
        self.place
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

/// What was done to a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum AccessKind {
    /// It was read.
    Read,
    /// It was written.
    Write,
    /// Its last handle was dropped.
    Free,
}

/// One declared access.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Access {
    /// Who made it.
    pub actor: Actor,
    /// What it did.
    pub kind: AccessKind,
    /// The declaration. A drop has no line of its own, so it gives the buffer's.
    pub site: &'static Location<'static>,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { actor, kind, site } = self;
        match kind {
            AccessKind::Read => write!(f, "read by {actor} at {site}"),
            AccessKind::Write => write!(f, "written by {actor} at {site}"),
            AccessKind::Free => write!(f, "dropped by {actor}; it was made at {site}"),
        }
    }
}

/// A later record of an event, which a wait got in place of the one that it needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rerecord {
    /// The record that the wait got.
    pub site: &'static Location<'static>,
    /// The earlier record that would have done, if there was one.
    pub replaced: Option<&'static Location<'static>>,
}

/// One mistake. It displays as a few lines that end with the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// Two accesses touch the same bytes, one of them writes, and nothing orders them.
    #[non_exhaustive]
    Race {
        /// The buffer's name.
        buffer: Arc<str>,
        /// Bytes that both touch; `None` where both take the whole buffer.
        bytes: Option<Range<usize>>,
        /// The access that the program asked for first.
        first: Access,
        /// The other.
        second: Access,
        /// Where a callback or host work was queued that may order the two through a channel or a
        /// lock. If it does, the program is right and lacks a [`Handoff`](super::Handoff).
        relay: Option<&'static Location<'static>>,
        /// Set if the second access follows a wait for an event that was recorded again too early.
        rerecord: Option<Rerecord>,
    },
    /// A buffer was dropped, and nothing shows that an access to it had ended.
    #[non_exhaustive]
    FreedInUse {
        /// The buffer's name.
        buffer: Arc<str>,
        /// The access that may still run.
        access: Access,
        /// The drop.
        freed: Access,
        /// As for a race.
        relay: Option<&'static Location<'static>>,
    },
    /// A stream was told to wait for an event that had not been recorded, which does nothing.
    #[non_exhaustive]
    NeverRecorded {
        /// The stream.
        stream: Actor,
        /// The wait.
        site: &'static Location<'static>,
    },
    /// Host work or a callback had not run when the check ended, so its accesses are unknown.
    #[non_exhaustive]
    NeverRan {
        /// Where it was queued.
        site: &'static Location<'static>,
    },
    /// No access was declared and no data was used, so nothing could have been found. A program
    /// that makes no buffer, queues no host work and only records and waits is let off.
    NothingDeclared,
}

impl Finding {
    /// What to add or change.
    pub fn fix(&self) -> String {
        let wait = self.missing_wait();
        match self {
            Self::Race { relay: Some(relay), .. } | Self::FreedInUse { relay: Some(relay), .. } => {
                format!(
                    "{wait}\n  or, if the work queued at {relay} orders them through a channel, a lock or an `Arc`, \
                 say so with a `Handoff` from `Checker::handoff`: `send` before it, and `receive` after"
                )
            }
            _ => wait,
        }
    }

    fn missing_wait(&self) -> String {
        match self {
            Self::Race { first, second, .. } => {
                let (site, before) = (second.site, first.site);
                match (first.actor.place, &first.actor.variable, &second.actor.variable) {
                    (Place::Stream(id), Some(source), Some(waiter)) => {
                        let (source, waiter) = match second.actor.place {
                            Place::Stream(own) if source == waiter => (format!("stream_{id}"), format!("stream_{own}")),
                            _ => (source.to_string(), waiter.to_string()),
                        };
                        format!("call `{waiter}.wait_stream(&{source})` after queueing {before} and before queueing {site}")
                    }
                    (_, Some(source), None) if second.actor.place == Place::Host => {
                        format!("call `{source}.synchronize()` before {site}, or wait for a marker made after {before}")
                    }
                    (_, Some(source), None) => {
                        format!("give the callback at {site} to a marker that `{source}` makes after {before}")
                    }
                    (Place::Callback(Some(id)), ..) => format!("call `wait_callbacks` on stream {id} before {site}"),
                    (Place::Callback(None), ..) => {
                        format!("finish a Completion after {before}, and wait for it before {site}")
                    }
                    _ => format!("make the access at {before} before the work at {site} is queued, or wait for that work first"),
                }
            }
            Self::FreedInUse { access, .. } => match &access.actor.variable {
                Some(stream) => format!("give it to `{stream}.keep_alive` after {}, or synchronize first", access.site),
                None => format!("keep it until the access at {} has ended", access.site),
            },
            Self::NeverRecorded { .. } => {
                "record the event first; where there is nothing to wait for, test `was_marked_for_recording` \
                 or call `Checker::allow_unrecorded_waits`".into()
            }
            Self::NeverRan { .. } => "open every gate and wait for the work before `finish`".into(),
            Self::NothingDeclared => {
                "call `read` or `write` on a `Checker::buffer` beside each launch, or use tracked data".into()
            }
        }
    }
}

impl fmt::Display for Rerecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the event that was waited for had been recorded again at {}", self.site)?;
        match self.replaced {
            Some(replaced) => write!(f, ", in place of its record at {replaced}"),
            None => write!(f, ", before the first access was queued"),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Race { buffer, bytes, first, second, rerecord, .. } => {
                let bytes =
                    bytes.as_ref().map(|bytes| format!(", bytes {bytes:?}")).unwrap_or_default();
                writeln!(
                    f,
                    "nothing orders two accesses to {buffer:?}{bytes}:\n  {first}\n  {second}"
                )?;
                rerecord.iter().try_for_each(|rerecord| writeln!(f, "  {rerecord}"))
            }
            Self::FreedInUse { buffer, access, freed, .. } => {
                writeln!(f, "{buffer:?} is freed while it may be in use:\n  {access}\n  {freed}")
            }
            Self::NeverRecorded { stream, site } => {
                writeln!(f, "{stream} waits at {site} for an event that was never recorded")
            }
            Self::NeverRan { site } => {
                writeln!(f, "the work queued at {site} has not run, and was not checked")
            }
            Self::NothingDeclared => writeln!(f, "no access was declared, so nothing was checked"),
        }?;
        write!(f, "  fix: {}", self.fix())
    }
}

/// All that a [`Checker`](super::Checker) has found. `Debug` prints it as `Display` does, so that
/// `unwrap` gives a readable failure.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Report {
    /// Never empty. Accesses that repeat, by the same actors from the same lines, are one finding.
    pub findings: Vec<Finding>,
    /// Whether there were more than [`Checker::MAX_FINDINGS`](super::Checker::MAX_FINDINGS).
    pub truncated: bool,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, more) = (self.findings.len(), if self.truncated { "over " } else { "" });
        write!(
            f,
            "the checker found {more}{count} {}",
            if count == 1 { "mistake" } else { "mistakes" }
        )?;
        self.findings.iter().try_for_each(|finding| write!(f, "\n{finding}"))
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
