//! Graph capture, and the calls that ruin one. There is one capture at a time, in global mode, and
//! its graph is empty.

use std::cell::Cell;

use crate::devices::put;
use crate::engine::{Code, Driver, Status, call};

pub(crate) const UNSUPPORTED: Code = 900;
const INVALIDATED: Code = 901;
pub(crate) const ISOLATION: Code = 905;
const IMPLICIT: Code = 906;
pub(crate) const CAPTURED_EVENT: Code = 907;
const RELAXED: u32 = 2;

thread_local!(static MODE: Cell<u32> = const { Cell::new(0) });

#[derive(Default)]
pub(crate) struct Capture {
    pub(crate) queues: Vec<usize>,
    /// Each record in it, as a queue and an event.
    pub(crate) listed: Vec<(usize, usize)>,
    ruined: bool,
    number: u64,
}

impl Driver {
    pub(crate) fn is_capturing(&self, queue: usize) -> bool {
        self.capture.queues.contains(&queue)
    }

    /// The number of the capture that is under way.
    pub(crate) fn live_capture(&self) -> Option<u64> {
        (!self.capture.queues.is_empty()).then_some(self.capture.number)
    }

    pub(crate) fn ruin(&mut self, code: Code) -> Status {
        self.capture.ruined = true;
        Err(code)
    }

    /// AMD's runtime takes a destroyed event off its last stream's list only, and the capture's end
    /// writes to every event on every list. Here that fails, in place of writing to freed memory.
    pub(crate) fn unlist_from_last_stream(&mut self, event: usize) {
        let last = self.events.get(&event).and_then(|event| event.record).map(|(queue, _)| queue);
        self.capture.listed.retain(|&(queue, listed)| (Some(queue), listed) != (last, event));
        self.capture.ruined |= self.capture.listed.iter().any(|&(_, listed)| listed == event);
    }

    /// A question is forbidden during any capture, unless the thread is in relaxed mode.
    pub(crate) fn may_ask(&mut self) -> Status {
        if self.capture.queues.is_empty() || MODE.get() == RELAXED {
            Ok(())
        } else {
            self.ruin(UNSUPPORTED)
        }
    }
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuThreadExchangeStreamCaptureMode(mode: &mut u32) -> Code {
    call("cuThreadExchangeStreamCaptureMode", |_| put(mode, MODE.replace(*mode)))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamIsCapturing(stream: usize, out: &mut u32) -> Code {
    call("cuStreamIsCapturing", |driver| {
        let queue = driver.queue(stream)?;
        let blocking = |&captured: &usize| driver.queues[captured].blocking;
        if driver.queues[queue].legacy && driver.capture.queues.iter().any(blocking) {
            return Err(IMPLICIT);
        }
        put(out, driver.is_capturing(queue).into())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamBeginCapture_v2(stream: usize, _mode: u32) -> Code {
    call("cuStreamBeginCapture", |driver| {
        driver.capture = Capture {
            queues: vec![driver.queue(stream)?],
            listed: Vec::new(),
            ruined: false,
            number: driver.calls["cuStreamBeginCapture"],
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamEndCapture(_stream: usize, graph: &mut usize) -> Code {
    call("cuStreamEndCapture", |driver| {
        if std::mem::take(&mut driver.capture).ruined { Err(INVALIDATED) } else { put(graph, 1) }
    })
}
