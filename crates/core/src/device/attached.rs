//! What later layers keep in each backend and each device.
//!
//! This is the only file in `device` that names a later layer. `device` stores these values and
//! never calls them. Storing them as `dyn Any` would only hide that, and cost each guard a
//! downcast.

use std::sync::{Arc, OnceLock};

use crate::progress::{ActiveBlocking, Poller, StreamTable};
use crate::stream::{CrossWaits, DeviceStreams};

#[derive(Default)]
pub(crate) struct AttachedToBackend {
    pub(crate) streams: StreamTable,
    pub(crate) poller: OnceLock<Arc<Poller>>,
}

#[derive(Default)]
pub(crate) struct AttachedToDevice {
    pub(crate) active_blocking: ActiveBlocking,
    pub(crate) streams: DeviceStreams,
    pub(crate) cross_waits: CrossWaits,
}
