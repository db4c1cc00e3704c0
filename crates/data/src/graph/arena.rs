//! The handle by which graphs share their temporaries' memory.

use std::fmt;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use device_sync_core::{Device, Error, Result, Stream, extension};

use crate::capture::Arena;
use crate::device::DeviceMemoryExt;

/// The memory of the device buffers that graphs make and drop inside their bodies.
///
/// Graphs that share one are replayed one after another, so together they need little more than the
/// largest. Capture that one first, and the others fit into its memory. The memory goes back to the
/// device's pool with the last graph and the last clone of this handle.
///
/// ```
/// # use device_sync_core::*;
/// # use device_sync_data::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let (stream, arena) = (Stream::new(device)?, GraphArena::new(device));
/// let step = |batch: usize| DeviceBuffer::<u8>::zeroed(&stream, batch * 1024).map(drop);
/// let graphs = [8, 4, 1].map(|batch| Graph::capture_in(&arena, &stream, || step(batch)));
/// assert_eq!(arena.size(), 8 * 1024);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "graph_pool_handle")]
pub struct GraphArena(pub(super) Arc<Arena>);

impl GraphArena {
    /// An empty one, which grows as graphs are captured in it.
    #[track_caller]
    pub fn new(device: Device) -> Self {
        Self(Arc::new(Arena::new(device, Location::caller())))
    }

    /// One that starts with `bytes` in one piece, from the pool of `stream`'s device.
    ///
    /// An arena grows by separate pieces, since captured addresses cannot change. Where later
    /// temporaries are larger than earlier ones, that can take two or three times its
    /// [`peak`](Self::peak). One piece a quarter larger than that usually holds them all.
    ///
    /// Memory that is known by handle, as OpenCL's, cannot be divided. There this starts empty.
    #[track_caller]
    pub fn with_capacity(stream: &Stream, bytes: usize) -> Result<Self> {
        extension::check_stream(stream)?;
        if !stream.device().has_memory() {
            return Err(Error::NoDeviceMemory);
        } else if isize::try_from(bytes).is_err() {
            return Err(Error::SizeOverflow { len: bytes, element_size: 1 });
        }
        let this = Self::new(stream.device());
        let (pool, _) = this.0.blocks()?;
        if bytes > 0 && pool.source.can_split() {
            this.0.grow(pool, pool.allocate(bytes, Some(stream.id()), Location::caller())?);
        }
        Ok(this)
    }

    /// The most bytes that the temporaries of one of its graphs have needed at once.
    pub fn peak(&self) -> usize {
        self.0.peak.load(Ordering::Relaxed)
    }

    /// Its device.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// How many bytes it holds. They count as allocated in the device's
    /// [`MemoryStats`](crate::MemoryStats).
    pub fn size(&self) -> usize {
        self.0.blocks().map_or(0, |(_, chunks)| chunks.iter().map(|it| it.size).sum())
    }
}

impl UnwindSafe for GraphArena {}
impl RefUnwindSafe for GraphArena {}

impl fmt::Debug for GraphArena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphArena")
            .field("device", &self.device())
            .field("size", &self.size())
            .finish()
    }
}
