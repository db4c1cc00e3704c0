//! Streams and their captures, as AMD's runtime has them (`hip_stream.cpp`, `hip_graph.cpp`).

use std::cell::RefCell;

use super::pause_while;
use super::release::{abort, is_amd, is_amd_before, is_amd_from};
use crate::capture::{
    INVALIDATED, UNJOINED, UNSUPPORTED, cuStreamBeginCapture_v2, cuStreamEndCapture,
    cuStreamIsCapturing,
};
use crate::devices::cuCtxSynchronize;
use crate::engine::{Code, Driver, ILLEGAL_STATE, call, lock, wait_for};
use crate::streams::cuStreamDestroy_v2;

const ACTIVE: u32 = 1;
const RUINED: u32 = 2;

/// A stream that is left in a capture whose end has failed, until its origin ends another one well.
pub(crate) struct LeftInCapture {
    origin: usize,
    status: u32,
}

/// The queues of a thread's own streams, which are destroyed as it exits.
struct OwnStreams(RefCell<Vec<usize>>);

impl Drop for OwnStreams {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|queue| lock().queues[queue].destroyed = true);
    }
}

pub(super) fn note_own_stream(queue: usize) {
    thread_local!(static OWN: OwnStreams = const { OwnStreams(RefCell::new(Vec::new())) });
    let _ = OWN.try_with(|own| {
        if !own.0.borrow().contains(&queue) {
            own.0.borrow_mut().push(queue);
        }
    });
}

impl Driver {
    fn left_in_capture(&mut self, stream: usize) -> Option<&mut LeftInCapture> {
        let queue = *self.streams.get(&stream).filter(|&&it| self.capture_of(it).is_none())?;
        self.left_in_capture.get_mut(&queue)
    }
}

/// It waits for a marker on the stream. That may share a hardware queue with any other stream of the
/// device, so here it also waits for all of their gates.
pub(super) fn destroy(stream: usize) -> Code {
    let own = lock().streams.get(&stream).copied();
    if let Some(own) = own.filter(|_| is_amd()) {
        let mut driver = lock();
        let (work, context) = (driver.tails(|queue, _| queue == own), driver.queues[own].context);
        wait_for(&mut driver, &work);
        drop(driver);
        pause_while(|| lock().has_shut_gate(context));
    }
    cuStreamDestroy_v2(stream)
}

/// A query of the stream, or a wait for it.
pub(super) fn ask(stream: usize, twin: extern "C" fn(usize) -> Code) -> Code {
    let mut driver = lock();
    if let Some(left) = driver.left_in_capture(stream) {
        left.status = RUINED;
        return UNSUPPORTED;
    }
    // The thread's mode makes no difference, and the capture is not ruined.
    if is_amd_before(6, 1) && stream != 0 && driver.has_global_capture() {
        return UNSUPPORTED;
    }
    drop(driver);
    twin(stream)
}

pub(super) fn synchronize_device() -> Code {
    if !is_amd() {
        return cuCtxSynchronize();
    }
    call("cuCtxSynchronize", |driver| {
        driver.ruin(UNSUPPORTED, |_, _| is_amd_from(6, 2))?;
        let context = driver.current()?;
        let tails = driver.tails(|_, queue| queue.context == context);
        wait_for(driver, &tails);
        Ok(())
    })
}

pub(super) fn is_capturing(stream: usize, out: &mut u32) -> Code {
    let code = cuStreamIsCapturing(stream, out);
    if let Some(left) = lock().left_in_capture(stream) {
        *out = left.status;
    }
    code
}

pub(super) fn begin_capture(stream: usize, mode: u32) -> Code {
    if lock().left_in_capture(stream).is_some_and(|left| left.status == ACTIVE) {
        return ILLEGAL_STATE;
    }
    cuStreamBeginCapture_v2(stream, mode)
}

pub(super) fn end_capture(stream: usize, graph: &mut usize) -> Code {
    let mut driver = lock();
    if driver.left_in_capture(stream).is_some() {
        abort("hipStreamEndCapture ends a capture for the second time");
    }
    let origin = driver.streams.get(&stream).copied().filter(|_| is_amd());
    let capture = origin.and_then(|origin| driver.capture_of(origin));
    let joined: Vec<_> =
        capture.iter().flat_map(|key| driver.captures[key].tails.keys().copied()).collect();
    drop(driver);
    let (code, mut driver) = (cuStreamEndCapture(stream, graph), lock());
    let Some(origin) = origin else { return code };
    match code {
        0 => {
            driver.left_in_capture.retain(|it, left| left.origin != origin && !joined.contains(it))
        }
        INVALIDATED | UNJOINED => {
            let status = if code == UNJOINED { ACTIVE } else { RUINED };
            let left = joined.into_iter().map(|queue| (queue, LeftInCapture { origin, status }));
            driver.left_in_capture.extend(left);
        }
        _ => {}
    }
    code
}
