//! Starting up, devices, contexts and error text.

use std::env;
use std::ffi::c_char;

use crate::capture::UNSUPPORTED;
use crate::engine::{
    CURRENT, Code, Context, Driver, INVALID_VALUE, Status, call, free_handle, wait_for,
};

pub(crate) const NO_DEVICE: Code = 100;
pub(crate) const INVALID_DEVICE: Code = 101;
const MEMORY_POOLS_SUPPORTED: i32 = 115;

/// Writes an answer, for a call that cannot fail after that.
pub(crate) fn put<T>(out: &mut T, value: T) -> Status {
    *out = value;
    Ok(())
}

pub(crate) fn count(driver: &Driver) -> i32 {
    driver.devices.unwrap_or(2)
}

pub(crate) fn new_context(driver: &mut Driver, device: i32, primary: bool) -> usize {
    let handle = free_handle(&driver.contexts);
    driver.contexts.insert(handle, Context { device, primary, fault: None });
    handle
}

/// The device's primary context, which this initialises.
pub(crate) fn primary(driver: &mut Driver, device: i32) -> usize {
    let known = driver.contexts.iter().find(|(_, known)| known.primary && known.device == device);
    known.map(|(&handle, _)| handle).unwrap_or_else(|| new_context(driver, device, true))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuInit(_flags: u32) -> Code {
    call("cuInit", |driver| if count(driver) == 0 { Err(NO_DEVICE) } else { Ok(()) })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuDriverGetVersion(out: &mut i32) -> Code {
    call("cuDriverGetVersion", |_| put(out, 12080))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuGetErrorName(code: Code, out: &mut *const c_char) -> Code {
    *out = if code == 2 { c"CUDA_ERROR_OUT_OF_MEMORY" } else { c"CUDA_ERROR_FAKE" }.as_ptr();
    0
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuGetErrorString(_code: Code, out: &mut *const c_char) -> Code {
    *out = c"said by the fake driver".as_ptr();
    0
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuDeviceGetCount(out: &mut i32) -> Code {
    call("cuDeviceGetCount", |driver| put(out, count(driver)))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuDeviceGet(out: &mut i32, index: i32) -> Code {
    call("cuDeviceGet", |driver| {
        if (0..count(driver)).contains(&index) { put(out, index) } else { Err(INVALID_DEVICE) }
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuDeviceGetName(out: &mut [u8; 9], _len: i32, _device: i32) -> Code {
    call("cuDeviceGetName", |_| put(out, *b"Fake GPU\0"))
}

/// The variable `FAKE_ATTRIBUTE_N` sets an attribute. Anything but a number makes it unknown.
#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuDeviceGetAttribute(out: &mut i32, attribute: i32, _device: i32) -> Code {
    call("cuDeviceGetAttribute", |_| match env::var(format!("FAKE_ATTRIBUTE_{attribute}")) {
        Ok(value) => put(out, value.parse().map_err(|_| INVALID_VALUE)?),
        Err(_) => put(out, i32::from(attribute != MEMORY_POOLS_SUPPORTED)),
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuDeviceGetUuid_v2(out: &mut [u8; 16], device: i32) -> Code {
    const FIRST: u128 = 0x0f1c0e2a_7b3d_4c8e_9a61_0d2f4b6c8e00;
    call("cuDeviceGetUuid", |_| put(out, (FIRST + device as u128).to_be_bytes()))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuCtxGetStreamPriorityRange(least: &mut i32, greatest: &mut i32) -> Code {
    call("cuCtxGetStreamPriorityRange", |driver| {
        (*least, *greatest) = driver.current().map(|_| (0, -5))?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuDevicePrimaryCtxRetain(out: &mut usize, device: i32) -> Code {
    call("cuDevicePrimaryCtxRetain", |driver| put(out, primary(driver, device)))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuDevicePrimaryCtxRelease_v2(_device: i32) -> Code {
    call("cuDevicePrimaryCtxRelease", |_| Ok(()))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuCtxCreate_v2(out: &mut usize, _flags: u32, device: i32) -> Code {
    call("cuCtxCreate", |driver| {
        CURRENT.set(new_context(driver, device, false));
        put(out, CURRENT.get())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuCtxDestroy_v2(_context: usize) -> Code {
    call("cuCtxDestroy", |_| Ok(()))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuCtxGetCurrent(out: &mut usize) -> Code {
    call("cuCtxGetCurrent", |_| put(out, CURRENT.get()))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuCtxSetCurrent(context: usize) -> Code {
    call("cuCtxSetCurrent", |_| {
        CURRENT.set(context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuCtxGetDevice(out: &mut i32) -> Code {
    call("cuCtxGetDevice", |driver| put(out, driver.contexts[&driver.current()?].device))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuCtxSynchronize() -> Code {
    call("cuCtxSynchronize", |driver| {
        let context = driver.current()?;
        driver.ruin(UNSUPPORTED, |capture, queues| {
            capture.tails.keys().any(|&queue| queues[queue].context == context)
        })?;
        driver.may_ask()?;
        let tails = driver.tails(|_, queue| queue.context == context);
        wait_for(driver, &tails);
        driver.current().map(drop)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuCtxGetFlags(out: &mut u32) -> Code {
    call("cuCtxGetFlags", |driver| put(out, driver.current().map(|_| 0)?))
}
