//! What a backend implements, and what core hands it.
//!
//! Implement [`DeviceGuardImpl`], pass it to [`registry::register`](crate::registry::register), and
//! run `device-sync-conformance` against it. [`Backend`] gives the way to and from native handles.
//!
//! | where the runtime | use |
//! |---|---|
//! | has no current device | [`CurrentDevice`] |
//! | has no default stream, or no wait for a whole device | [`StreamSet`] |
//! | takes a C callback | [`HostFn::queue_raw`] |
//! | has no thread on which host work may block | [`ThreadPool`] |
//! | can make a stream wait for a value in memory | [`CounterGates`] |
//! | captures graphs | [`in_capture_mode`] |
//! | is called from threads of the backend's own | [`unless_exiting`] |

mod capture;
mod counter_gates;
mod current_device;
mod interop;
mod stream_set;
mod thread_pool;

pub use capture::in_capture_mode;
pub use counter_gates::{CounterGates, GateCounter};
pub use current_device::CurrentDevice;
pub use stream_set::{Member, StreamSet};
pub use thread_pool::ThreadPool;

pub use crate::device::{
    Backend, DeviceGuardImpl, HostFn, NativeGate, NativeGraph, unless_exiting,
};
pub use crate::threading::Job;
pub use crate::values::{
    Address, Capabilities, DeviceUuid, EventFlags, EventOptions, IpcHandle, MemoryInfo, MemoryKind,
    MemoryModel, Priority, Progress, RecordOutcome, SavedDevice, StreamImport, StreamKind,
    StreamOptions, signed_ms,
};
