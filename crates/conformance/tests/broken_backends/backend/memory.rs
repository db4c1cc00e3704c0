//! Allocations, copies and fills. All of the memory is the host's.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{ptr, slice, thread};

use device_sync_core::backend::{Address, MemoryInfo, MemoryKind};
use device_sync_core::{Error, Result};
use parking_lot::Mutex;

use super::stream::{BrokenStream, Kind};
use crate::flaws::Flaw::*;
use crate::flaws::{self, has};

const CAPACITY: usize = 1 << 30;

/// Room around each allocation, for its alignment and for a flaw to overrun.
const PADDING: usize = 1024;

/// The live allocations, by the address that was given out.
static LIVE: Mutex<BTreeMap<usize, Vec<u8>>> = Mutex::new(BTreeMap::new());

pub(super) fn info() -> MemoryInfo {
    let used: usize = LIVE.lock().values().map(Vec::len).sum();
    MemoryInfo::new(CAPACITY.saturating_sub(used), CAPACITY)
}

pub(super) fn allocate(kind: MemoryKind, bytes: usize) -> Result<Option<usize>> {
    let by_kind = |device, pinned| has(if kind == MemoryKind::Device { device } else { pinned });
    if bytes > info().free {
        return match () {
            () if has(NoRoomIsAnError) => Err(Error::driver("allocate", 2, "no room")),
            () if has(NoRoomIsAFault) => Err(Error::fault("allocate", 2, "no room")),
            () => Ok(None),
        };
    }
    if by_kind(DeviceAllocationsOverlap, PinnedAllocationsOverlap) {
        return Ok(Some(overlapping(bytes)));
    }
    let mut memory = vec![0; bytes + PADDING];
    let shift = if by_kind(DeviceMemoryIsMisaligned, PinnedMemoryIsMisaligned) { 64 } else { 0 };
    let address = memory.as_mut_ptr().expose_provenance().next_multiple_of(256) + shift;
    LIVE.lock().insert(address, memory);
    Ok(Some(address))
}

/// An allocation whose last 256 bytes are also the first of the next.
fn overlapping(bytes: usize) -> usize {
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| {
        vec![0_u8; CAPACITY].leak().as_mut_ptr().expose_provenance().next_multiple_of(256).into()
    });
    NEXT.fetch_add(bytes.next_multiple_of(256) - 256, Ordering::Relaxed)
}

/// A flawed backend frees nothing, since its work may run after core has seen it end.
pub(super) fn free(allocation: usize) {
    let memory = LIVE.lock().remove(&allocation);
    if flaws::planted().is_some() {
        std::mem::forget(memory);
    }
}

/// # Safety
///
/// The bytes are valid for as long as the result is used, and nothing else uses them meanwhile.
unsafe fn bytes_at<'a>(address: usize, len: usize) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(address), len) }
}

/// # Safety
///
/// As for `queue_copy`.
pub(super) unsafe fn copy(
    stream: &BrokenStream,
    from: Address,
    to: Address,
    len: usize,
) -> Result<()> {
    let (is_upload, is_download) =
        (matches!(from, Address::Host(_)), matches!(to, Address::Host(_)));
    let place = |address| match address {
        Address::Device { allocation, .. } if has(CopyIgnoresOffsets) => allocation,
        address => Address::get(address),
    };
    let (from, to) = (place(from), place(to));
    let len = match () {
        () if has(CopyIsAByteShort) => len - 1,
        () if has(CopyRoundsUpToWords) => len.next_multiple_of(4),
        () if has(CopyLengthIsCutTo16Bits) => len.min(0xffff),
        () => len,
    };
    let copy = move |from| {
        // A copy crosses a bus of 4 GB/s, and leaves the host's cores free meanwhile.
        if len > 1 << 20 {
            thread::sleep(Duration::from_nanos(len as u64 / 4));
        }
        let to = ptr::with_exposed_provenance_mut::<u8>(to);
        // SAFETY: the caller's promise, and `PADDING`.
        unsafe { ptr::copy(from, to, len) }
    };
    let source = move || ptr::with_exposed_provenance::<u8>(from);
    let is_captured = stream.queue.capture().is_some();
    if (is_upload && has(UploadReadsAtTheCall)) || (is_captured && has(CapturedCopyReadsAtTheCall))
    {
        // SAFETY: the caller's promise.
        let staged = unsafe { slice::from_raw_parts(source(), len) }.to_vec();
        return stream.native(Kind::Copy, move || copy(staged.as_ptr()));
    }
    if (is_download && has(DownloadRunsAtTheCall))
        || (!is_upload && !is_download && has(DeviceCopyRunsAtTheCall))
    {
        copy(source());
        return Ok(());
    }
    stream.native(Kind::Copy, move || copy(source()))?;
    if has(CopyHoldsTheCaller) {
        stream.queue.end().wait(None);
    }
    Ok(())
}

/// # Safety
///
/// As for `queue_fill`.
pub(super) unsafe fn fill(
    stream: &BrokenStream,
    to: Address,
    len: usize,
    mut pattern: [u8; 4],
) -> Result<()> {
    let len = match () {
        () if has(FillRoundsDownToWords) => len / 4 * 4,
        () if has(FillIsAByteLong) => len + 1,
        () => len,
    };
    if has(FillUsesOneByteOfItsPattern) {
        pattern = [pattern[0]; 4];
    } else if has(FillSwapsItsPattern) {
        pattern.reverse();
    }
    let fill = move || {
        // SAFETY: the caller's promise, and `PADDING`.
        let bytes = unsafe { bytes_at(to.get(), len) };
        // Doubling keeps a large fill quick in a build that is not optimised.
        let mut done = len.min(4);
        bytes[..done].copy_from_slice(&pattern[..done]);
        while done < len {
            bytes.copy_within(..done.min(len - done), done);
            done *= 2;
        }
    };
    if has(FillRunsAtTheCall) {
        fill();
        return Ok(());
    }
    stream.native(Kind::Fill, fill)
}
