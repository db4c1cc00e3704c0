//! The model's copies and fills.

use std::sync::Arc;
use std::{ptr, slice};

use device_sync::backend::{Address, MemoryKind};

use super::{Model, ModelStream};
use crate::ledger::violation;
use crate::memory::{self, Bytes, Footprint, Home, Work};

impl Model {
    pub(super) fn home(&self, device: usize, kind: MemoryKind) -> Home {
        let backend = Arc::as_ptr(&self.engine).addr();
        match kind {
            MemoryKind::Pinned => Home::Pinned { backend },
            _ => Home::Device { backend, device },
        }
    }

    /// Fails the process unless the stream's device can reach these bytes.
    fn reach(&self, stream: &ModelStream, address: Address, bytes: usize) -> Bytes {
        let is_host = matches!(address, Address::Host(_));
        let kind = if is_host { MemoryKind::Pinned } else { MemoryKind::Device };
        let bytes = address.get()..address.get() + bytes;
        if bytes.is_empty() || memory::home_of(&bytes) != self.home(stream.device, kind) {
            violation("a copy or fill was given no bytes, or some that its device cannot reach");
        }
        bytes
    }

    pub(super) fn copy(
        &self,
        stream: &ModelStream,
        from: Address,
        to: Address,
        len: usize,
    ) -> Work {
        let [reads, writes] = [from, to].map(|it| vec![self.reach(stream, it, len)]);
        Work::new(Footprint { reads, writes }, move || {
            let from = ptr::with_exposed_provenance::<u8>(from.get());
            // SAFETY: both are in the footprint.
            unsafe { ptr::copy(from, ptr::with_exposed_provenance_mut(to.get()), len) }
        })
    }

    pub(super) fn fill(
        &self,
        stream: &ModelStream,
        to: Address,
        len: usize,
        with: [u8; 4],
    ) -> Work {
        let writes = vec![self.reach(stream, to, len)];
        Work::new(Footprint { writes, ..Footprint::default() }, move || {
            let to = ptr::with_exposed_provenance_mut::<u8>(to.get());
            // SAFETY: it is in the footprint.
            let bytes = unsafe { slice::from_raw_parts_mut(to, len) };
            bytes.iter_mut().zip(with.iter().cycle()).for_each(|(byte, with)| *byte = *with);
        })
    }
}
