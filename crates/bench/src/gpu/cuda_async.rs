//! NVIDIA's cuda-async, through the library in `cuda-async/`.

use std::future::poll_fn;
use std::path::Path;
use std::ptr;
use std::sync::{Mutex, PoisonError};
use std::task::{Poll, Waker};

use libloading::Library;

use super::bare::Handle;
use super::check;
use super::raw::DeviceMemory;
use crate::Result;

/// A function for the library to call, with its argument.
#[repr(C)]
struct Callback(unsafe extern "C" fn(usize) -> bool, usize);

/// The library's functions, and the index of the device.
#[derive(Clone, Copy)]
pub(super) struct CudaAsync {
    device: usize,
    lane: unsafe extern "C" fn(usize, Handle, Callback) -> usize,
    drop: unsafe extern "C" fn(usize),
    poll: unsafe extern "C" fn(usize) -> i32,
    capture: unsafe extern "C" fn(usize, *const [u64; 2], usize, Callback) -> bool,
    replay: unsafe extern "C" fn(usize, bool) -> bool,
}

/// The task that awaits a stream.
type Task = Mutex<Option<Waker>>;

impl CudaAsync {
    pub(super) fn load(library: &Path, device: usize) -> Result<Self> {
        // SAFETY: the library is ours, is never unloaded, and declares these types.
        unsafe {
            let library =
                Library::new(library.canonicalize()?).map_err(|error| format!("{error:?}"))?;
            let library = Box::leak(Box::new(library));
            Ok(Self {
                device,
                lane: *library.get("peer_lane")?,
                drop: *library.get("peer_drop")?,
                poll: *library.get("peer_poll")?,
                capture: *library.get("peer_capture")?,
                replay: *library.get("peer_replay")?,
            })
        }
    }

    /// Its view of `stream`, which must be live whenever the view is used.
    pub(super) fn view(self, stream: Handle) -> Result<AsyncStream> {
        unsafe extern "C" fn wake(task: usize) -> bool {
            // SAFETY: it is the address from below.
            let task = unsafe { &*(task as *const Task) };
            let waker = task.lock().unwrap_or_else(PoisonError::into_inner).take();
            waker.map(Waker::wake).is_some()
        }
        // It is never freed, because a wake can come after the future has ended.
        let task: &Task = Box::leak(Box::default());
        // SAFETY: the stream is of that device, and `wake` takes that argument.
        match unsafe {
            (self.lane)(self.device, stream, Callback(wake, ptr::from_ref(task) as usize))
        } {
            0 => Err("cuda-async could not start".into()),
            lane => Ok(AsyncStream { library: self, lane, task }),
        }
    }
}

pub(super) struct AsyncStream {
    library: CudaAsync,
    lane: usize,
    task: &'static Task,
}

impl AsyncStream {
    /// Awaits the work that is on the stream, and says whether it succeeded.
    pub(super) async fn wait(&mut self) -> bool {
        poll_fn(|context| {
            *self.task.lock().unwrap_or_else(PoisonError::into_inner) =
                Some(context.waker().clone());
            // SAFETY: the lane is live, and nobody else uses it.
            match unsafe { (self.library.poll)(self.lane) } {
                0 => Poll::Pending,
                code => Poll::Ready(code > 0),
            }
        })
        .await
    }

    /// Captures what `body` queues on the stream, as a graph that holds `buffers`.
    pub(super) fn capture<'a, F: Fn() -> bool>(
        self,
        buffers: impl IntoIterator<Item = &'a DeviceMemory>,
        body: F,
    ) -> Result<Self> {
        unsafe extern "C" fn call<F: Fn() -> bool>(body: usize) -> bool {
            // SAFETY: it is the address from below, and the capture has not yet returned.
            unsafe { (*(body as *const F))() }
        }
        let buffers = Vec::from_iter(buffers.into_iter().map(|it| [it.address, it.bytes as u64]));
        let body = Callback(call::<F>, &raw const body as usize);
        // SAFETY: the lane is live, and the buffers are only touched by a replay.
        check(unsafe { (self.library.capture)(self.lane, buffers.as_ptr(), buffers.len(), body) })?;
        Ok(self)
    }

    /// Replays the graph, and waits for it if that is asked for.
    ///
    /// # Safety
    ///
    /// All the memory that it uses lasts until that work has ended.
    pub(super) unsafe fn replay(&self, wait: bool) -> bool {
        // SAFETY: the lane is live, and the caller's promise.
        unsafe { (self.library.replay)(self.lane, wait) }
    }
}

impl Drop for AsyncStream {
    fn drop(&mut self) {
        // SAFETY: the lane is dropped once.
        unsafe { (self.library.drop)(self.lane) }
    }
}
