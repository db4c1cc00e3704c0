//! Events.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use crate::capture::{CAPTURED_EVENT, ISOLATION};
use crate::devices::put;
use crate::engine::{
    Code, Driver, Event, INVALID_HANDLE, INVALID_VALUE, NOT_READY, Point, Queue, Status, Work,
    call, free_handle, wait_for,
};
use crate::ipc::Page;

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;

/// The event's record. After a fault, even a finished one cannot be asked for.
fn record(driver: &Driver, event: usize) -> Status<Option<Point>> {
    let event = driver.events.get(&event).ok_or(INVALID_HANDLE)?;
    driver.healthy(event.context).map(|_| event.record)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuEventCreate(out: &mut usize, flags: u32) -> Code {
    call("cuEventCreate", |driver| {
        let (context, handle) = (driver.current()?, free_handle(&driver.events));
        let timed = flags & DISABLE_TIMING == 0;
        let page = (flags & INTERPROCESS != 0).then(Page::create).transpose()?;
        driver.events.insert(handle, Event { context, timed, page, ..Event::default() });
        put(out, handle)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuEventDestroy_v2(event: usize) -> Code {
    call("cuEventDestroy", |driver| driver.events.remove(&event).map(drop).ok_or(INVALID_HANDLE))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuEventRecord(event: usize, stream: usize) -> Code {
    call("cuEventRecord", |driver| {
        let queue = driver.queue(stream)?;
        let Queue { context, queued, .. } = driver.queues[queue];
        let (point, captured) =
            ((queue, queued + 1), driver.live_capture().filter(|_| driver.is_capturing(queue)));
        driver.capture.listed.extend(captured.map(|_| (queue, event)));
        let event = driver.events.get_mut(&event).filter(|event| event.context == context);
        let event = event.ok_or(INVALID_HANDLE)?;
        (event.record, event.captured) = (Some(point), captured);
        let work = match &event.page {
            _ if captured.is_some() => return Ok(()),
            Some(Page { counters, .. }) => {
                let (counters, count) = (*counters, counters.recorded.fetch_add(1, SeqCst) + 1);
                Work::Run(Box::new(move |_| _ = counters.reached.fetch_max(count, SeqCst)))
            }
            None if event.timed => {
                Work::Run(Box::new(move |driver| _ = driver.times.insert(point, Instant::now())))
            }
            None => Work::Nothing,
        };
        driver.push(queue, None, work);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) -> Code {
    call("cuStreamWaitEvent", |driver| {
        let (queue, point) = (driver.queue(stream)?, record(driver, event)?);
        let Event { captured, ref page, .. } = driver.events[&event];
        match page.as_ref().map(|page| page.counters) {
            _ if captured.is_some() && captured != driver.live_capture() => {
                return Err(INVALID_VALUE);
            }
            _ if captured.is_some() => driver.capture.queues.push(queue),
            _ if driver.is_capturing(queue) => return driver.ruin(ISOLATION),
            Some(shared) => {
                _ = driver.push(
                    queue,
                    None,
                    Work::AtLeast(&shared.reached, shared.recorded.load(SeqCst)),
                )
            }
            None => _ = driver.push(queue, point, Work::Nothing),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuEventQuery(event: usize) -> Code {
    call("cuEventQuery", |driver| {
        let point = record(driver, event)?;
        match driver.events[&event].captured {
            None => {}
            captured if captured == driver.live_capture() => return driver.ruin(CAPTURED_EVENT),
            Some(_) => return Err(INVALID_VALUE),
        }
        driver.may_ask()?;
        let reached = match &driver.events[&event].page {
            Some(Page { counters, .. }) => {
                counters.reached.load(SeqCst) >= counters.recorded.load(SeqCst)
            }
            None => point.is_none_or(|point| driver.reached(point)),
        };
        if reached { Ok(()) } else { Err(NOT_READY) }
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuEventSynchronize(event: usize) -> Code {
    call("cuEventSynchronize", |driver| {
        let point = record(driver, event)?;
        wait_for(driver, point.as_slice());
        record(driver, event).map(drop)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuEventElapsedTime(out: &mut f32, start: usize, end: usize) -> Code {
    call("cuEventElapsedTime", |driver| {
        let time = |event| {
            let point = record(driver, event)?.filter(|_| driver.events[&event].timed);
            driver.times.get(&point.ok_or(INVALID_HANDLE)?).copied().ok_or(NOT_READY)
        };
        let (start, end) = (time(start)?, time(end)?);
        put(out, ((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    })
}
