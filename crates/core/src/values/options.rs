//! What users and core ask a backend for. The structs can gain fields.

use std::fmt;

bitflags::bitflags! {
    /// What a device offers beyond the required calls. Asking for anything else is
    /// [`Error::Unsupported`](crate::Error::Unsupported), never a silent no-op.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Capabilities: u32 {
        /// Streams with a [`Priority`] other than `Normal`.
        const PRIORITIES = 1;
        /// Events with [`EventFlags::TIMING`].
        const TIMING = 1 << 1;
        /// [`Stream::hold`](crate::Stream::hold).
        const GATES = 1 << 2;
        /// Events with [`EventFlags::INTERPROCESS`].
        const IPC = 1 << 3;
        /// The backend has a sleeping wait of its own, so host waits need not poll.
        const SLEEPING_WAIT = 1 << 4;
        /// The backend tells core when an event is reached, so no helper thread need poll.
        const NOTIFY = 1 << 5;
        /// Streams can be captured into graphs, and the backend says when they are.
        const CAPTURE = 1 << 6;
    }
}

impl fmt::Display for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bitflags::parser::to_writer(self, f)
    }
}

bitflags::bitflags! {
    /// How an [`Event`](crate::Event) is made. With no flag it is untimed, which is the cheapest.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    #[doc(alias = "EventFlag")]
    pub struct EventFlags: u32 {
        /// The event keeps the time at which it was reached.
        const TIMING = 1;
        /// Host waits sleep at once, without spinning first.
        const BLOCKING = 1 << 1;
        /// Other processes can open the event. Excludes `TIMING`.
        const INTERPROCESS = 1 << 2;
    }
}

impl EventFlags {
    /// The flags in a driver's own bits, for one whose events are timed unless told otherwise.
    pub fn to_native(self, untimed: u32, blocking: u32, interprocess: u32) -> u32 {
        let bit = |set: bool, bit: u32| if set { bit } else { 0 };
        bit(!self.contains(Self::TIMING), untimed)
            | bit(self.contains(Self::BLOCKING), blocking)
            | bit(self.contains(Self::INTERPROCESS), interprocess)
    }
}

/// Which stream goes first when several have work and the device is full. It orders nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// The least urgent that the device has. On CUDA that is `Normal`.
    Low,
    /// The driver's default.
    #[default]
    Normal,
    /// The most urgent that the device has.
    High,
    /// A level on the driver's scale, clamped to its range: 0 is normal, and lower is more urgent.
    Level(i32),
}

impl Priority {
    /// The level on the driver's scale, for a backend to clamp to its range.
    pub fn level(self) -> i32 {
        match self {
            Self::Low => i32::MAX,
            Self::Normal => 0,
            Self::High => i32::MIN,
            Self::Level(level) => level,
        }
    }
}

/// How a stream relates to its device's default stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StreamKind {
    /// Independent of the default stream.
    #[default]
    NonBlocking,
    /// It and the default stream wait for each other's earlier work.
    Blocking,
    /// The default stream itself: CUDA's legacy, or null, stream.
    Default,
    /// A blocking stream whose handle means another stream on each thread. Only ever imported.
    PerThread,
}

impl StreamKind {
    /// `Blocking` or `NonBlocking`.
    pub fn blocking(blocking: bool) -> Self {
        if blocking { Self::Blocking } else { Self::NonBlocking }
    }
}

/// What [`create_stream`](crate::DeviceGuardImpl::create_stream) is asked for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StreamOptions {
    /// Never `PerThread`.
    pub kind: StreamKind,
    /// At level 0 unless the device has [`Capabilities::PRIORITIES`].
    pub priority: Priority,
    /// The user's name for the stream, for a backend that can show it to a profiler.
    pub name: Option<String>,
}

impl StreamOptions {
    /// A stream as a driver describes it. `level` is as in [`Priority::Level`].
    pub fn new(kind: StreamKind, level: i32) -> Self {
        let priority = if level == 0 { Priority::Normal } else { Priority::Level(level) };
        Self { kind, priority, name: None }
    }

    /// The priority's level, in a range that no driver overflows on, for it to clamp to its own.
    pub fn level(&self) -> i32 {
        self.priority.level().clamp(-1000, 1000)
    }
}

/// What core must know about a stream that someone else created.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StreamImport {
    /// What the stream is.
    pub options: StreamOptions,
    /// Whether the backend's value keeps the native stream alive. If so, core drops the value once
    /// the stream is idle. If not, core never touches the stream after its last handle is dropped.
    pub keeps_alive: bool,
}

impl StreamImport {
    /// For a backend's value that holds the user's owner of the stream, an `O`. One whose drop does
    /// nothing, such as `()`, keeps nothing alive.
    pub fn owned_by<O>(options: StreamOptions) -> Self {
        Self { options, keeps_alive: std::mem::needs_drop::<O>() }
    }
}

/// What [`create_event`](crate::DeviceGuardImpl::create_event) is asked for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EventOptions {
    /// Already checked against each other and against the device's capabilities.
    pub flags: EventFlags,
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use super::*;

    #[test]
    fn no_priority_overflows_a_driver() {
        let level = |priority| StreamOptions { priority, ..Default::default() }.level();
        let priorities = [Priority::High, Priority::Level(-3), Priority::Normal, Priority::Low];
        assert_eq!(priorities.map(level), [-1000, -3, 0, 1000]);
        assert_eq!(StreamOptions::new(StreamKind::Blocking, 0).priority, Priority::Normal);
    }

    #[test]
    fn a_native_event_is_untimed_unless_timing_is_asked_for() {
        let bits = |flags: EventFlags| flags.to_native(1, 2, 4);
        assert_eq!(bits(EventFlags::empty()), 1);
        assert_eq!(bits(EventFlags::TIMING | EventFlags::BLOCKING), 2);
        assert_eq!(bits(EventFlags::INTERPROCESS), 5);
    }

    #[test]
    fn only_an_owner_with_a_drop_keeps_a_stream_alive() {
        assert!(StreamImport::owned_by::<Box<u8>>(StreamOptions::default()).keeps_alive);
        assert!(!StreamImport::owned_by::<()>(StreamOptions::default()).keeps_alive);
    }
}
