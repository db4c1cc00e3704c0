//! What the CUDA and HIP backends of device-sync share, since HIP's C interface mirrors CUDA's.
//!
//! It serves those two crates alone, and has no stable API.

#![doc(hidden)]
#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

use std::ffi::c_void;
use std::path::Path;
use std::sync::Arc;

use device_sync_core::backend::{NativeGraph, StreamKind, StreamOptions};
use device_sync_core::{Error, Result};

/// A driver's shared library. It is never unloaded, not even when a backend refuses it, because its
/// exit handlers would dangle.
#[derive(Debug)]
pub struct Library {
    /// Its name or path, for messages.
    pub name: Arc<str>,
    library: &'static libloading::Library,
}

impl Library {
    /// Takes over a library that is already open.
    pub fn new(name: &str, library: libloading::Library) -> Self {
        Self { name: name.into(), library: Box::leak(Box::new(library)) }
    }

    /// Loads a library, or gives the system loader's message.
    ///
    /// # Safety
    ///
    /// The library's initializers are sound to run, as they would be if the program linked to it.
    pub unsafe fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        match unsafe { libloading::Library::new(path) } {
            Ok(library) => Ok(Self::new(&path.display().to_string(), library)),
            Err(error) => Err(std::error::Error::source(&error).unwrap_or(&error).to_string()),
        }
    }

    /// The function called `symbol`, or [`Error::MissingSymbol`].
    ///
    /// # Safety
    ///
    /// `F` is the type of the function pointer that the library declares for `symbol`.
    pub unsafe fn function<F: Copy>(&self, symbol: &str) -> Result<F> {
        // SAFETY: the caller gives the declared type, and the library is never unloaded.
        let found = unsafe { self.library.get::<F>(symbol) }.map(|found| *found);
        found
            .map_err(|_| Error::MissingSymbol { library: self.name.clone(), symbol: symbol.into() })
    }
}

/// Declares `Table`, a struct of a driver's functions, and `Table::load`, which looks them up.
#[macro_export]
macro_rules! function_table {
    (
        required { $($must:ident($($a:ty),*) -> $must_out:ty;)* }
        optional { $($may:ident($($b:ty),*) -> $may_out:ty;)* }
    ) => {
        #[allow(non_snake_case, reason = "the driver's names")]
        pub(crate) struct Table {
            $(pub(crate) $must: unsafe extern "C" fn($($a),*) -> $must_out,)*
            $(pub(crate) $may: Option<unsafe extern "C" fn($($b),*) -> $may_out>,)*
        }

        impl Table {
            /// Fails with the name of the first required function that is missing.
            ///
            /// # Safety
            ///
            /// `library` is the driver that these functions were declared for.
            #[allow(dead_code, reason = "a backend may be linked to its driver instead")]
            pub(crate) unsafe fn load(library: &$crate::Library) -> device_sync_core::Result<Self> {
                // SAFETY: the caller's promise.
                unsafe {
                    Ok(Self {
                        $($must: library.function(stringify!($must))?,)*
                        $($may: library.function(stringify!($may)).ok(),)*
                    })
                }
            }
        }
    };
}

/// Calls a function in `driver.table`, and has `driver.check` turn its code into a `Result`. A call
/// of an optional function names the capability that it belongs to, which is the error without it,
/// or says `for memory` or `for graphs`.
#[macro_export]
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.check(stringify!($name), ($driver.table.$name)($($argument),*))
    };
    ($driver:expr, $name:ident($($argument:expr),*) for memory) => {
        match $driver.table.$name {
            Some(function) => $driver.check(stringify!($name), function($($argument),*)),
            None => Err(device_sync_core::Error::NoDeviceMemory),
        }
    };
    ($driver:expr, $name:ident($($argument:expr),*) for graphs) => {
        match $driver.table.$name {
            Some(function) => $driver.check(stringify!($name), function($($argument),*)),
            None => Err(device_sync_core::Error::NoNativeGraphs),
        }
    };
    ($driver:expr, $name:ident($($argument:expr),*) for $ability:ident) => {
        match $driver.table.$name {
            Some(function) => $driver.check(stringify!($name), function($($argument),*)),
            None => Err(device_sync_core::Error::unsupported(device_sync_core::Capabilities::$ability)),
        }
    };
}

/// Whether the table has every one of these optional functions.
#[macro_export]
macro_rules! has_all {
    ($table:expr, $($name:ident),+) => { $($table.$name.is_some())&&+ };
}

/// What a graph's host node calls: a `CUDA_HOST_NODE_PARAMS`, or a `hipHostNodeParams`.
#[derive(Debug)]
#[repr(C)]
pub struct HostNodeParams {
    /// The function.
    pub call: unsafe extern "C" fn(*mut c_void),
    /// Its argument.
    pub data: *mut c_void,
}

/// The backend's own graph inside `graph`. Another backend's graph is an invalid handle.
#[inline(always)]
pub fn own_graph<G: 'static>(graph: &NativeGraph) -> Result<&G> {
    const INVALID_HANDLE: u32 = 400;
    graph.downcast_ref().ok_or_else(|| {
        Error::driver("using a graph", INVALID_HANDLE.into(), "it belongs to another backend")
    })
}

/// Whatever keeps an imported handle alive.
pub type Owner = Box<dyn Send + Sync>;

/// The address of the handle that means the default stream, as the null handle does.
const LEGACY: usize = 1;
/// The address of the handle that means the calling thread's own stream.
pub const PER_THREAD: usize = 2;

/// What the stream handle with this address is, if it is one of the three that name no object. The
/// driver must not be asked about those: older HIP runtimes take the legacy handle for a pointer.
pub fn special_stream(address: usize) -> Option<StreamOptions> {
    match address {
        0 | LEGACY => Some(StreamOptions::new(StreamKind::Default, 0)),
        PER_THREAD => Some(StreamOptions::new(StreamKind::PerThread, 0)),
        _ => None,
    }
}
