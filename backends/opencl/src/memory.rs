//! Buffers, and the commands that copy and fill them.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cl3::command_queue as queue;
use cl3::device::{CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_MAX_MEM_ALLOC_SIZE, get_device_info};
use cl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY,
    CL_OUT_OF_RESOURCES,
};
use cl3::event::{CL_EVENT_COMMAND_EXECUTION_STATUS, get_event_info, wait_for_events};
use cl3::memory::{
    CL_MEM_READ_WRITE, CL_MEM_SIZE, create_buffer, get_mem_object_info, release_mem_object,
};
use cl3::types::{CL_NON_BLOCKING, cl_command_queue, cl_context, cl_device_info, cl_int, cl_mem};
use device_sync_core::backend::Address;
use device_sync_core::sync::Mutex;
use device_sync_core::{Error, Result};

use crate::OpenClQueue;
use crate::driver::{PlatformDevice, check};
use crate::event::Handle;
use crate::release::Releases;

/// The codes by which runtimes say that there is no room.
const NO_ROOM: [cl_int; 4] = [
    CL_MEM_OBJECT_ALLOCATION_FAILURE,
    CL_OUT_OF_RESOURCES,
    CL_OUT_OF_HOST_MEMORY,
    CL_INVALID_BUFFER_SIZE,
];

/// What this backend has allocated on one device.
#[derive(Debug, Default)]
pub(crate) struct DeviceMemory {
    /// Some runtimes hand out more than the device has, until the system ends the process.
    /// Relaxed: it is only a count.
    bytes: AtomicUsize,
    /// How many of those have been freed, and wait for their release. It is relaxed too.
    leaving: AtomicUsize,
    /// The queue that zeroes new buffers, once there is one. Like the context, it is never released.
    zeroing_queue: Mutex<Option<usize>>,
}

impl DeviceMemory {
    /// Counts `bytes` more, unless that would pass `total`.
    fn claim(&self, bytes: usize, total: usize) -> bool {
        let add = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= total);
        self.bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
    }

    /// Whether releases are waiting, after which `bytes` more would be within `total`.
    fn releases_could_make_room(&self, bytes: usize, total: usize) -> bool {
        let leaving = self.leaving.load(Ordering::Relaxed);
        let staying = self.bytes.load(Ordering::Relaxed).saturating_sub(leaving);
        leaving > 0 && bytes <= total.saturating_sub(staying)
    }

    fn give_back(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Ordering::Relaxed);
    }
}

/// As `check`, with `None` for a lack of room.
fn if_room<T>(call: &str, outcome: Result<T, cl_int>) -> Result<Option<T>> {
    match outcome {
        Err(code) if NO_ROOM.contains(&code) => Ok(None),
        outcome => check(call, outcome).map(Some),
    }
}

fn buffer(allocation: usize) -> cl_mem {
    ptr::with_exposed_provenance_mut(allocation)
}

impl PlatformDevice {
    fn size(&self, what: cl_device_info) -> Result<usize> {
        let bytes = check("clGetDeviceInfo", get_device_info(self.id, what))?.to_ulong();
        Ok(bytes.try_into().unwrap_or(usize::MAX))
    }

    pub(crate) fn total_memory(&self) -> Result<usize> {
        self.size(CL_DEVICE_GLOBAL_MEM_SIZE)
    }

    /// A new buffer of zeroes, or `None` if there is no room. The device is in `context`.
    ///
    /// If the room is taken by freed buffers, this waits for the host work that puts their release off.
    pub(crate) fn allocate(
        &self,
        context: cl_context,
        releases: &Arc<Releases>,
        bytes: usize,
    ) -> Result<Option<usize>> {
        let (bytes, total) = (bytes.max(1), self.total_memory()?);
        if bytes > self.size(CL_DEVICE_MAX_MEM_ALLOC_SIZE)? {
            return Ok(None);
        }
        let attempt = || {
            if !self.memory.claim(bytes, total) {
                return Ok(None);
            }
            let made = self.create_buffer(context, releases, bytes);
            if !matches!(made, Ok(Some(_))) {
                self.memory.give_back(bytes);
            }
            Ok(made?.map(|buffer| buffer.expose_provenance()))
        };
        // This is asked first, because a worker may make the releases just after the attempt.
        let may_get_room = self.memory.releases_could_make_room(bytes, total);
        match attempt() {
            Ok(None) if may_get_room => {
                releases.finish();
                attempt()
            }
            outcome => outcome,
        }
    }

    fn create_buffer(
        &self,
        context: cl_context,
        releases: &Arc<Releases>,
        bytes: usize,
    ) -> Result<Option<cl_mem>> {
        // SAFETY: the context is live, and no host memory is given.
        let made = unsafe { create_buffer(context, CL_MEM_READ_WRITE, bytes, ptr::null_mut()) };
        let Some(made) = if_room("clCreateBuffer", made)? else { return Ok(None) };
        let zeroed = self.zero(context, made, bytes);
        if !matches!(zeroed, Ok(Some(()))) {
            let allocation = made.expose_provenance();
            releases.when_allowed(move || {
                // SAFETY: the reference is ours, and not used again.
                let _ = unsafe { release_mem_object(buffer(allocation)) };
            });
        }
        Ok(zeroed?.map(|()| made))
    }

    fn zeroing_queue(&self, context: cl_context) -> Result<Option<cl_command_queue>> {
        let mut kept = self.memory.zeroing_queue.lock();
        if kept.is_none() {
            // SAFETY: the device is in the context.
            let made = unsafe { queue::create_command_queue(context, self.id, 0) };
            *kept = if_room("clCreateCommandQueue", made)?.map(|raw| raw.expose_provenance());
        }
        Ok(kept.map(ptr::with_exposed_provenance_mut))
    }

    /// A runtime may allocate only at a buffer's first use, and leaves its bytes undefined. A fill
    /// settles both. It has a queue of its own, so that it waits for no stream.
    fn zero(&self, context: cl_context, buffer: cl_mem, bytes: usize) -> Result<Option<()>> {
        let Some(own) = self.zeroing_queue(context)? else { return Ok(None) };
        let (zeroes, width) = ([0_u8; 4], if bytes.is_multiple_of(4) { 4 } else { 1 });
        // SAFETY: the queue and the buffer are live, and the pattern is at least `width` long.
        let fill = unsafe {
            queue::enqueue_fill_buffer(
                own,
                buffer,
                zeroes.as_ptr().cast(),
                width,
                0,
                bytes,
                0,
                ptr::null(),
            )
        };
        let ended = fill.map(|event| Handle(event, context)).and_then(|fill| {
            // A wait says only that the command has failed, and its status says why.
            wait_for_events(&[fill.0]).map_err(|code| {
                let status = get_event_info(fill.0, CL_EVENT_COMMAND_EXECUTION_STATUS);
                status.map(|it| it.to_int()).ok().filter(|&status| status < 0).unwrap_or(code)
            })
        });
        if_room("clEnqueueFillBuffer", ended)
    }

    /// # Safety
    ///
    /// `allocation` came from this device's `allocate`, and is not used again.
    pub(crate) unsafe fn free(&self, releases: &Releases, allocation: usize) -> Result<()> {
        let bytes = get_mem_object_info(buffer(allocation), CL_MEM_SIZE);
        let bytes = check("clGetMemObjectInfo", bytes)?.to_size();
        let memory = Arc::clone(&self.memory);
        memory.leaving.fetch_add(bytes, Ordering::Relaxed);
        releases.after_host_work(move || {
            // SAFETY: the caller's promise.
            if unsafe { release_mem_object(buffer(allocation)) }.is_ok() {
                memory.give_back(bytes);
            }
            memory.leaving.fetch_sub(bytes, Ordering::Relaxed);
        });
        Ok(())
    }
}

fn not_on_device() -> Error {
    Error::InvalidHandle { problem: "the memory is not on the device".into() }
}

/// # Safety
///
/// As for [`queue_copy`](device_sync_core::DeviceGuardImpl::queue_copy).
pub(crate) unsafe fn copy(
    stream: &OpenClQueue,
    from: Address,
    to: Address,
    bytes: usize,
) -> Result<()> {
    match (from, to) {
        (Address::Host(from), Address::Device { allocation, offset }) => {
            let (from, to) = (ptr::with_exposed_provenance(from), buffer(allocation));
            // SAFETY: the caller keeps both ends valid until the command has ended.
            stream.transfer("clEnqueueWriteBuffer", |raw, count, list| unsafe {
                queue::enqueue_write_buffer(
                    raw,
                    to,
                    CL_NON_BLOCKING,
                    offset,
                    bytes,
                    from,
                    count,
                    list,
                )
            })
        }
        (Address::Device { allocation, offset }, Address::Host(to)) => {
            let (from, to) = (buffer(allocation), ptr::with_exposed_provenance_mut(to));
            // SAFETY: as above.
            stream.transfer("clEnqueueReadBuffer", |raw, count, list| unsafe {
                queue::enqueue_read_buffer(
                    raw,
                    from,
                    CL_NON_BLOCKING,
                    offset,
                    bytes,
                    to,
                    count,
                    list,
                )
            })
        }
        (
            Address::Device { allocation: from, offset: start },
            Address::Device { allocation: to, offset },
        ) => {
            let (from, to) = (buffer(from), buffer(to));
            // SAFETY: as above. OpenCL takes two parts of one buffer if they do not overlap.
            stream.transfer("clEnqueueCopyBuffer", |raw, count, list| unsafe {
                queue::enqueue_copy_buffer(raw, from, to, start, offset, bytes, count, list)
            })
        }
        (Address::Host(_), Address::Host(_)) => Err(not_on_device()),
    }
}

/// # Safety
///
/// As for [`queue_fill`](device_sync_core::DeviceGuardImpl::queue_fill).
pub(crate) unsafe fn fill(
    stream: &OpenClQueue,
    to: Address,
    bytes: usize,
    pattern: [u8; 4],
) -> Result<()> {
    let Address::Device { allocation, offset } = to else { return Err(not_on_device()) };
    // What is not made of whole words has a pattern of four equal bytes.
    let width = if (offset | bytes).is_multiple_of(4) { 4 } else { 1 };
    let (to, first) = (buffer(allocation), pattern.as_ptr().cast());
    // SAFETY: the caller keeps the buffer valid, and the call makes its own copy of the pattern.
    stream.transfer("clEnqueueFillBuffer", |raw, count, list| unsafe {
        queue::enqueue_fill_buffer(raw, to, first, width, offset, bytes, count, list)
    })
}

#[cfg(test)]
mod tests {
    use super::DeviceMemory;

    #[test]
    fn no_more_is_claimed_than_the_device_has() {
        let memory = DeviceMemory::default();
        assert_eq!(
            [60, 41, usize::MAX, 40].map(|it| memory.claim(it, 100)),
            [true, false, false, true]
        );
        memory.give_back(60);
        assert_eq!([61, 60].map(|it| memory.claim(it, 100)), [false, true]);
    }
}
