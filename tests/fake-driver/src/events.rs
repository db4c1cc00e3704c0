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

pub(crate) const DISABLE_TIMING: u32 = 2;
pub(crate) const INTERPROCESS: u32 = 4;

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
        let serial = driver.serial();
        driver.events.insert(handle, Event { context, serial, timed, page, ..Event::default() });
        put(out, handle)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuEventDestroy_v2(event: usize) -> Code {
    call("cuEventDestroy", |driver| driver.events.remove(&event).map(drop).ok_or(INVALID_HANDLE))
}

impl Driver {
    /// Points a live event at the queue's next operation, and gives the work for that operation.
    pub(crate) fn record_next(&mut self, handle: usize, queue: usize) -> Work {
        let point = Some((queue, self.queues[queue].queued + 1));
        let event = self.events.get_mut(&handle).expect("the caller has checked the event");
        (event.record, event.time, event.captured) = (point, None, None);
        match &event.page {
            Some(Page { counters, .. }) => {
                let (counters, count) = (*counters, counters.recorded.fetch_add(1, SeqCst) + 1);
                Work::run(move |_| _ = counters.reached.fetch_max(count, SeqCst))
            }
            None if event.timed => Work::run(move |driver| {
                if let Some(event) = driver.events.get_mut(&handle).filter(|it| it.record == point)
                {
                    event.time = Some(Instant::now());
                }
            }),
            None => Work::Nothing,
        }
    }
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuEventRecord(event: usize, stream: usize) -> Code {
    // Both drivers check that the two are of one device, so that is refused and not punished.
    let mut is_foreign = false;
    let code = call("cuEventRecord", |driver| {
        let queue = driver.queue(stream)?;
        let Queue { context, queued, .. } = driver.queues[queue];
        is_foreign = driver.events.get(&event).ok_or(INVALID_HANDLE)?.context != context;
        if is_foreign {
            return Ok(());
        }
        let key = driver.capture_of(queue);
        if let Some(capture) = driver.capture_for_work(queue)? {
            capture.listed.push((queue, event));
            let captured = key.map(|key| (key, capture.tails[&queue].clone()));
            driver.events.entry(event).and_modify(|event| {
                (event.record, event.time, event.captured) =
                    (Some((queue, queued + 1)), None, captured);
            });
        } else {
            let work = driver.record_next(event, queue);
            driver.push(queue, &[], work);
        }
        Ok(())
    });
    if is_foreign { INVALID_HANDLE } else { code }
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) -> Code {
    call("cuStreamWaitEvent", |driver| {
        let (queue, point) = (driver.queue(stream)?, record(driver, event)?);
        if let Some((key, nodes)) = driver.events[&event].captured.clone() {
            return driver.join(queue, key, &nodes);
        }
        if let Some(capture) = driver.capture_for_work(queue)? {
            return capture.ruin(ISOLATION);
        }
        match driver.events[&event].page.as_ref().map(|page| page.counters) {
            Some(shared) => driver.push(
                queue,
                &[],
                Work::AtLeast(&shared.reached, shared.recorded.load(SeqCst)),
            ),
            None => driver.push(queue, point.as_slice(), Work::Nothing),
        };
        Ok(())
    })
}

/// A question about a captured record ruins its capture, and is invalid once that has ended.
fn refuse_if_captured(driver: &mut Driver, event: usize) -> Status {
    let Some((key, _)) = driver.events.get(&event).ok_or(INVALID_HANDLE)?.captured else {
        return Ok(());
    };
    driver.captures.get_mut(&key).ok_or(INVALID_VALUE)?.ruin(CAPTURED_EVENT)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuEventQuery(event: usize) -> Code {
    call("cuEventQuery", |driver| {
        let point = record(driver, event)?;
        refuse_if_captured(driver, event)?;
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
        refuse_if_captured(driver, event)?;
        wait_for(driver, point.as_slice());
        record(driver, event).map(drop)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuEventElapsedTime(out: &mut f32, start: usize, end: usize) -> Code {
    call("cuEventElapsedTime", |driver| {
        let mut time = |event| {
            record(driver, event)?.filter(|_| driver.events[&event].timed).ok_or(INVALID_HANDLE)?;
            refuse_if_captured(driver, event)?;
            driver.events[&event].time.ok_or(NOT_READY)
        };
        let (start, end) = (time(start)?, time(end)?);
        put(out, ((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    })
}
