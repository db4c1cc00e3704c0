//! Streams.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;

use crate::capture::UNSUPPORTED;
use crate::devices::put;
use crate::engine::{
    Callback, Code, Driver, INVALID_HANDLE, NOT_READY, Point, Queue, Status, Work, call,
    free_handle, wait_for,
};
use crate::graphs::Action;
use crate::green;

pub(crate) fn create(driver: &mut Driver, out: &mut usize, flags: u32, priority: i32) -> Status {
    let (context, handle) = (driver.current()?, free_handle(&driver.streams));
    driver.queues.push(Queue { context, blocking: flags & 1 == 0, priority, ..Queue::default() });
    driver.streams.insert(handle, driver.queues.len() - 1);
    put(out, handle)
}

/// Queues work on a stream, or adds it to the stream's capture.
pub(crate) fn submit(name: &'static str, stream: usize, work: Work) -> Code {
    call(name, |driver| {
        let queue = driver.queue(stream)?;
        match (driver.capture_for_work(queue)?, work) {
            (Some(capture), Work::Callback(..) | Work::AtLeast(..)) => capture.ruin(UNSUPPORTED)?,
            (Some(capture), work) => capture.append(queue, Action::Work(work)),
            (None, work) => _ = driver.push(queue, &[], work),
        }
        Ok(())
    })
}

/// What keeps the stream from being idle. For the legacy stream, that takes in blocking streams.
fn backlog(driver: &mut Driver, stream: usize) -> Status<Vec<Point>> {
    let own = driver.queue(stream)?;
    driver.refuse_if_captured(own)?;
    driver.may_ask()?;
    let Queue { legacy, context, .. } = driver.queues[own];
    Ok(driver.tails(|index, other| {
        index == own || (legacy && other.blocking && other.context == context)
    }))
}

fn read<T>(name: &'static str, stream: usize, out: &mut T, field: fn(&Queue) -> T) -> Code {
    call(name, |driver| {
        let queue = driver.queue(stream)?;
        driver.refuse_if_captured(queue)?;
        put(out, field(&driver.queues[queue]))
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamCreate(out: &mut usize, flags: u32) -> Code {
    call("cuStreamCreate", |driver| create(driver, out, flags, 0))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamCreateWithPriority(
    out: &mut usize,
    flags: u32,
    priority: i32,
) -> Code {
    call("cuStreamCreateWithPriority", |driver| create(driver, out, flags, priority.clamp(-5, 0)))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamDestroy_v2(stream: usize) -> Code {
    call("cuStreamDestroy", |driver| {
        let queue = driver.streams.remove(&stream).ok_or(INVALID_HANDLE)?;
        put(&mut driver.queues[queue].destroyed, true)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamGetCtx(stream: usize, out: &mut usize) -> Code {
    call("cuStreamGetCtx", |driver| {
        let queue = driver.queue(stream)?;
        put(out, green::context_of(queue).unwrap_or(driver.queues[queue].context))
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamGetFlags(stream: usize, out: &mut u32) -> Code {
    read("cuStreamGetFlags", stream, out, |queue| u32::from(!queue.blocking))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamGetPriority(stream: usize, out: &mut i32) -> Code {
    read("cuStreamGetPriority", stream, out, |queue| queue.priority)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamQuery(stream: usize) -> Code {
    call(
        "cuStreamQuery",
        |driver| if backlog(driver, stream)?.is_empty() { Ok(()) } else { Err(NOT_READY) },
    )
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamSynchronize(stream: usize) -> Code {
    call("cuStreamSynchronize", |driver| {
        let points = backlog(driver, stream)?;
        wait_for(driver, &points);
        driver.queue(stream).map(drop)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamAddCallback(
    stream: usize,
    callback: Callback,
    data: *mut c_void,
    _flags: u32,
) -> Code {
    submit("cuStreamAddCallback", stream, Work::Callback(callback, data as usize))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamWaitValue64_v2(
    stream: usize,
    word: &'static AtomicU64,
    value: u64,
    _flags: u32,
) -> Code {
    submit("cuStreamWaitValue64", stream, Work::AtLeast(word, value))
}
