//! Making a device buffer with contents, and reading one back.

use std::panic::Location;

use bytemuck::Pod;
use device_sync_core::backend::MemoryModel;
use device_sync_core::extension::{self, memory};
use device_sync_core::{Error, OutOfMemory, Result, Stream};

use super::{CHUNK, copy, fill, staging_for, upload, use_regions_on_host};
use crate::buffer::DeviceBuffer;
use crate::capture;
use crate::order::{Mode, Site};

/// What a simulator's new buffers hold. As an integer it is huge, and as a float it is not a
/// number.
const JUNK: u8 = 0xff;

impl<T: Pod> DeviceBuffer<T> {
    /// `len` elements on `stream`'s device, whose values are unspecified but safe to read.
    ///
    /// Any of the device's streams may use it. `stream` should be the first to, since the pool
    /// prefers memory for which that one need not wait. When memory runs out, the cache gives way,
    /// and then this is [`Error::OutOfMemory`].
    #[inline]
    #[track_caller]
    #[doc(alias = "alloc", alias = "empty")]
    pub fn new(stream: &Stream, len: usize) -> Result<Self> {
        // The usual path lends the buffer to nothing, so that it is built where the caller wants it.
        // Moving it there instead takes a quarter of the time.
        if memory::model(stream.device()) == MemoryModel::HostWithJunk && !capture::is_active() {
            return Self::with_junk(stream, len, Location::caller());
        }
        Self::allocate(stream, len, Location::caller())
    }

    #[cold]
    #[track_caller]
    fn with_junk(stream: &Stream, len: usize, site: Site) -> Result<Self> {
        let buffer = Self::allocate(stream, len, site)?;
        buffer.fill_with_junk(stream, site).map(|()| buffer)
    }

    /// Idle memory is filled at once, so that the simulator adds no work that a GPU would not have.
    #[cold]
    #[track_caller]
    fn fill_with_junk(&self, stream: &Stream, site: Site) -> Result<()> {
        let (address, bytes) = (self.raw.whole().address().get(), self.raw.bytes);
        // SAFETY: the buffer is new, and this runs only once the earlier uses of its memory have
        // ended.
        let write = move || unsafe {
            std::ptr::with_exposed_provenance_mut::<u8>(address).write_bytes(JUNK, bytes)
        };
        if self.raw.history().uses().iter().all(|it| it.has_ended()) {
            write();
            return Ok(());
        }
        use_regions_on_host(stream, [(self.raw.whole(), Mode::Overwrite)], ("fill", site), write)?;
        self.raw.history().forget_contents();
        Ok(())
    }

    /// As [`new`](Self::new), and queues a fill with zeroes on `stream`.
    #[track_caller]
    pub fn zeroed(stream: &Stream, len: usize) -> Result<Self> {
        let buffer = Self::allocate(stream, len, Location::caller())?;
        fill(stream, (&buffer).into(), T::zeroed(), Location::caller())?;
        Ok(buffer)
    }

    /// As [`new`](Self::new), and queues an upload of `elements` on `stream`. They are staged in
    /// host buffers first, so the slice is free again on return. Past 2 MiB, that waits for the
    /// stream. From 32 MiB, if that memory is pinned, up to three more threads help with the staging.
    #[track_caller]
    pub fn from_slice(stream: &Stream, elements: &[T]) -> Result<Self> {
        let site = Location::caller();
        let buffer = Self::allocate(stream, elements.len(), site)?;
        upload(stream, bytes_of(elements), buffer.raw.whole(), site)?;
        Ok(buffer)
    }

    /// Downloads it through `stream`, and blocks until that has ended. If the work that last wrote
    /// it failed, this gives the failure, and `stream` fails too.
    #[track_caller]
    pub fn to_vec(&self, stream: &Stream) -> Result<Vec<T>> {
        let (site, whole) = (Location::caller(), self.raw.whole());
        extension::check_stream(stream).and(self.raw.check_usable())?;
        if capture::is_active() {
            return Err(Error::Capturing);
        }
        let no_room =
            |()| Error::OutOfMemory(OutOfMemory::new(self.device(), true, whole.bytes).into());
        let mut elements = bytemuck::try_zeroed_vec(self.len).map_err(no_room)?;
        let staging = staging_for(whole, stream, CHUNK, site)?;
        let download = |index: usize| {
            let from = whole.part(index * CHUNK, CHUNK);
            copy(
                stream,
                from,
                staging[index % staging.len()].raw.whole().part(0, from.bytes),
                Mode::Overwrite,
                site,
            )
        };
        for (index, chunk) in bytes_of_mut(&mut elements).chunks_mut(CHUNK).enumerate() {
            // The next chunk is on its way while the host takes this one.
            (if index == 0 { 0 } else { index + 1 }..index + 2).try_for_each(download)?;
            chunk.copy_from_slice(&staging[index % 2].read()?[..chunk.len()]);
        }
        Ok(elements)
    }
}

// bytemuck refuses to cast elements of size zero.
fn bytes_of<T: Pod>(elements: &[T]) -> &[u8] {
    bytemuck::try_cast_slice(elements).unwrap_or_default()
}

fn bytes_of_mut<T: Pod>(elements: &mut [T]) -> &mut [u8] {
    bytemuck::try_cast_slice_mut(elements).unwrap_or_default()
}
