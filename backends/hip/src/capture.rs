//! Order between the streams of a graph capture, whoever began it.
//!
//! For each captured wait, AMD's runtime lists the waiter as a branch of the event's stream, and
//! the capture's end recurses over those lists. Streams that wait for each other in a ring, or for
//! themselves, make that overflow the stack (`Stream::EndCapture`; ROCm/rocm-systems#11517). So a
//! stream that has already joined takes over the event's nodes by hand, and makes no wait.

use std::ffi::c_ulonglong;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{ptr, slice};

use device_sync_core::Result;
use device_sync_driver_api::call;

use crate::abi::{self, CaptureStatus, Code, RawGraph, RawNode, RawStream};
use crate::driver::Runtime;

/// Where a captured stream ends.
pub(crate) struct Tail {
    capture: c_ulonglong,
    pub(crate) graph: RawGraph,
    /// The nodes that the stream's next node follows.
    pub(crate) nodes: Vec<RawNode>,
}

// SAFETY: the runtime takes its handles from any thread.
unsafe impl Send for Tail {}

/// What an event's latest record stands for, if it was captured.
#[derive(Default)]
pub(crate) struct CapturedRecord {
    tail: Mutex<Option<Tail>>,
    /// Once others have the event's handle they can record it unseen, so `tail` says nothing.
    /// Relaxed: whoever passes the handle on orders this before their record.
    is_shared: AtomicBool,
}

impl CapturedRecord {
    pub(crate) fn share(&self) {
        self.is_shared.store(true, Ordering::Relaxed);
    }

    pub(crate) fn set(&self, tail: Option<Tail>) {
        *self.lock() = tail;
    }

    /// Puts `waiter` after the record if it has already joined the record's capture, and says
    /// whether it had.
    ///
    /// # Safety
    ///
    /// `waiter` is live.
    pub(crate) unsafe fn order(&self, runtime: &Runtime, waiter: RawStream) -> Result<bool> {
        let record = self.lock();
        let Some(record) = record.as_ref().filter(|_| !self.is_shared.load(Ordering::Relaxed))
        else {
            return Ok(false);
        };
        // SAFETY: the caller's promise.
        let mut nodes = match unsafe { runtime.tail(waiter) } {
            Ok(own) if own.capture == record.capture => own.nodes,
            _ => return Ok(false),
        };
        nodes.extend(&record.nodes);
        nodes.sort_unstable_by_key(|node| node.0);
        nodes.dedup_by_key(|node| node.0);
        if !nodes.is_empty() {
            // SAFETY: the caller's promise, and the nodes are of the stream's capture.
            unsafe { runtime.set_tail(waiter, &mut nodes) }?;
        }
        Ok(true)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Tail>> {
        self.tail.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Runtime {
    /// # Safety
    ///
    /// `stream` is live, or the runtime is AMD's own.
    #[inline]
    pub(crate) unsafe fn is_capturing(&self, stream: RawStream) -> Result<bool> {
        let mut status = CaptureStatus(abi::hipStreamCaptureStatusNone);
        // SAFETY: the caller's promise, and `status` is valid to write.
        unsafe { call!(self, hipStreamIsCapturing(stream, &mut status) for CAPTURE) }?;
        Ok(status.0 != abi::hipStreamCaptureStatusNone)
    }

    /// Fails unless the stream is in a capture that is whole.
    ///
    /// # Safety
    ///
    /// `stream` is live.
    pub(crate) unsafe fn tail(&self, stream: RawStream) -> Result<Tail> {
        let (mut status, mut capture) = (CaptureStatus(abi::hipStreamCaptureStatusNone), 0);
        let (mut graph, mut nodes, mut count) = (RawGraph(ptr::null_mut()), ptr::null(), 0);
        // SAFETY: the caller's promise, and each pointer is valid to write.
        unsafe {
            call!(self, hipStreamGetCaptureInfo_v2(stream, &mut status, &mut capture, &mut graph, &mut nodes, &mut count) for graphs)
        }?;
        let code = match status.0 {
            abi::hipStreamCaptureStatusActive => abi::hipSuccess,
            abi::hipStreamCaptureStatusNone => abi::hipErrorIllegalState,
            _ => abi::hipErrorStreamCaptureInvalidated,
        };
        self.check("adding to a capture", Code(code))?;
        let nodes = match count {
            0 => Vec::new(),
            // SAFETY: the runtime keeps the array valid until the next call on the stream.
            _ => unsafe { slice::from_raw_parts(nodes, count) }.to_vec(),
        };
        Ok(Tail { capture, graph, nodes })
    }

    /// Makes the stream's next node follow these nodes alone.
    ///
    /// # Safety
    ///
    /// `stream` is live, and the nodes are of its capture.
    pub(crate) unsafe fn set_tail(&self, stream: RawStream, nodes: &mut [RawNode]) -> Result<()> {
        let (count, replace) = (nodes.len(), abi::hipStreamSetCaptureDependencies);
        // SAFETY: the caller's promise.
        unsafe {
            call!(self, hipStreamUpdateCaptureDependencies(stream, nodes.as_mut_ptr(), count, replace) for graphs)
        }
    }
}
