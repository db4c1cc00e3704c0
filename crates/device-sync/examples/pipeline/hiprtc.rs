//! Compiling a kernel for the current AMD GPU.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::{env, ptr};

use libloading::Library;

use crate::hip_backend;

type Program = *mut c_void;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
type Size = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type Read = unsafe extern "C" fn(Program, *mut u8) -> c_int;

/// Older runtimes hold the compiler themselves. Newer ones have it in a library of their version.
///
/// # Safety
///
/// `F` is the type that hiprtc declares for `name`.
unsafe fn symbol<F: Copy>(name: &str) -> Result<F, String> {
    let version = hip_backend::device_type().and_then(|hip| hip.driver_version()).ok().flatten();
    let major = version.as_deref().and_then(|version| version.split('.').next()).unwrap_or("");
    let file = PathBuf::from(format!("libhiprtc.so.{major}"));
    let root = PathBuf::from(env::var_os("ROCM_PATH").unwrap_or("/opt/rocm".into()));
    // SAFETY: the caller's promise, and the library is never unloaded.
    unsafe {
        hip_backend::symbol(name).or_else(|_| {
            let library =
                Library::new(&file).or_else(|_| Library::new(root.join("lib").join(&file)));
            let found =
                library.and_then(|library| Box::leak(Box::new(library)).get(name).map(|f| *f));
            found.map_err(|_| "hiprtc could not be loaded".into())
        })
    }
}

/// The code object for `source`, or why there is none.
pub(crate) fn compile(source: &str) -> Result<Vec<u8>, String> {
    let source = CString::new(source).map_err(|error| error.to_string())?;
    let (mut program, none) = (ptr::null_mut(), ptr::null());
    let check = |code| if code == 0 { Ok(()) } else { Err(format!("hiprtc gave error {code}")) };
    // SAFETY: these are the declared types, and each buffer has the size that was asked for.
    unsafe {
        let create = symbol::<Create>("hiprtcCreateProgram")?;
        check(create(&mut program, source.as_ptr(), c"kernel.hip".as_ptr(), 0, none, none))?;
        let fetch = |what: &str| -> Result<Vec<u8>, String> {
            let mut len = 0;
            check(symbol::<Size>(&format!("hiprtcGet{what}Size"))?(program, &mut len))?;
            let mut bytes = vec![0; len + 1];
            check(symbol::<Read>(&format!("hiprtcGet{what}"))?(program, bytes.as_mut_ptr()))?;
            Ok(bytes)
        };
        if let Err(failure) = check(symbol::<Compile>("hiprtcCompileProgram")?(program, 0, none)) {
            let log = fetch("ProgramLog")?;
            return Err(format!(
                "{failure}: {:?}",
                CStr::from_bytes_until_nul(&log).unwrap_or_default()
            ));
        }
        fetch("Code")
    }
}
