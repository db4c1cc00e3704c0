//! What each thread's live guards have changed, outermost first.
//!
//! A guard is known by its frames and not by its depth, so guards can be dropped in any order.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;

use crate::backend::SavedDevice;
use crate::sync::thread_local;
use crate::{Device, DeviceType, Error, Result, Stream};

thread_local! {
    static FRAMES: RefCell<Frames> = const {
        RefCell::new(Frames { issued: 0, devices: Vec::new(), streams: Vec::new() })
    };
}

/// No backend call is made, and no stream dropped, while this is borrowed: both can run user code.
struct Frames {
    issued: u64,
    devices: Vec<Kept>,
    /// Borrowed from their frames, which spares a count.
    streams: Vec<(u64, ManuallyDrop<Stream>)>,
}

struct Kept {
    id: u64,
    ty: DeviceType,
    /// What to restore when it is the backend's innermost and leaves.
    restore: SavedDevice,
}

impl Frames {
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

    /// Takes out a device frame that is not the last, and says what is to be restored now.
    fn leave_early(&mut self, frame: u64) -> Option<SavedDevice> {
        let index = self.devices.iter().rposition(|kept| kept.id == frame)?;
        let Kept { ty, restore, .. } = self.devices.remove(index);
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
fn with<T>(change: impl FnOnce(&mut Frames) -> T) -> Option<T> {
    FRAMES.try_with(|frames| change(&mut frames.borrow_mut())).ok()
}

/// The stream of the innermost guard for `device`.
pub(crate) fn current_stream(device: Device) -> Option<Stream> {
    with(|frames| frames.innermost(device)).flatten()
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
        ty.enter()?;
        let found = device.note(ty.table().exchange_device(device.index()))?;
        let id = with(|frames| {
            let id = frames.issue();
            frames.devices.push(Kept { id, ty, restore: found });
            id
        });
        // Its drop restores the device if the frame could not be kept.
        let frame = Self { id: id.unwrap_or(0), device, found, _thread: PhantomData };
        if id.is_some() { Ok(frame) } else { Err(Error::ThreadExiting) }
    }
}

impl Drop for DeviceFrame {
    #[inline(always)]
    fn drop(&mut self) {
        let (id, ty) = (self.id, self.device.device_type());
        match with(|frames| frames.devices.pop_if(|last| last.id == id)) {
            Some(Some(last)) => restore(ty, last.restore),
            _ => leave_out_of_turn(id, ty, self.found),
        }
    }
}

#[cold]
fn leave_out_of_turn(id: u64, ty: DeviceType, found: SavedDevice) {
    if let Some(saved) = with(|frames| frames.leave_early(id)).unwrap_or(Some(found)) {
        restore(ty, saved);
    }
}

#[inline(always)]
fn restore(ty: DeviceType, saved: SavedDevice) {
    if !ty.is_gone() {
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
        let entered = with(|frames| {
            let (id, found, stream) =
                (frames.issue(), frames.innermost(stream.device()), stream.clone());
            // SAFETY: the copy is never dropped, and leaves the list before the frame's own is.
            frames.streams.push((id, ManuallyDrop::new(unsafe { ptr::read(&stream) })));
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
        with(|frames| {
            if frames.streams.pop_if(|(id, _)| *id == self.id).is_none() {
                frames.streams.retain(|(id, _)| *id != self.id);
            }
        });
    }
}
