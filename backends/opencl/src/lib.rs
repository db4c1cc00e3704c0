//! The OpenCL backend of device-sync. It needs OpenCL 1.2, which it loads at run time.
//!
//! A stream is an in-order queue, an event is a marker, and a gate is a user event. `auto` never
//! picks this backend. One backend is one platform, with all its devices in one [`context`].
//!
//! OpenCL has no default stream, so the backend adds the waits that one implies. For your own
//! commands it adds them in [`opencl_queue`](OpenClStreamExt::opencl_queue): call that for each.
//!
//! A device buffer is a `cl_mem` of its own. Inside `launch`, a view gives it as `handle`, and the
//! start of a slice as `byte_offset`.
//!
//! OpenCL forbids releasing anything but an event while a command waits for an unset user event.
//! So the backend puts its own releases off while a gate is shut or host work is pending. Do the
//! same with your own kernels, programs, buffers and queues.
//!
//! To find a moment for its releases, the backend may hold new host work, uploads and gates back for
//! up to a second. An allocation that needs the room of freed buffers holds them back until all
//! pending host work has ended, and waits for that itself. It does not while a gate is shut.

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

mod backend;
mod driver;
mod event;
mod interop;
mod memory;
mod release;
mod stream;

pub use backend::OpenCl;
pub use cl3;
pub use event::OpenClEvent;
pub use interop::{OpenClStreamExt, context, device_type, import_stream};
pub use stream::OpenClQueue;
