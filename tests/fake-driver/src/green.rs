//! CUDA's green contexts. Their streams share the primary context's events, memory and faults, and
//! name a context of their own.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::devices::{new_context, primary, put};
use crate::engine::{CURRENT, Code, INVALID_CONTEXT, INVALID_VALUE, call};
use crate::streams;

/// The green context of each queue that has one. A green context's handle is its context's.
static GREEN: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

pub(crate) fn context_of(queue: usize) -> Option<usize> {
    GREEN.lock().get(&queue).copied()
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetDevResource(_device: i32, _out: usize, _kind: u32) -> Code {
    call("cuDeviceGetDevResource", |_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevSmResourceSplitByCount(
    _out: usize,
    groups: &mut u32,
    _whole: usize,
    _rest: usize,
    _flags: u32,
    _least: u32,
) -> Code {
    call("cuDevSmResourceSplitByCount", |_| put(groups, 1))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevResourceGenerateDesc(out: &mut usize, _resources: usize, _count: u32) -> Code {
    call("cuDevResourceGenerateDesc", |driver| put(out, driver.serial()))
}

#[unsafe(no_mangle)]
extern "C" fn cuGreenCtxCreate(out: &mut usize, _share: usize, device: i32, _flags: u32) -> Code {
    call("cuGreenCtxCreate", |driver| {
        primary(driver, device);
        put(out, new_context(driver, device, false))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGreenCtxStreamCreate(
    out: &mut usize,
    green: usize,
    flags: u32,
    level: i32,
) -> Code {
    call("cuGreenCtxStreamCreate", |driver| {
        if flags != 1 {
            return Err(INVALID_VALUE);
        }
        let device = driver.contexts.get(&green).ok_or(INVALID_CONTEXT)?.device;
        let found = CURRENT.replace(primary(driver, device));
        let created = streams::create(driver, out, flags, level.clamp(-5, 0));
        CURRENT.set(found);
        created.map(|()| _ = GREEN.lock().insert(driver.streams[out], green))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetGreenCtx(stream: usize, out: &mut usize) -> Code {
    call("cuStreamGetGreenCtx", |driver| put(out, context_of(driver.queue(stream)?).unwrap_or(0)))
}
