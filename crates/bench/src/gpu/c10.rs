//! PyTorch's c10, through `c10/peer.cpp`.

use std::ffi::{CStr, c_char, c_uint};
use std::path::Path;

use libloading::Library;

use super::bare::Handle;
use crate::Result;

/// The classes that can make a call: first the one for CUDA alone, then the one for any device.
pub(super) type Classes = [&'static str; 2];
pub(super) const EVENTS: Classes = ["CUDAEvent", "c10::Event"];

/// One way to make a call that `peer.cpp` knows by name.
#[derive(Clone, Copy)]
pub(super) struct Route {
    class: &'static str,
    is_virtual: bool,
    call: &'static CStr,
}

impl Route {
    /// Each of `calls`, by each of `classes`.
    pub(super) fn all(classes: Classes, calls: &[&'static CStr]) -> impl Iterator<Item = Self> {
        calls.iter().flat_map(move |&call| {
            [false, true].map(|is_virtual| Self {
                class: classes[usize::from(is_virtual)],
                is_virtual,
                call,
            })
        })
    }
}

impl From<Route> for String {
    fn from(route: Route) -> Self {
        format!("{} ({})", route.class, route.call.to_string_lossy())
    }
}

/// c10's events, its view of two streams, and its allocator.
#[derive(Clone, Copy)]
pub(super) struct C10 {
    lane: usize,
    run: unsafe extern "C" fn(usize, bool, *const c_char, c_uint) -> bool,
    allocate: unsafe extern "C" fn(usize, usize) -> usize,
    free: unsafe extern "C" fn(usize),
    empty_cache: extern "C" fn(bool) -> bool,
    peak_reserved: extern "C" fn() -> i64,
}

/// Memory from c10's caching allocator, which takes it back when this is dropped.
pub(super) struct Block {
    address: usize,
    free: unsafe extern "C" fn(usize),
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the address is from `peer_allocate`, and is freed once.
        unsafe { (self.free)(self.address) }
    }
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
                lane => Ok(Self {
                    lane,
                    run: *library.get("peer_run")?,
                    allocate: *library.get("peer_allocate")?,
                    free: *library.get("peer_free")?,
                    empty_cache: *library.get("peer_empty_cache")?,
                    peak_reserved: *library.get("peer_peak_reserved")?,
                }),
            }
        }
    }

    /// Makes a call `calls` times, in a loop of C++.
    pub(super) fn run(self, route: Route, calls: usize) -> bool {
        // SAFETY: the lane is never freed, and threads that share one only query it.
        unsafe { (self.run)(self.lane, route.is_virtual, route.call.as_ptr(), calls as c_uint) }
    }

    /// A block for the lane's first stream.
    pub(super) fn allocate(self, bytes: usize) -> Result<Block> {
        // SAFETY: the lane is never freed.
        match unsafe { (self.allocate)(self.lane, bytes) } {
            0 => Err("c10 could not allocate".into()),
            address => Ok(Block { address, free: self.free }),
        }
    }

    /// Gives the cache back to the driver, and resets the peaks. Later blocks come from
    /// expandable segments if that is asked for, and otherwise from the default kind.
    pub(super) fn empty_cache(self, expandable: bool) -> Result {
        if (self.empty_cache)(expandable) { Ok(()) } else { Err("c10 kept its cache".into()) }
    }

    /// The most bytes that c10 has held since `empty_cache`.
    pub(super) fn peak_reserved(self) -> Result<usize> {
        Ok((self.peak_reserved)().try_into()?)
    }
}
