//! Backends, their devices and their native handles: the only way from core to a driver.
//!
//! The released API ties these types together. [`Error`] has fields of type [`Device`] and
//! [`DeviceType`], whose methods return `Error`, and a `DeviceType` owns the backend. So the files
//! here name each other freely.
//!
//! # Invariants
//!
//! - Backends and devices are never freed, so `DeviceType` and `Device` are plain pointers.
//! - Every backend call goes through [`DynBackend`], which turns a panic into an error.
//! - Every public call starts with a `check_usable`. It refuses a forked child, an exiting process,
//!   a released handle and a call from inside host work.
//! - A device's first fault is kept, and no later call about that device reaches the driver.
//!
//! # Terms
//!
//! - A *native handle* owns one of a backend's streams or events, with its type erased.
//! - A *handle epoch* counts the calls of `release_all`. A handle works only in the epoch that made
//!   it.
//! - *Host work* is a user's closure that the backend runs in stream order, as a [`HostFn`].
//! - A *fence* waits for a whole device without touching any stream.

mod attached;
mod backend_trait;
mod background;
mod captures;
mod device_type;
mod dyn_backend;
mod error;
mod event_pool;
mod fault;
mod fence;
mod fork_exit;
mod handle;
mod host_fn;
mod native_handle;
mod other_error;
mod out_of_memory;
mod pending_work;
mod reason;
pub mod registry;
mod retry;
#[doc(hidden)]
pub mod simulation;
mod spec;
mod typed_backend;

pub use attached::DeviceExtension;
use attached::{AttachedToBackend, AttachedToDevice};
pub use backend_trait::{DeviceGuardImpl, NativeGate, NativeGraph};
use background::Background;
pub(crate) use background::{JobGuard, lease_timer};
use captures::Captures;
pub(crate) use captures::RunningCapture;
pub use device_type::DeviceType;
pub(crate) use device_type::HandleEpoch;
use device_type::{BackendState, DEAD_EPOCH};
pub use dyn_backend::{Dispatch, Dyn};
pub(crate) use dyn_backend::{DynBackend, guarded};
use error::excerpt;
pub use error::{DriverError, Error, Result, Status};
use event_pool::EventPool;
use fault::Faults;
use fence::Fences;
pub(crate) use fence::{Fence, FenceBlocker};
pub use fork_exit::unless_exiting;
use fork_exit::{watch_exit, watch_forks};
pub use handle::Device;
use handle::DeviceState;
pub use host_fn::HostFn;
pub(crate) use host_fn::{HostWork, host_fn_stream, in_host_fn, refuse_in_host_fn, run_as_host_fn};
use native_handle::{BoxedHandle, HandleTable};
pub(crate) use native_handle::{NativeHandle, erase};
pub use other_error::OtherError;
pub use out_of_memory::OutOfMemory;
pub use pending_work::{Cause, Link, PendingWork};
pub use reason::UnsupportedReason;
use retry::Retries;
pub(crate) use simulation::{Awaited, SimulatedWait, Simulation, Simulator};
pub use spec::DeviceSpec;
use spec::clean_name;
pub use typed_backend::Backend;

#[cfg(all(test, not(device_sync_loom)))]
mod tests;
#[cfg(all(test, not(device_sync_loom)))]
pub(crate) use tests::idle_device;
