//! The one error type.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::{Device, DeviceType, OtherError, OutOfMemory, PendingWork, UnsupportedReason};
use crate::values::{Capabilities, CompletionStatus, DeviceUuid, EventFlags, StreamId};

/// `Result` with [`Error`] as its default error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. Cheap to clone, since one failure reaches many waiters.
///
/// Variants that a backend may need to build have no `#[non_exhaustive]` or have a constructor.
// There are no `From` impls on purpose: each one would break inference in users' async blocks.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's doc and message explain its fields")]
pub enum Error {
    /// The text is not a device name.
    #[error(
        "{text:?} is not a device name: {problem}; write auto, gpu, BACKEND or BACKEND:INDEX, \
         as in cpu or cuda:1"
    )]
    #[non_exhaustive]
    InvalidSpec { text: Arc<str>, problem: &'static str },

    /// No backend has this name. `needs_feature` says that a Cargo feature of that name would add
    /// one.
    #[error(
        "no backend is named {name:?}; {}write auto, gpu, BACKEND or BACKEND:INDEX, \
         with BACKEND one of: {known}",
        if *needs_feature { format!("build device-sync with the feature {name:?}, or ") } else { String::new() }
    )]
    #[non_exhaustive]
    UnknownBackend { name: Arc<str>, known: Arc<str>, needs_feature: bool },

    /// A backend cannot be registered under this name.
    #[error("cannot register a backend as {name:?}: {problem}")]
    #[non_exhaustive]
    InvalidBackendName { name: Arc<str>, problem: &'static str },

    /// The name is taken.
    #[error("a backend named {existing} is already registered; choose another name")]
    #[non_exhaustive]
    DuplicateBackend { existing: DeviceType },

    /// The driver's library could not be loaded.
    #[error("the driver library {library} could not be loaded: {detail}")]
    DriverNotFound { library: Arc<str>, detail: Arc<str> },

    /// The library that was found is a link-time stub.
    #[error(
        "{library} is a stub, not a driver; take the toolkit's stubs folder off the library path"
    )]
    StubDriver { library: Arc<str> },

    /// The driver lacks a call that the backend cannot do without.
    #[error("{library} has no {symbol}; install a newer driver")]
    MissingSymbol { library: Arc<str>, symbol: Arc<str> },

    /// A library was found, and is not one that the backend can use.
    #[error("{library} cannot be used: {problem}")]
    IncompatibleDriver { library: Arc<str>, problem: Arc<str> },

    /// The driver works and reports no device. `hint` is empty or a remark in brackets.
    #[error("{backend} sees no device{hint}")]
    NoDevice { backend: Arc<str>, hint: Arc<str> },

    /// No backend gave a working device; each is listed with its reason.
    #[error("no {wanted} works here ({})", explained(reasons))]
    #[non_exhaustive]
    NothingWorks { wanted: &'static str, reasons: Arc<[(DeviceType, Error)]> },

    /// The index is past the backend's last device.
    #[error(
        "{backend}:{index} does not exist: {count} {} visible{hint}",
        if *count == 1 { "device is" } else { "devices are" }
    )]
    #[non_exhaustive]
    NoSuchDevice { backend: DeviceType, index: usize, count: u32, hint: Arc<str> },

    /// No visible device of the backend has this UUID. `visible` says what there is.
    #[error("{backend}:{uuid} does not exist: {visible}")]
    #[non_exhaustive]
    NoSuchUuid { backend: DeviceType, uuid: DeviceUuid, visible: Arc<String> },

    /// The backend reports more devices than core keeps a table for.
    #[error("{backend} reports {count} devices, and the limit is {}", DeviceType::MAX_DEVICES)]
    #[non_exhaustive]
    TooManyDevices { backend: DeviceType, count: usize },

    /// The handle belongs to another backend than the call needs.
    #[error("this needs a handle of the backend {expected}, and got one of {found}")]
    #[non_exhaustive]
    WrongBackend { expected: Arc<str>, found: DeviceType },

    /// An event was used with a stream or an event of another device.
    #[error("the event belongs to {expected}, not {found}; use one event per device")]
    #[non_exhaustive]
    DeviceMismatch { expected: Device, found: Device },

    /// The device lacks an ability.
    #[error(
        "this device does not offer {missing}{}; see Device::capabilities",
        reason.as_str().map(|reason| format!(": {reason}")).unwrap_or_default()
    )]
    #[non_exhaustive]
    Unsupported { missing: Capabilities, reason: UnsupportedReason },

    /// The flags exclude each other, or are unknown.
    #[error("invalid event flags {flags:?}: {problem}")]
    #[non_exhaustive]
    InvalidFlags { flags: EventFlags, problem: &'static str },

    /// A native handle was refused.
    #[error("invalid handle: {problem}")]
    InvalidHandle { problem: Arc<str> },

    /// Timing was asked of an event without [`EventFlags::TIMING`].
    #[error("the event keeps no time; create it with EventFlags::TIMING")]
    NotTimed,

    /// Timing was asked of an event that was never recorded.
    #[error("the event has not been recorded, so it has no time")]
    NotRecorded,

    /// Timing was asked of an event that has not finished.
    #[error("the event has not finished; synchronize it before asking for its time")]
    NotFinished,

    /// The end event came before the start event.
    #[error("the end event came {ms} ms before the start; swap them, or use elapsed_ms")]
    #[non_exhaustive]
    NegativeElapsed { ms: f64 },

    /// The event has no device yet, and so no native handle.
    #[error("the event has no device yet; record it first, or create it with Event::on")]
    Unbound,

    /// A marker was asked of an event that others can re-record.
    #[error("an event whose native handle is shared has no markers; use Stream::mark")]
    SharedEvent,

    /// The event's native handle cannot be given out while a marker depends on it.
    #[error("a live Marker shares this event's native handle; drop it, or record again first")]
    MarkerAlive,

    /// A stream that belongs to one thread was used on another.
    #[error(
        "stream {stream} is a per-thread stream, and works only on the thread that imported it"
    )]
    #[non_exhaustive]
    WrongThread { stream: StreamId },

    /// [`Stream::clear_error`](crate::Stream::clear_error) found work still queued.
    #[error("stream {stream} still has work queued; synchronize it before clearing its error")]
    #[non_exhaustive]
    StreamBusy { stream: StreamId },

    /// Host work panicked, on this stream or on one that it waited for.
    #[error("host work on {origin} panicked: {message}")]
    #[non_exhaustive]
    Panicked { stream: StreamId, origin: Arc<String>, message: Arc<str> },

    /// Host work in stream order called the library.
    #[error(
        "host work in stream order may not call device-sync, as GPU drivers forbid it; use defer"
    )]
    InsideHostFunction,

    /// Time ran out. The work goes on, and can be waited for again.
    #[error("timed out after {after:?}: {}", stuck_behind(pending))]
    #[non_exhaustive]
    Timeout { after: Duration, pending: Arc<Vec<PendingWork>> },

    /// [`Marker::wait_any`](crate::Marker::wait_any) was given nothing to wait for.
    #[error("wait_any needs at least one marker")]
    NoMarkers,

    /// The wait could never end.
    #[error("this would wait for ever: {problem}")]
    #[non_exhaustive]
    WouldDeadlock { problem: Arc<str> },

    /// A future was polled again after it had given its output.
    #[error("the future has already given its output")]
    PolledAfterEnd,

    /// A completion was ended by [`set_failed`](crate::Completion::set_failed).
    #[error("{message}")]
    #[non_exhaustive]
    Failed { message: Arc<str> },

    /// A completion was recorded or finished for a second time.
    #[error("the completion is {status:?}, not Initialized; reset it to use it again")]
    #[non_exhaustive]
    CompletionUsed { status: CompletionStatus },

    /// A completion cannot be reset while someone waits for it to be recorded.
    #[error("someone waits for this unrecorded completion; record or finish it before a reset")]
    CompletionAwaited,

    /// A completion's last handle was dropped before it was recorded or finished.
    #[error("the completion was dropped before it was recorded or finished")]
    Abandoned,

    /// The backend has no memory of its own, so there can be no buffer on its devices.
    #[error(
        "this backend has no device memory; use a HostBuffer, or Tracked for memory from elsewhere"
    )]
    NoDeviceMemory,

    /// The backend's streams have no handle that other code could use.
    #[error("streams of the backend {backend} have no native handle")]
    NoNativeHandle { backend: DeviceType },

    /// Memory, or the limit on it, has run out, even after the cache gave way. Nothing has changed.
    #[error("{0}")]
    OutOfMemory(Arc<OutOfMemory>),

    /// A buffer's size in bytes does not fit in an `isize`.
    #[error("a buffer of {len} elements of {element_size} bytes each is too large to address")]
    SizeOverflow { len: usize, element_size: usize },

    /// A buffer's element needs more alignment than allocations have.
    #[error("the element must be aligned to {needed} bytes, and buffers are aligned to {offered}")]
    Overaligned { needed: usize, offered: usize },

    /// The two ends of a copy differ in length.
    #[error("cannot copy {from} elements into {to}; slice one side so that the lengths are equal")]
    LengthMismatch { from: usize, to: usize },

    /// A range runs backwards, or past the end of its buffer.
    #[error("the range {start}..{end} is not within a buffer of {len} elements")]
    BadRange { start: usize, end: usize, len: usize },

    /// Work named a buffer that lives on another device than its stream.
    #[error("the buffer is on {buffer} and the stream on {stream}; copy it to that device first")]
    WrongDevice { buffer: Device, stream: Device },

    /// Host work named a buffer that the host cannot address.
    #[error(
        "the host cannot address the memory of {device}; copy it to a HostBuffer, or use launch"
    )]
    NotHostMemory { device: Device },

    /// The call would ruin a graph capture on a GPU. It has done nothing, and the capture goes on.
    #[error(
        "this cannot be part of a graph capture: the host cannot wait for or ask about captured \
         work, other threads cannot add to it, and a default stream cannot take part; \
         do it before or after the capture"
    )]
    Capturing,

    /// Native work cannot be captured, because this backend would run it at once.
    #[error(
        "this backend has no graphs of its own, so `launch` cannot be captured; \
         use `run`, `copy` and `fill`, or launch outside the graph"
    )]
    NoNativeGraphs,

    /// A graph was given a stream, a device buffer or an arena of another device.
    #[error("the graph belongs to {graph}, and cannot use {found}; use one graph for each device")]
    WrongGraphDevice { graph: Device, found: Device },

    /// Graphs are launched inside each other's captures too deeply.
    #[error("graphs can be nested only {limit} deep; capture their work directly")]
    NestedTooDeeply { limit: usize },

    /// A graph and the host want the same data, and waiting would not help.
    #[error("the data made at {made_at} is in use: {problem}")]
    InUse { made_at: &'static Location<'static>, problem: &'static str },

    /// Another library's error, from [`Error::other`].
    #[error(transparent)]
    Other(OtherError),

    /// This process was forked from one that had already started the backend.
    #[error(
        "{backend} was started before this process was forked; \
         fork before the first use of a device, or start a new program"
    )]
    #[non_exhaustive]
    Forked { backend: DeviceType },

    /// The process is exiting, and a driver is being torn down.
    #[error("the process is exiting, and this backend can no longer be used")]
    Exiting,

    /// The handle is from before [`DeviceType::release_all`].
    #[error("release_all has destroyed this {backend} handle; make a new one")]
    #[non_exhaustive]
    Released { backend: DeviceType },

    /// A guard was made while its thread's local storage was being destroyed.
    #[error("the thread is exiting, and can no longer keep a current device or stream")]
    ThreadExiting,

    /// The system refused a helper thread.
    #[error("could not start a helper thread: {cause}")]
    #[non_exhaustive]
    NoThread { cause: Arc<str> },

    /// A driver call failed, or the backend panicked in it. This says nothing about whether queued
    /// work has ended.
    #[error("{0}")]
    Driver(Arc<DriverError>),

    /// The device has faulted, for good. All its work has ended.
    #[error("the device has faulted and cannot be used again by this process: {0}")]
    DeviceFault(Arc<DriverError>),
}

impl Error {
    /// A failed driver call that leaves the device usable.
    pub fn driver(call: &str, code: i64, message: impl fmt::Display) -> Self {
        Self::Driver(DriverError::new(call, code, &message))
    }

    /// A fault that ends all work on the device. Core remembers it and stops asking the driver.
    pub fn fault(call: &str, code: i64, message: impl fmt::Display) -> Self {
        Self::DeviceFault(DriverError::new(call, code, &message))
    }

    /// Wraps another library's error, or a message, so that a graph's body can return it.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(OtherError(error.into().into()))
    }

    /// A wait that can be shown never to end.
    pub fn would_deadlock(problem: impl fmt::Display) -> Self {
        Self::WouldDeadlock { problem: problem.to_string().into() }
    }

    /// A handle of `backend` is from before its `release_all`.
    #[doc(hidden)]
    pub fn released(backend: DeviceType) -> Self {
        Self::Released { backend }
    }

    pub(crate) fn no_thread(cause: std::io::Error) -> Self {
        Self::NoThread { cause: cause.to_string().into() }
    }

    /// A backend's method panicked. That says no more about its work than a failed call does.
    #[cold]
    pub(crate) fn backend_panic(method: &str, message: &str) -> Self {
        Self::driver(method, DriverError::PANICKED, format_args!("a panic: {message}"))
    }

    /// Whether it says that work has ended badly, and not that nothing is known.
    pub(crate) fn is_failure(&self) -> bool {
        matches!(self, Self::Panicked { .. } | Self::DeviceFault(_))
    }

    /// An ability that the device lacks.
    pub fn unsupported(missing: Capabilities) -> Self {
        Self::Unsupported { missing, reason: UnsupportedReason::default() }
    }

    /// An ability that the device lacks, and why.
    pub fn unsupported_because(missing: Capabilities, reason: impl fmt::Display) -> Self {
        Self::Unsupported { missing, reason: UnsupportedReason(Some(reason.to_string().into())) }
    }

    /// No backend gave the `wanted` kind of device, for these reasons.
    pub fn nothing_works(wanted: &'static str, reasons: Vec<(DeviceType, Error)>) -> Self {
        Self::NothingWorks { wanted, reasons: reasons.into() }
    }
}

/// What a driver said.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{call} gave {message}{}",
    if *code == Self::PANICKED { String::new() } else { format!(" (code {code})") }
)]
#[non_exhaustive]
pub struct DriverError {
    /// The driver function that reported it.
    pub call: String,
    /// The driver's own code.
    pub code: i64,
    /// The driver's own description.
    pub message: String,
}

impl DriverError {
    /// The `code` when the backend's method panicked. `call` is then that method's name.
    pub const PANICKED: i64 = i64::MIN;

    fn new(call: &str, code: i64, message: &dyn fmt::Display) -> Arc<Self> {
        Arc::new(Self { call: call.into(), code, message: message.to_string() })
    }
}

fn joined(parts: impl Iterator<Item = impl fmt::Display>) -> String {
    parts.map(|part| part.to_string()).collect::<Vec<_>>().join("; ")
}

fn stuck_behind(pending: &[PendingWork]) -> String {
    if pending.is_empty() {
        return "the completion has been neither recorded nor finished".into();
    }
    joined(pending.iter())
}

/// Users' text for an error to quote, cut short if it is far longer than any valid input.
pub(crate) fn excerpt(text: &str) -> Arc<str> {
    const LONGEST: usize = 64;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}

fn explained(reasons: &[(DeviceType, Error)]) -> String {
    if reasons.is_empty() {
        return "no such backend is built in or registered".into();
    }
    joined(reasons.iter().map(|(ty, why)| format!("{ty}: {why}")))
}

/// What has become of a version. "Could not ask" is the `Err` around it.
#[derive(Clone, Debug, PartialEq)]
pub enum Status {
    /// The work before it has not ended.
    Pending,
    /// The work has ended, and went well.
    Finished,
    /// The work has ended, with a panic in host work or a device fault.
    Failed(Error),
}

impl Status {
    /// Whether the work has finished, with a failure as the error.
    #[inline]
    pub(crate) fn into_result(self) -> Result<bool> {
        match self {
            Self::Pending => Ok(false),
            Self::Finished => Ok(true),
            Self::Failed(error) => Err(error),
        }
    }
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_long_quote_is_cut_between_characters() {
        assert_eq!(*excerpt(&"é".repeat(64)), "é".repeat(64));
        assert_eq!(*excerpt(&"é".repeat(65)), "é".repeat(64) + "...");
    }

    #[test]
    fn a_failed_call_does_not_say_that_work_has_ended() {
        assert!(Error::fault("launch", 700, "a bad address").is_failure());
        assert!(!Error::driver("query", 2, "out of memory").is_failure());
        let panic = Error::backend_panic("query_event", "boom");
        assert_eq!(
            (panic.is_failure(), &*panic.to_string()),
            (false, "query_event gave a panic: boom")
        );
    }
}
