//! What each thread's live guards have changed, outermost first.
//!
//! A guard is known by its frames and not by its depth, so guards can be dropped in any order.

use std::cell::RefCell;
use std::marker::PhantomData;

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
    /// Each with what to restore when it is the backend's innermost and leaves.
    devices: Vec<(u64, DeviceType, SavedDevice)>,
    streams: Vec<(u64, Stream)>,
}

impl Frames {
    fn issue(&mut self) -> u64 {
        self.issued += 1;
        self.issued
    }
}

#[inline]
fn with<T>(change: impl FnOnce(&mut Frames) -> T) -> Result<T> {
    FRAMES.try_with(|frames| change(&mut frames.borrow_mut())).map_err(|_| Error::ThreadExiting)
}

/// The stream of the innermost guard for `device`.
pub(crate) fn current_stream(device: Device) -> Option<Stream> {
    let innermost = |frames: &mut Frames| {
        let mut streams = frames.streams.iter().map(|(_, stream)| stream);
        streams.rfind(|stream| stream.device() == device).cloned()
    };
    with(innermost).ok().flatten()
}

/// Keeps a device current.
pub(super) struct DeviceFrame {
    id: u64,
    device: Device,
    found: SavedDevice,
    _thread: PhantomData<*const ()>,
}

impl DeviceFrame {
    #[inline]
    pub(super) fn enter(device: Device) -> Result<Self> {
        let ty = device.device_type();
        ty.enter()?;
        let found = device.note(ty.table().exchange_device(device.index()))?;
        // Made first, so that its drop restores the device if the frame cannot be kept.
        let mut frame = Self { id: 0, device, found, _thread: PhantomData };
        frame.id = with(|frames| {
            let id = frames.issue();
            frames.devices.push((id, ty, found));
            id
        })?;
        Ok(frame)
    }

    pub(super) fn device(&self) -> Device {
        self.device
    }

    /// The device that was current before.
    pub(super) fn found(&self) -> Option<Device> {
        let index = self.found.device()?;
        self.device.device_type().started_device(index)
    }
}

impl Drop for DeviceFrame {
    #[inline]
    fn drop(&mut self) {
        let ty = self.device.device_type();
        let leave = |frames: &mut Frames| {
            let index = frames.devices.iter().rposition(|&(id, ..)| id == self.id)?;
            let (_, _, saved) = frames.devices.remove(index);
            // A live inner guard stays in force, and takes over what is to be restored.
            match frames.devices[index..].iter_mut().find(|(_, other, _)| *other == ty) {
                Some((_, _, inner)) => *inner = saved,
                None => return Some(saved),
            }
            None
        };
        if let Some(saved) = with(leave).unwrap_or(Some(self.found)).filter(|_| !ty.is_forked()) {
            // SAFETY: `saved` came from this backend, and frames cannot leave their thread.
            let _ = unsafe { ty.table().restore_device(saved) };
        }
    }
}

/// Keeps a stream current for its device.
pub(super) struct StreamFrame {
    id: u64,
    _thread: PhantomData<*const ()>,
}

impl StreamFrame {
    #[inline]
    pub(super) fn enter(stream: &Stream) -> Result<Self> {
        stream.enter()?;
        with(|frames| {
            let id = frames.issue();
            frames.streams.push((id, stream.clone()));
            Self { id, _thread: PhantomData }
        })
    }
}

impl Drop for StreamFrame {
    #[inline]
    fn drop(&mut self) {
        let _dropped_unborrowed = with(|frames| {
            let index = frames.streams.iter().rposition(|&(id, _)| id == self.id)?;
            Some(frames.streams.remove(index))
        });
    }
}
