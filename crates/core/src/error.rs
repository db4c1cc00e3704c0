//! The one error type.

use std::fmt;
use std::sync::Arc;

use crate::{Capabilities, Device, DeviceType, EventFlags, StreamId};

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

    /// No backend has this name.
    #[error(
        "no backend is named {name:?}; write auto, gpu, BACKEND or BACKEND:INDEX, \
         with BACKEND one of: {known}"
    )]
    #[non_exhaustive]
    UnknownBackend { name: Arc<str>, known: Arc<str> },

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

    /// The driver works and reports no device. `hint` is empty or a remark in brackets.
    #[error("{backend} sees no device{hint}")]
    NoDevice { backend: Arc<str>, hint: Arc<str> },

    /// No backend gave a working device; each is listed with its reason.
    #[error("no {wanted} works here ({})", Reasons(reasons))]
    #[non_exhaustive]
    NothingWorks { wanted: &'static str, reasons: Arc<[(DeviceType, Error)]> },

    /// The index is past the backend's last device.
    #[error(
        "{backend}:{index} does not exist: {count} {} visible{hint}",
        if *count == 1 { "device is" } else { "devices are" }
    )]
    #[non_exhaustive]
    NoSuchDevice { backend: DeviceType, index: usize, count: u32, hint: Arc<str> },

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
    #[error("this device does not offer {missing}; see Device::capabilities")]
    #[non_exhaustive]
    Unsupported { missing: Capabilities },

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
    #[error("host work in stream order may not call device-sync, since GPU drivers forbid it")]
    InsideHostFunction,

    /// A guard was made while its thread's local storage was being destroyed.
    #[error("the thread is exiting, and can no longer keep a current device or stream")]
    ThreadExiting,

    /// The system refused a helper thread.
    #[error("could not start a helper thread: {cause}")]
    #[non_exhaustive]
    NoThread { cause: Arc<str> },

    /// A driver call failed. This says nothing about whether queued work has ended.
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

    /// An ability that the device lacks.
    pub fn unsupported(missing: Capabilities) -> Self {
        Self::Unsupported { missing }
    }

    /// No backend gave the `wanted` kind of device, for these reasons.
    pub fn nothing_works(wanted: &'static str, reasons: Vec<(DeviceType, Error)>) -> Self {
        Self::NothingWorks { wanted, reasons: reasons.into() }
    }
}

/// What a driver said.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call} gave {message} (code {code})")]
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
    fn new(call: &str, code: i64, message: &dyn fmt::Display) -> Arc<Self> {
        Arc::new(Self { call: call.into(), code, message: message.to_string() })
    }
}

struct Reasons<'a>(&'a [(DeviceType, Error)]);

impl fmt::Display for Reasons<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("no such backend is built in or registered");
        }
        let lines: Vec<_> = self.0.iter().map(|(ty, why)| format!("{ty}: {why}")).collect();
        f.write_str(&lines.join("; "))
    }
}
