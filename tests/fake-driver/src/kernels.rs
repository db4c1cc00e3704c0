//! The project's own kernels, which are known by name.

use std::ffi::{CStr, c_char};
use std::slice;

use crate::devices::put;
use crate::engine::{CURRENT, Code, Driver, INVALID_VALUE, LAUNCH_FAILED, Work, call};
use crate::streams::submit;

const KERNELS: [&CStr; 3] = [c"stamp", c"count", c"fault"];

pub(crate) fn run(
    name: &'static str,
    stream: usize,
    work: impl Fn(&mut Driver) + Send + Sync + 'static,
) -> Code {
    submit(name, stream, Work::run(work))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuModuleLoadData(out: &mut usize, _image: usize) -> Code {
    call("cuModuleLoadData", |driver| put(out, driver.current()?))
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuModuleGetFunction(
    out: &mut usize,
    _module: usize,
    name: *const c_char,
) -> Code {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    let index = KERNELS.iter().position(|&known| known == name);
    call("cuModuleGetFunction", |_| put(out, index.ok_or(INVALID_VALUE)?))
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuLaunchKernel(
    kernel: usize,
    _grid_x: u32,
    _grid_y: u32,
    _grid_z: u32,
    _block_x: u32,
    _block_y: u32,
    _block_z: u32,
    _shared: u32,
    stream: usize,
    parameters: *const *const usize,
    _extra: usize,
) -> Code {
    const NAME: &str = "cuLaunchKernel";
    // SAFETY: the caller passes the kernel's parameters, and keeps their memory valid until it has run.
    unsafe {
        let parameter = |index| *parameters.add(index);
        match KERNELS[kernel].to_bytes() {
            b"stamp" => {
                let (counter, slot) = (*parameter(0), *parameter(1));
                run(NAME, stream, move |_| {
                    let ticket = (*(counter as *mut u32)).wrapping_add(1);
                    (*(counter as *mut u32), *(slot as *mut u32)) = (ticket, ticket);
                })
            }
            b"count" => {
                let (data, len, bins) = (*parameter(0), *parameter(1).cast::<u32>(), *parameter(2));
                run(NAME, stream, move |_| {
                    for &byte in slice::from_raw_parts(data as *const u8, len as usize) {
                        *(bins as *mut u32).add(byte.into()) += 1;
                    }
                })
            }
            _ => {
                let context = CURRENT.get();
                run(NAME, stream, move |driver| {
                    driver
                        .contexts
                        .entry(context)
                        .and_modify(|dead| dead.fault = Some(LAUNCH_FAILED));
                })
            }
        }
    }
}
