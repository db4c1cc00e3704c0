//! Backends for device-sync that are loaded from a shared library, so that a vendor writes no Rust.
//!
//! The interface is `include/device_sync_plugin.h` in this crate, and `example/threads.c` is a
//! whole plugin. The program `device-sync-plugin-kit` runs the conformance kit against any plugin.
//!
//! ```no_run
//! // SAFETY: we trust this file.
//! let plugin = unsafe { device_sync_plugin::Plugin::load("/opt/acme/lib/libacme_sync.so") }?;
//! let device = device_sync_core::registry::register("acme", plugin)?.device(0)?;
//! # Ok::<(), device_sync_core::Error>(())
//! ```

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

mod backend;
mod device;
mod driver;
mod event;
mod interop;
mod memory;
mod stream;

pub use backend::Plugin;
pub use event::PluginEvent;
pub use interop::{PluginEventExt, PluginStreamExt};
pub use stream::PluginStream;
