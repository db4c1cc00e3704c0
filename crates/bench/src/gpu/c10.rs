//! PyTorch's c10, through `c10/peer.cpp`.

use std::ffi::{CStr, c_char, c_uint};
use std::path::Path;

use libloading::Library;

use super::bare::Handle;
use crate::Result;

/// c10's event, and its view of two streams.
#[derive(Clone, Copy)]
pub(super) struct C10 {
    lane: usize,
    run: unsafe extern "C" fn(usize, *const c_char, c_uint) -> bool,
}

impl C10 {
    pub(super) fn new(library: &Path, a: Handle, b: Handle) -> Result<Self> {
        // SAFETY: the library is ours, is never unloaded, and declares these types.
        unsafe {
            let library = Box::leak(Box::new(
                Library::new(library.canonicalize()?).map_err(|error| format!("{error:?}"))?,
            ));
            match library.get::<unsafe extern "C" fn(Handle, Handle) -> usize>("peer_lane")?(a, b) {
                0 => Err("c10 could not start".into()),
                lane => Ok(Self { lane, run: *library.get("peer_run")? }),
            }
        }
    }

    /// Makes the named call `calls` times, in a loop of C++.
    pub(super) fn run(self, name: &CStr, calls: usize) -> bool {
        // SAFETY: the lane is never freed, and threads that share one only query it.
        unsafe { (self.run)(self.lane, name.as_ptr(), calls as c_uint) }
    }
}
