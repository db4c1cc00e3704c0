//! Memory, copies, and the project's own kernels, which are known by name. Device memory is host
//! memory, and is never freed.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use crate::devices::put;
use crate::engine::{CURRENT, Code, Driver, INVALID_VALUE, LAUNCH_FAILED, Work, call, wait_for};
use crate::streams::submit;

const KERNELS: [&CStr; 3] = [c"stamp", c"count", c"fault"];

fn allocate(name: &'static str, out: &mut usize, bytes: usize) -> Code {
    call(name, |driver| {
        driver.current()?;
        put(out, vec![u64::MAX; bytes.div_ceil(8)].leak().as_mut_ptr() as usize)
    })
}

fn run(name: &'static str, stream: usize, work: impl FnOnce(&mut Driver) + Send + 'static) -> Code {
    submit(name, stream, Work::Run(Box::new(work)))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuMemAlloc_v2(out: &mut usize, bytes: usize) -> Code {
    allocate("cuMemAlloc", out, bytes)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuMemHostAlloc(out: &mut usize, bytes: usize, _flags: u32) -> Code {
    allocate("cuMemHostAlloc", out, bytes)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuMemFree_v2(_address: usize) -> Code {
    // As the real one does, it waits for the whole device.
    call("cuMemFree", |driver| {
        driver.may_ask()?;
        let context = driver.current()?;
        let tails = driver.tails(|_, queue| queue.context == context);
        wait_for(driver, &tails);
        driver.current().map(drop)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuMemHostGetDevicePointer_v2(
    out: &mut usize,
    host: usize,
    _flags: u32,
) -> Code {
    call("cuMemHostGetDevicePointer", |_| put(out, host))
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: usize,
    from: usize,
    bytes: usize,
    stream: usize,
) -> Code {
    // SAFETY: the caller keeps both valid until the copy has run.
    run("cuMemcpy", stream, move |_| unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes) })
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: usize,
    from: usize,
    bytes: usize,
    stream: usize,
) -> Code {
    // SAFETY: the same promise.
    unsafe { cuMemcpyHtoDAsync_v2(to, from, bytes, stream) }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuMemcpyDtoDAsync_v2(
    to: usize,
    from: usize,
    bytes: usize,
    stream: usize,
) -> Code {
    // SAFETY: the same promise.
    unsafe { cuMemcpyHtoDAsync_v2(to, from, bytes, stream) }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuMemsetD8Async(
    to: usize,
    value: u8,
    bytes: usize,
    stream: usize,
) -> Code {
    // SAFETY: the caller keeps it valid until this has run.
    run("cuMemset", stream, move |_| unsafe { (to as *mut u8).write_bytes(value, bytes) })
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
