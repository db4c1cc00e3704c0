//! Events, as AMD's runtime has them (`hip_event.cpp`, `hip_event_ipc.cpp`).
//!
//! An event points to the stream of its last record until a capture that it was recorded in ends.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use super::release::{abort, is_amd, is_amd_before, is_amd_from};
use super::{on_stream, pause_while};
use crate::capture::{CAPTURED_EVENT, ISOLATION};
use crate::engine::{Code, Driver, INVALID_HANDLE, INVALID_VALUE, NOT_READY, Status, call, lock};
use crate::events::{cuEventElapsedTime, cuEventQuery, cuEventRecord, cuStreamWaitEvent};

/// An interprocess event has this many slots, and a wait does not wrap its index.
const IPC_SLOTS: u64 = 32;

impl Driver {
    fn last_stream(&self, event: usize) -> Option<usize> {
        let event = self.events.get(&event)?;
        let is_let_go = |(key, _): &(usize, _)| !self.captures.contains_key(key);
        event.last_stream.filter(|_| !event.captured.as_ref().is_some_and(is_let_go))
    }

    /// A stream is freed only once its work has ended.
    fn is_freed(&self, queue: usize) -> bool {
        self.queues[queue].destroyed && self.queues[queue].operations.is_empty()
    }

    /// A record inside a capture leaves nothing to wait for.
    fn readiness(&self, event: usize) -> Status {
        let event = self.events.get(&event).ok_or(INVALID_HANDLE)?;
        let is_ready = match &event.page {
            Some(_) if is_amd_before(7, 0) => true,
            Some(page) => page.counters.reached.load(SeqCst) >= page.counters.recorded.load(SeqCst),
            None => event.captured.is_some() || event.record.is_none_or(|it| self.reached(it)),
        };
        if is_ready { Ok(()) } else { Err(NOT_READY) }
    }
}

/// Another thread's `hipEventSynchronize` or `hipEventElapsedTime` keeps the event locked.
fn wait_for_lock(event: usize) {
    pause_while(|| lock().events.get(&event).is_some_and(|event| event.locked));
}

pub(super) fn set_lock(event: usize, locked: bool) {
    lock().events.entry(event).and_modify(|event| event.locked = locked);
}

pub(super) fn is_interprocess(event: usize) -> bool {
    lock().events.get(&event).is_some_and(|event| event.page.is_some())
}

pub(super) fn record(event: usize, stream: usize) -> Code {
    wait_for_lock(event);
    on_stream(stream, || {
        let code = cuEventRecord(event, stream);
        if let Some(event) = lock().events.get_mut(&event).filter(|_| code == 0) {
            event.last_stream = event.record.map(|(queue, _)| queue).filter(|_| stream != 0);
        }
        code
    })
}

pub(super) fn query(event: usize) -> Code {
    wait_for_lock(event);
    if !is_amd() {
        return cuEventQuery(event);
    }
    call("cuEventQuery", |driver| {
        if let Some(queue) = driver.last_stream(event).filter(|_| is_amd_from(6, 2)) {
            if driver.is_freed(queue) {
                abort("hipEventQuery reads a stream that has been destroyed");
            }
            if driver.events[&event].captured.is_some() || is_amd_before(7, 3) {
                driver.ruin(CAPTURED_EVENT, |capture, _| capture.tails.contains_key(&queue))?;
            }
            if is_amd_from(7, 0) {
                driver.may_ask()?;
            }
        }
        driver.readiness(event)
    })
}

pub(super) fn wait(stream: usize, event: usize, flags: u32) -> Code {
    let mut driver = lock();
    let records = driver.events.get(&event).and_then(|it| it.page.as_ref()).map(|it| it.counters);
    let instead = match (records, driver.last_stream(event)) {
        _ if !is_amd() => None,
        (_, Some(queue)) if driver.is_freed(queue) && is_amd_before(6, 2) => {
            abort("hipStreamWaitEvent reads a stream that has been destroyed")
        }
        (_, Some(queue)) if driver.is_freed(queue) => Some(0),
        (_, Some(queue))
            if driver.capture_of(queue).is_some() && driver.events[&event].captured.is_none() =>
        {
            Some(ISOLATION)
        }
        (Some(_), _) if is_amd_before(7, 0) => Some(0),
        (Some(it), _) if it.recorded.load(SeqCst) > IPC_SLOTS => Some(INVALID_VALUE),
        _ => None,
    };
    driver.list_branch(stream, event);
    drop(driver);
    on_stream(stream, || instead.unwrap_or_else(|| cuStreamWaitEvent(stream, event, flags)))
}

pub(super) fn elapsed(out: &mut f32, start: usize, end: usize) -> Code {
    if !is_amd() {
        return cuEventElapsedTime(out, start, end);
    }
    if start == end {
        wait_for_lock(start);
        *out = 0.0;
        let mut has_time = true;
        let code = call("cuEventElapsedTime", |driver| {
            let event = driver.events.get(&start).ok_or(INVALID_HANDLE)?;
            has_time = event.timed && event.record.is_some();
            driver.readiness(start)
        });
        return if has_time { code } else { INVALID_HANDLE };
    }
    take_lock(start, None);
    // This leaves another thread the time to lock the two in the opposite order.
    thread::sleep(Duration::from_micros(20));
    take_lock(end, Some(start));
    let code = cuEventElapsedTime(out, start, end);
    [start, end].into_iter().for_each(|event| set_lock(event, false));
    code
}

/// Locks `event`, while this thread holds the lock of `held`.
fn take_lock(event: usize, held: Option<usize>) {
    pause_while(|| {
        let mut driver = lock();
        let Some(wanted) = driver.events.get_mut(&event) else { return false };
        let is_taken = std::mem::replace(&mut wanted.locked, true);
        if is_taken && held.is_some() && wanted.holder_wants == held {
            abort("two calls of hipEventElapsedTime wait for each other's locks");
        }
        if let Some(held) = held.and_then(|held| driver.events.get_mut(&held)) {
            held.holder_wants = is_taken.then_some(event);
        }
        is_taken
    });
}
