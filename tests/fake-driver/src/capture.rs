//! Graph capture, and the calls that ruin one.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ptr;
use std::thread::{self, ThreadId};

use crate::devices::put;
use crate::engine::{Code, Driver, ILLEGAL_STATE, INVALID_VALUE, Queue, Status, call, lock};
use crate::graphs::{Action, Graph};

pub(crate) const UNSUPPORTED: Code = 900;
pub(crate) const INVALIDATED: Code = 901;
const MERGE: Code = 902;
const UNMATCHED: Code = 903;
pub(crate) const UNJOINED: Code = 904;
pub(crate) const ISOLATION: Code = 905;
const IMPLICIT: Code = 906;
pub(crate) const CAPTURED_EVENT: Code = 907;
const WRONG_THREAD: Code = 908;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

thread_local!(static MODE: Cell<u32> = const { Cell::new(GLOBAL) });

pub(crate) struct Capture {
    origin: usize,
    thread: ThreadId,
    mode: u32,
    pub(crate) graph: Graph,
    /// For each queue that has joined, the nodes that its next node follows.
    pub(crate) tails: BTreeMap<usize, Vec<usize>>,
    /// Each record in it, as a queue and an event.
    pub(crate) listed: Vec<(usize, usize)>,
    /// The pairs of a source and a waiter, which AMD's runtime lists as branches.
    branches: BTreeSet<(usize, usize)>,
    ruined: bool,
}

impl Capture {
    /// Adds a node at the end of a queue that has joined.
    pub(crate) fn append(&mut self, queue: usize, action: Action) {
        let node = self.graph.add(self.tails[&queue].clone(), action);
        self.tails.insert(queue, vec![node]);
    }

    pub(crate) fn ruin(&mut self, code: Code) -> Status {
        self.ruined = true;
        Err(code)
    }

    fn status(&self) -> u32 {
        1 + u32::from(self.ruined)
    }
}

impl Driver {
    /// The key of the capture that the queue has joined.
    pub(crate) fn capture_of(&self, queue: usize) -> Option<usize> {
        self.captures.iter().find(|(_, it)| it.tails.contains_key(&queue)).map(|(&key, _)| key)
    }

    pub(crate) fn has_global_capture(&self) -> bool {
        self.captures.values().any(|capture| capture.mode == GLOBAL)
    }

    /// Ruins the captures that pass the filter, and fails with `code` if there are any.
    pub(crate) fn ruin(
        &mut self,
        code: Code,
        filter: impl Fn(&Capture, &[Queue]) -> bool,
    ) -> Status {
        let mut status = Ok(());
        for capture in self.captures.values_mut().filter(|it| filter(it, &self.queues)) {
            status = capture.ruin(code);
        }
        status
    }

    /// Fails a call that cannot be captured, if the queue is being captured.
    pub(crate) fn refuse_if_captured(&mut self, queue: usize) -> Status {
        self.ruin(UNSUPPORTED, |capture, _| capture.tails.contains_key(&queue))
    }

    /// The capture that new work on the queue goes into. A ruined capture takes none.
    pub(crate) fn capture_for_work(&mut self, queue: usize) -> Status<Option<&mut Capture>> {
        self.ruin(IMPLICIT, |capture, queues| is_coupled(capture, queues, queue))?;
        match self.captures.values_mut().find(|it| it.tails.contains_key(&queue)) {
            Some(capture) if capture.ruined => Err(INVALIDATED),
            found => Ok(found),
        }
    }

    /// Makes the queue wait for these nodes of a capture, which it thereby joins.
    pub(crate) fn join(&mut self, queue: usize, key: usize, nodes: &[usize]) -> Status {
        if let Some(own) = self.capture_of(queue).filter(|&own| own != key) {
            self.captures.entry(own).and_modify(|own| own.ruined = true);
            return self.captures.get_mut(&key).ok_or(INVALID_VALUE)?.ruin(MERGE);
        }
        let capture = self.captures.get_mut(&key).ok_or(INVALID_VALUE)?;
        if self.queues[queue].legacy {
            return capture.ruin(IMPLICIT);
        }
        let tail = capture.tails.entry(queue).or_default();
        tail.extend(nodes);
        tail.sort_unstable();
        tail.dedup();
        Ok(())
    }

    /// AMD's runtime takes a destroyed event off its last stream's list only, and the capture's end
    /// writes to every event on every list. Here that fails, in place of writing to freed memory.
    pub(crate) fn unlist_from_last_stream(&mut self, event: usize) {
        let last = self.events.get(&event).and_then(|event| event.record).map(|(queue, _)| queue);
        for capture in self.captures.values_mut() {
            capture.listed.retain(|&(queue, listed)| (Some(queue), listed) != (last, event));
            capture.ruined |= capture.listed.iter().any(|&(_, listed)| listed == event);
        }
    }

    /// AMD's runtime lists each waiter but the origin as a branch of the event's stream, and the
    /// capture's end recurses over the branches. A ring overflows its stack.
    pub(crate) fn list_branch(&mut self, stream: usize, event: usize) -> Option<()> {
        let (waiter, event) = (*self.streams.get(&stream)?, self.events.get(&event)?);
        let (source, key) = (event.record?.0, event.captured.as_ref()?.0);
        let capture = self.captures.get_mut(&key).filter(|capture| capture.origin != waiter)?;
        let (mut reached, mut next) = (BTreeSet::new(), vec![waiter]);
        while let Some(queue) = next.pop() {
            if reached.insert(queue) {
                next.extend(capture.branches.iter().filter(|it| it.0 == queue).map(|it| it.1));
            }
        }
        capture.branches.insert((source, waiter));
        if reached.contains(&source) {
            self.punish("captured streams wait for each other in a ring");
        }
        Some(())
    }

    /// Checks a call that the driver counts as unsafe beside a capture, such as a question. Unless
    /// the thread is in relaxed mode, its own strict captures forbid the call, and in global mode so
    /// do other threads' global ones.
    pub(crate) fn may_ask(&mut self) -> Status {
        let mode = MODE.get();
        self.ruin(UNSUPPORTED, |capture, _| {
            let is_own = capture.mode != RELAXED && capture.thread == thread::current().id();
            mode != RELAXED && (is_own || (mode, capture.mode) == (GLOBAL, GLOBAL))
        })
    }

    /// The capture that a question about the stream concerns. Asking ruins nothing.
    fn capture_asked_about(&mut self, stream: usize) -> Status<Option<(usize, usize)>> {
        let queue = self.queue(stream)?;
        if self.captures.values().any(|capture| is_coupled(capture, &self.queues, queue)) {
            return Err(IMPLICIT);
        }
        Ok(self.capture_of(queue).map(|key| (key, queue)))
    }
}

/// Whether `queue` is a legacy stream, whose work would wait for a blocking stream in the capture.
fn is_coupled(capture: &Capture, queues: &[Queue], queue: usize) -> bool {
    let Queue { legacy, context, .. } = queues[queue];
    legacy && capture.tails.keys().any(|&it| queues[it].blocking && queues[it].context == context)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuThreadExchangeStreamCaptureMode(mode: &mut u32) -> Code {
    call("cuThreadExchangeStreamCaptureMode", |_| put(mode, MODE.replace(*mode)))
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamIsCapturing(stream: usize, out: &mut u32) -> Code {
    call("cuStreamIsCapturing", |driver| {
        let found = driver.capture_asked_about(stream)?;
        put(out, found.map_or(0, |(key, _)| driver.captures[&key].status()))
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamGetCaptureInfo_v2(
    stream: usize,
    status: &mut u32,
    id: Option<&mut u64>,
    graph: Option<&mut usize>,
    nodes: Option<&mut *const usize>,
    count: Option<&mut usize>,
) -> Code {
    call("cuStreamGetCaptureInfo", |driver| {
        let Some((key, queue)) = driver.capture_asked_about(stream)? else { return put(status, 0) };
        let capture = &driver.captures[&key];
        if !capture.ruined {
            *id.unwrap_or(&mut 0) = key as u64;
            *graph.unwrap_or(&mut 0) = key;
            *nodes.unwrap_or(&mut ptr::null()) = capture.tails[&queue].as_ptr();
            *count.unwrap_or(&mut 0) = capture.tails[&queue].len();
        }
        put(status, capture.status())
    })
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuStreamUpdateCaptureDependencies(
    stream: usize,
    nodes: *const usize,
    count: usize,
    replace: u32,
) -> Code {
    call("cuStreamUpdateCaptureDependencies", |driver| {
        let queue = driver.queue(stream)?;
        let capture = driver.capture_for_work(queue)?.ok_or(ILLEGAL_STATE)?;
        // SAFETY: the caller passes that many nodes.
        let nodes = unsafe { capture.graph.own_nodes(nodes, count) }?;
        let tail = capture.tails.entry(queue).or_default();
        tail.retain(|node| replace == 0 && !nodes.contains(node));
        tail.extend(nodes);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamBeginCapture_v2(stream: usize, mode: u32) -> Code {
    call("cuStreamBeginCapture", |driver| {
        let origin = driver.queue(stream)?;
        if driver.queues[origin].legacy {
            return Err(UNSUPPORTED);
        }
        if driver.capture_of(origin).is_some() {
            return Err(ILLEGAL_STATE);
        }
        let key = driver.serial();
        let capture = Capture {
            origin,
            thread: thread::current().id(),
            mode,
            graph: Graph::new(key),
            tails: BTreeMap::from([(origin, Vec::new())]),
            listed: Vec::new(),
            branches: BTreeSet::new(),
            ruined: false,
        };
        driver.captures.insert(key, capture);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuStreamEndCapture(stream: usize, graph: &mut usize) -> Code {
    *graph = 0;
    let code = call("cuStreamEndCapture", |driver| {
        let queue = driver.queue(stream)?;
        let key = driver.capture_of(queue).ok_or(ILLEGAL_STATE)?;
        driver.ruin(UNMATCHED, |it, _| it.tails.contains_key(&queue) && it.origin != queue)?;
        let capture = driver.captures.remove(&key).ok_or(ILLEGAL_STATE)?;
        if capture.mode != RELAXED && capture.thread != thread::current().id() {
            return Err(WRONG_THREAD);
        }
        if capture.ruined {
            return Err(INVALIDATED);
        }
        if !capture.graph.ends_in(&capture.tails[&queue]) {
            return Err(UNJOINED);
        }
        driver.graphs.captured.insert(key, capture.graph);
        put(graph, key)
    });
    // A fault, or a failure that a test has asked for, ends the capture as well.
    if code != 0 {
        let mut driver = lock();
        let queue = driver.streams.get(&stream).copied();
        driver.captures.retain(|_, capture| Some(capture.origin) != queue);
    }
    code
}
