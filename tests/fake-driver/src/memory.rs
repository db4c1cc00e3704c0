//! Memory, copies and fills. Device memory is host memory.

use std::alloc::{self, Layout};
use std::{ptr, slice};

use crate::devices::put;
use crate::engine::{Code, Driver, INVALID_VALUE, call, wait_for};
use crate::kernels::run;

const OUT_OF_MEMORY: Code = 2;
/// What all devices have between them. Pinned memory counts too.
const TOTAL: usize = 4 << 30;

fn unallocated(driver: &Driver) -> usize {
    TOTAL - driver.allocations.values().map(Layout::size).sum::<usize>()
}

fn allocate(name: &'static str, out: &mut usize, bytes: usize) -> Code {
    call(name, |driver| {
        driver.may_ask()?;
        driver.current()?;
        if bytes > unallocated(driver) {
            return Err(OUT_OF_MEMORY);
        }
        let layout = Layout::from_size_align(bytes.max(1), 256).map_err(|_| OUT_OF_MEMORY)?;
        // SAFETY: the size is not zero, and the bytes were just allocated.
        let address = unsafe {
            let address = ptr::NonNull::new(alloc::alloc(layout)).ok_or(OUT_OF_MEMORY)?;
            address.write_bytes(0xff, bytes);
            address.as_ptr() as usize
        };
        driver.allocations.insert(address, layout);
        put(out, address)
    })
}

/// As the real calls do, it waits for the whole device.
fn free(name: &'static str, address: usize) -> Code {
    call(name, |driver| {
        driver.may_ask()?;
        let context = driver.current()?;
        let tails = driver.tails(|_, queue| queue.context == context);
        wait_for(driver, &tails);
        driver.current()?;
        let Some(layout) = driver.allocations.remove(&address) else {
            if address == 0 {
                return Ok(());
            }
            driver.punish("memory is freed that is not allocated");
            return Err(INVALID_VALUE);
        };
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(address as *mut u8, layout) };
        Ok(())
    })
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
pub(crate) extern "C" fn cuMemFree_v2(address: usize) -> Code {
    free("cuMemFree", address)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuMemFreeHost(address: usize) -> Code {
    free("cuMemFreeHost", address)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuMemGetInfo_v2(free: &mut usize, total: &mut usize) -> Code {
    call("cuMemGetInfo", |driver| {
        driver.current()?;
        put(free, unallocated(driver)).and(put(total, TOTAL))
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
pub(crate) unsafe extern "C" fn cuMemsetD32Async(
    to: usize,
    value: u32,
    len: usize,
    stream: usize,
) -> Code {
    if !to.is_multiple_of(4) {
        return INVALID_VALUE;
    }
    // SAFETY: the caller keeps it valid until this has run.
    run("cuMemset", stream, move |_| unsafe {
        slice::from_raw_parts_mut(to as *mut u32, len).fill(value)
    })
}
