//! The project's own kernels, which are known by name.

use std::ffi::{CStr, c_char};
use std::slice;

use crate::devices::put;
use crate::engine::{CURRENT, Code, Driver, INVALID_VALUE, LAUNCH_FAILED, Work, call};
use crate::streams::submit;

pub(crate) const KERNELS: [&CStr; 5] = [c"stamp", c"count", c"fault", c"dense", c"mix"];
/// The length of a vector in the `decode` example.
const WIDTH: usize = 32;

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
            b"dense" => {
                let [matrix, x, y] = [0, 1, 2].map(|index| *parameter(index));
                run(NAME, stream, move |_| {
                    let (matrix, x) = (matrix as *const [[f32; WIDTH]; WIDTH], x as *const f32);
                    for row in 0..WIDTH {
                        let products = (0..WIDTH).map(|at| (*matrix)[at][row] * *x.add(at));
                        *(y as *mut f32).add(row) = products.sum::<f32>().clamp(-1.0, 1.0);
                    }
                })
            }
            b"mix" => {
                let (x, state) = (*parameter(0), *parameter(1));
                run(NAME, stream, move |_| {
                    let (x, state) = (x as *const f32, state as *mut f32);
                    (0..WIDTH).for_each(|at| *state.add(at) = (*state.add(at) + *x.add(at)) * 0.5);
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
