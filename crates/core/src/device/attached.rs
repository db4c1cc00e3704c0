//! What later layers keep in each backend and each device.
//!
//! This is the only file in `device` that names a later layer. `device` stores these values and
//! never calls them. Storing them as `dyn Any` would only hide that, and cost each guard a
//! downcast.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::Result;
use crate::progress::{ActiveBlocking, Poller, StreamTable};
use crate::stream::{CrossWaits, DeviceStreams, Identities};

#[derive(Default)]
pub(crate) struct AttachedToBackend {
    pub(crate) streams: StreamTable,
    pub(crate) poller: OnceLock<Arc<Poller>>,
}

#[derive(Default)]
pub(crate) struct AttachedToDevice {
    pub(crate) active_blocking: ActiveBlocking,
    pub(crate) streams: DeviceStreams,
    pub(crate) identities: Identities,
    pub(crate) cross_waits: CrossWaits,
    pub(crate) extension: OnceLock<Box<dyn DeviceExtension>>,
}

/// What the data crate keeps for a device.
pub trait DeviceExtension: Any + Send + Sync {
    /// Called by `release_all` once the backend is idle. On an error nothing is released.
    fn release(&self) -> Result<()>;
    /// Called between two runs of a simulator, once the backend is idle.
    fn start_over(&self);
}
