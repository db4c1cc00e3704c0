//! What each thread's live guards have changed, outermost first.
//!
//! A guard is known by its frames and not by its depth, so guards can be dropped in any order.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;

use crate::device::{Device, DeviceType, Error, Result};
use crate::stream::Stream;
use crate::threading::sync::thread_local;
use crate::values::SavedDevice;

thread_local! {
    static STACK: RefCell<GuardStack> = const {
        RefCell::new(GuardStack { issued: 0, devices: Vec::new(), streams: Vec::new() })
    };
}

/// No backend call is made, and no stream dropped, while this is borrowed: both can run user code.
struct GuardStack {
    issued: u64,
    devices: Vec<DeviceEntry>,
    /// Each is an uncounted copy of its frame's handle. A second count would put `StreamGuard`
    /// under four times the speed of c10's.
    streams: Vec<(u64, ManuallyDrop<Stream>)>,
}

struct DeviceEntry {
    id: u64,
    ty: DeviceType,
    /// What to restore if this frame is dropped while it is its backend's innermost.
    restore: SavedDevice,
}

impl GuardStack {
    #[inline]
    fn issue(&mut self) -> u64 {
        self.issued += 1;
        self.issued
    }

    #[inline]
    fn innermost(&self, device: Device) -> Option<Stream> {
        self.streams
            .iter()
            .map(|(_, stream)| &**stream)
            .rfind(|stream| stream.device() == device)
            .cloned()
    }

    /// Removes a device frame that is not the last. Returns what must be restored now, if anything.
    fn leave_early(&mut self, frame: u64) -> Option<SavedDevice> {
        let index = self.devices.iter().rposition(|entry| entry.id == frame)?;
        let DeviceEntry { ty, restore, .. } = self.devices.remove(index);
        // A live inner guard stays in force, and takes over what is to be restored.
        match self.devices[index..].iter_mut().find(|inner| inner.ty == ty) {
            Some(inner) => inner.restore = restore,
            None => return Some(restore),
        }
        None
    }
}

/// `None` once the thread's storage has been destroyed.
#[inline(always)]
fn with<T>(change: impl FnOnce(&mut GuardStack) -> T) -> Option<T> {
    STACK.try_with(|stack| change(&mut stack.borrow_mut())).ok()
}

impl Device {
    /// The stream of this thread's innermost guard for the device, or else the default stream.
    #[doc(alias = "getStream", alias = "get_current_stream")]
    pub fn current_stream(self) -> Result<Stream> {
        self.device_type().check_usable()?;
        let innermost = with(|stack| stack.innermost(self)).flatten();
        innermost.map_or_else(|| self.default_stream(), Ok)
    }
}

/// Keeps a device current.
pub(super) struct DeviceFrame {
    id: u64,
    pub(super) device: Device,
    /// The state of its backend from before the guard.
    pub(super) found: SavedDevice,
    _thread: PhantomData<*const ()>,
}

impl DeviceFrame {
    #[inline(always)]
    pub(super) fn enter(device: Device) -> Result<Self> {
        let ty = device.device_type();
        ty.check_usable()?;
        let found = device.record_fault(ty.table().exchange_device(device.index()))?;
        let id = with(|stack| {
            let id = stack.issue();
            stack.devices.push(DeviceEntry { id, ty, restore: found });
            id
        });
        // If the stack is gone, dropping this frame restores the device.
        let frame = Self { id: id.unwrap_or(0), device, found, _thread: PhantomData };
        if id.is_some() { Ok(frame) } else { Err(Error::ThreadExiting) }
    }
}

impl Drop for DeviceFrame {
    #[inline(always)]
    fn drop(&mut self) {
        let (id, ty) = (self.id, self.device.device_type());
        match with(|stack| stack.devices.pop_if(|last| last.id == id)) {
            Some(Some(last)) => restore(ty, last.restore),
            _ => leave_out_of_order(id, ty, self.found),
        }
    }
}

#[cold]
fn leave_out_of_order(id: u64, ty: DeviceType, found: SavedDevice) {
    if let Some(saved) = with(|stack| stack.leave_early(id)).unwrap_or(Some(found)) {
        restore(ty, saved);
    }
}

#[inline(always)]
fn restore(ty: DeviceType, saved: SavedDevice) {
    if !ty.is_forked_or_exiting() {
        // SAFETY: `saved` came from this backend, and frames cannot leave their thread.
        let _ = unsafe { ty.table().restore_device(saved) };
    }
}

/// Keeps a stream alive, and current for its device.
pub(super) struct StreamFrame {
    id: u64,
    stream: Stream,
    _thread: PhantomData<*const ()>,
}

impl StreamFrame {
    /// Also gives the stream that was current on the device, unless that is the default stream.
    #[inline(always)]
    pub(super) fn enter(stream: &Stream) -> Result<(Self, Option<Stream>)> {
        let entered = with(|stack| {
            let (id, found, stream) =
                (stack.issue(), stack.innermost(stream.device()), stream.clone());
            // SAFETY: the copy is never dropped, and leaves the list before the frame's own is.
            stack.streams.push((id, ManuallyDrop::new(unsafe { ptr::read(&stream) })));
            (Self { id, stream, _thread: PhantomData }, found)
        });
        // Not `ok_or`, which would build and drop the error each time.
        let Some(entered) = entered else { return Err(Error::ThreadExiting) };
        Ok(entered)
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }
}

impl Drop for StreamFrame {
    #[inline(always)]
    fn drop(&mut self) {
        with(|stack| {
            if stack.streams.pop_if(|(id, _)| *id == self.id).is_none() {
                stack.streams.retain(|(id, _)| *id != self.id);
            }
        });
    }
}
