//! Native handles, for launching work with the vendor's own library.

use std::ffi::c_void;

use device_sync_core::{Dispatch, Event, Result, Stream};

use crate::Plugin;
use crate::stream::after_implied_waits;

mod sealed {
    pub trait Sealed {}
    impl Sealed for device_sync_core::Stream {}
    impl<B: device_sync_core::Dispatch> Sealed for device_sync_core::Event<B> {}
}

/// The way from a [`Stream`] to its plugin.
pub trait PluginStreamExt: sealed::Sealed {
    /// The `ds_stream *`, valid while any clone of this stream lives. It adds the waits that the
    /// default stream implies, so call it for each launch.
    fn plugin_stream(&self) -> Result<*mut c_void>;
}

impl PluginStreamExt for Stream {
    fn plugin_stream(&self) -> Result<*mut c_void> {
        Ok(after_implied_waits(
            self.device().device_type().downcast::<Plugin>()?.native_stream(self)?,
        )?
        .raw
        .0)
    }
}

/// The way from an [`Event`] to its plugin.
pub trait PluginEventExt: sealed::Sealed {
    /// The `ds_event *`, valid while this event lives, which from now on is [shared](Event#shared-events).
    fn plugin_event(&self) -> Result<*mut c_void>;
}

impl<B: Dispatch> PluginEventExt for Event<B> {
    fn plugin_event(&self) -> Result<*mut c_void> {
        Ok(self.device_type().downcast::<Plugin>()?.export_event(self)?.raw.0)
    }
}
