//! What observers are told.

use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::device::Device;
use crate::stream::Stream;
use crate::values::{Position, StreamId};

/// Something that can be waited for: a version, a gate's opening, a completion's end, or the work
/// that a thread has asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PointId(Option<StreamId>, u64);

/// A piece of host work, a callback, a release or a use of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskId(u64);

fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    // Relaxed: only uniqueness matters.
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl PointId {
    pub(crate) fn on(stream: StreamId, position: Position) -> Self {
        Self(Some(stream), position)
    }

    pub(crate) fn position(self) -> Position {
        self.1
    }

    pub(super) fn new() -> Self {
        Self(None, serial())
    }
}

impl TaskId {
    pub(crate) fn new() -> Self {
        Self(serial())
    }
}

/// A buffer or a `Tracked` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Data {
    number: u64,
    /// The name of its type, such as `DeviceBuffer`.
    pub kind: &'static str,
    /// The call that made it.
    pub made_at: &'static Location<'static>,
}

impl Data {
    #[doc(hidden)]
    pub fn new(kind: &'static str, made_at: &'static Location<'static>) -> Self {
        Self { number: serial(), kind, made_at }
    }
}

/// Where a task runs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum TaskKind<'a> {
    /// In the stream's order, from `enqueue`.
    HostWork(&'a Stream),
    /// The same, from `add_callback`, so that `wait_callbacks` waits for it.
    StreamCallback(&'a Stream),
    /// On a worker, one at a time with the stream's other such tasks. `wait_callbacks` waits for
    /// it.
    Callback(StreamId),
    /// On a worker, in no order with any other.
    Detached,
    /// A completion's callback, which may never be due. It runs inside a task of another kind.
    Standby,
}

/// One thing that has happened on the calling thread. Records and waits inside a graph capture are
/// left out, as is what other libraries do with native handles.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's doc explains its fields")]
pub enum Observation<'a> {
    /// `point` stands for all work now queued on the stream. `wait_stream` is this and then
    /// `Waited`. If an event is recorded again, `replaces` is its last record.
    #[non_exhaustive]
    Recorded {
        stream: &'a Stream,
        point: PointId,
        replaces: Option<PointId>,
        site: &'static Location<'static>,
    },
    /// The stream's later work comes after `point`. If `is_for_data`, the library placed the wait
    /// for the use at `site`.
    #[non_exhaustive]
    Waited {
        stream: &'a Stream,
        point: PointId,
        is_for_data: bool,
        site: &'static Location<'static>,
    },
    /// The stream was told to wait for an event that was never recorded, which does nothing.
    #[non_exhaustive]
    WaitedForNothing { stream: &'a Stream, site: &'static Location<'static> },
    /// The stream's later work comes after `point`, which its gate's opening will signal.
    #[non_exhaustive]
    Held { stream: &'a Stream, point: PointId, site: &'static Location<'static> },
    /// What this thread has done comes before `point`: it opens a gate or ends a completion.
    #[non_exhaustive]
    Signalled { point: PointId },
    /// This thread begins to query or wait for the stream. `point` stands for the work now queued
    /// there; for a default stream, also on its device's blocking streams. `Seen` may follow.
    #[non_exhaustive]
    StreamAsked { stream: &'a Stream, point: PointId },
    /// The same for all of a device's streams.
    #[non_exhaustive]
    DeviceAsked { device: Device, point: PointId },
    /// The same for the callbacks that the stream has been given so far.
    #[non_exhaustive]
    CallbacksAsked { stream: StreamId, point: PointId },
    /// This thread has learnt that the work before `point` has ended, well or not.
    #[non_exhaustive]
    Seen { point: PointId },
    /// This thread hands over a task, which comes after what it has done.
    #[non_exhaustive]
    Queued { task: TaskId, kind: TaskKind<'a>, site: &'static Location<'static> },
    /// This thread begins to run the task. One task may run inside another.
    #[non_exhaustive]
    Began { task: TaskId },
    /// The task has returned on this thread, or has been dropped unrun.
    #[non_exhaustive]
    Ended { task: TaskId },
    /// Nothing will name `point` again.
    #[non_exhaustive]
    Forgotten { point: PointId },
    /// A use of named data begins on the stream, after its waits. `name` is `launch`, `run`, `copy`,
    /// `fill` or `graph`. `Touched` follows for each item, then whatever the use queues, and then
    /// `UseEnded`.
    #[non_exhaustive]
    UseBegan {
        stream: &'a Stream,
        id: TaskId,
        name: &'static str,
        site: &'static Location<'static>,
    },
    /// The use has queued all of its work.
    #[non_exhaustive]
    UseEnded { stream: &'a Stream, id: TaskId },
    /// No `Recorded` follows the use that this thread has just ended, because more records could
    /// fill a queue behind a gate. Later uses come after it as usual, but may report no wait.
    #[non_exhaustive]
    UseLeftUnrecorded { stream: &'a Stream },
    /// Work that is now queued on `stream`, or this thread if there is none, reads or writes the
    /// bytes from `start` to `end` of `data`.
    #[non_exhaustive]
    Touched {
        stream: Option<&'a Stream>,
        data: Data,
        start: usize,
        end: usize,
        writes: bool,
        site: &'static Location<'static>,
    },
    /// Nothing will touch `data` again.
    #[non_exhaustive]
    DataDropped { data: Data },
    /// The device's pool of device buffers, or of host buffers, now holds these bytes. Live buffers
    /// have `allocated`, and `reserved` also counts the cache.
    #[non_exhaustive]
    PoolChanged { device: Device, on_host: bool, allocated: usize, reserved: usize },
    /// The stream's last handle has gone. Its work and its callbacks may not have.
    #[non_exhaustive]
    StreamDropped { stream: StreamId },
}
