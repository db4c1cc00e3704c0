//! cuda-async's side of the benchmark, which loads this as a library.
//!
//! The benchmark queues the kernels itself, as it does for every contender. This library awaits
//! them, and captures and replays them.

use std::error::Error;
use std::ffi::c_void;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use cuda_async::device_future::DeviceFuture;
use cuda_async::prelude::*;
use cuda_core::{RawDeviceBuffer, Stream};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// cuda-async's view of one stream, with at most one future and one graph.
pub struct Lane {
    stream: Arc<Stream>,
    waker: Waker,
    future: Option<DeviceFuture<(), Value<()>>>,
    graph: Option<CudaGraph<()>>,
}

/// A function of the benchmark, with its argument.
#[repr(C)]
pub struct Callback {
    function: extern "C" fn(usize) -> bool,
    argument: usize,
}

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        (self.function)(self.argument);
    }
}

fn reported<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    work().inspect_err(|error| eprintln!("cuda-async: {error}")).ok()
}

/// A lane whose futures call `wake`, which any thread may do at any later time. Null on an error.
///
/// # Safety
///
/// `stream` is of the primary context of `device`, and is live whenever the lane is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_lane(
    device: usize,
    stream: *mut c_void,
    wake: Callback,
) -> Option<Box<Lane>> {
    reported(|| {
        // SAFETY: the caller's promise.
        let stream = unsafe { Stream::borrow_raw(stream, &cuda_core::Context::new(device)?) };
        Ok(Box::new(Lane { stream, waker: Arc::new(wake).into(), future: None, graph: None }))
    })
}

/// Drops a lane, with its graph.
#[unsafe(no_mangle)]
pub extern "C" fn peer_drop(_lane: Box<Lane>) {}

/// Polls the future of the work on the stream, which it first makes if there is none. It gives 0
/// while that is pending, 1 once it has ended, and -1 on an error.
#[unsafe(no_mangle)]
pub extern "C" fn peer_poll(lane: &mut Lane) -> i32 {
    let new =
        || DeviceFuture::scheduled(value(()), ExecutionContext::new(Arc::clone(&lane.stream)));
    let future = Pin::new(lane.future.get_or_insert_with(new));
    let Poll::Ready(outcome) = future.poll(&mut Context::from_waker(&lane.waker)) else { return 0 };
    lane.future = None;
    reported(|| Ok(outcome?)).map_or(-1, |()| 1)
}

/// Captures what `body` queues on the stream, as a graph that holds and writes `count` buffers.
///
/// # Safety
///
/// `buffers` has the address and the bytes of each, and they outlast the graph and its replays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_capture(
    lane: &mut Lane,
    buffers: *const [u64; 2],
    count: usize,
    body: Callback,
) -> bool {
    // SAFETY: the caller's promise.
    let buffers = unsafe { std::slice::from_raw_parts(buffers, count) };
    let mut queued: Option<()> = None;
    let work = with_context(|context| {
        queued = reported(|| {
            for &[address, bytes] in buffers {
                let owner = Arc::clone(context.context());
                // SAFETY: the caller's promise.
                let buffer = unsafe {
                    RawDeviceBuffer::borrowed_from_raw_parts(address, bytes as usize, owner)
                };
                context.retain_buffer(buffer, true)?;
            }
            if (body.function)(body.argument) { Ok(()) } else { Err("the body failed".into()) }
        });
        value(())
    });
    lane.graph = reported(|| Ok(CudaGraph::capture(Arc::clone(&lane.stream), work)?));
    lane.graph.is_some() && queued.is_some()
}

/// Replays the graph, and waits for it if that is asked for.
///
/// # Safety
///
/// The caller orders a replay that is not waited for before any other use of its buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_replay(lane: &Lane, wait: bool) -> bool {
    let replay = || {
        let launch = lane.graph.as_ref().ok_or("there is no graph")?.launch();
        // SAFETY: the caller's promise.
        Ok(if wait {
            launch.sync_on(&lane.stream)
        } else {
            unsafe { launch.async_on(&lane.stream) }
        }?)
    };
    reported(replay).is_some()
}
