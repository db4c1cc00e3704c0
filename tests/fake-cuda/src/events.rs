//! Events.

use std::time::Instant;

use crate::devices::put;
use crate::engine::{
    Code, Driver, Event, INVALID_HANDLE, NOT_READY, Point, Status, Work, call, free_handle,
    wait_for,
};

const DISABLE_TIMING: u32 = 2;

/// The event's record. After a fault, even a finished one cannot be asked for.
fn record(driver: &Driver, event: usize) -> Status<Option<Point>> {
    let event = driver.events.get(&event).ok_or(INVALID_HANDLE)?;
    driver.healthy(event.context).map(|_| event.record)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(out: &mut usize, flags: u32) -> Code {
    call("cuEventCreate", |driver| {
        let (context, handle) = (driver.current()?, free_handle(&driver.events));
        let timed = flags & DISABLE_TIMING == 0;
        driver.events.insert(handle, Event { context, timed, ..Event::default() });
        put(out, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: usize) -> Code {
    call("cuEventDestroy", |driver| driver.events.remove(&event).map(drop).ok_or(INVALID_HANDLE))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: usize, stream: usize) -> Code {
    call("cuEventRecord", |driver| {
        let queue = driver.queue(stream)?;
        let (context, point) =
            (driver.queues[queue].context, (queue, driver.queues[queue].queued + 1));
        let event = driver.events.get_mut(&event).filter(|event| event.context == context);
        let event = event.ok_or(INVALID_HANDLE)?;
        event.record = Some(point);
        let stamp = move |driver: &mut Driver| _ = driver.times.insert(point, Instant::now());
        let work = if event.timed { Work::Run(Box::new(stamp)) } else { Work::Nothing };
        driver.push(queue, None, work);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) -> Code {
    call("cuStreamWaitEvent", |driver| {
        let (queue, point) = (driver.queue(stream)?, record(driver, event)?);
        driver.push(queue, point, Work::Nothing);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: usize) -> Code {
    call("cuEventQuery", |driver| {
        if record(driver, event)?.is_none_or(|point| driver.reached(point)) {
            Ok(())
        } else {
            Err(NOT_READY)
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: usize) -> Code {
    call("cuEventSynchronize", |driver| {
        let point = record(driver, event)?;
        wait_for(driver, point.as_slice());
        record(driver, event).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(out: &mut f32, start: usize, end: usize) -> Code {
    call("cuEventElapsedTime", |driver| {
        let time = |event| {
            let point = record(driver, event)?.filter(|_| driver.events[&event].timed);
            driver.times.get(&point.ok_or(INVALID_HANDLE)?).copied().ok_or(NOT_READY)
        };
        let (start, end) = (time(start)?, time(end)?);
        put(out, ((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    })
}
