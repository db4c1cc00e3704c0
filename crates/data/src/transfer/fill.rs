//! Fills.

use std::{ptr, slice};

use bytemuck::Pod;
use device_sync_core::{Result, Stream};

use super::{
    check, copy, join_remote, refuse_others_capture, stream_for, use_regions, use_regions_on_host,
    write_mode,
};
use crate::buffer::{BufferSlice, HostBuffer};
use crate::order::{Mode, Site};
use crate::program::Command;

/// How many bytes of a pattern that no driver can fill with are uploaded, before they are doubled.
const SEED: usize = 16 << 10;

/// The four bytes whose repeats are the repeats of `element`, if a driver can fill with them at
/// `offset`.
fn native_pattern(element: &[u8], offset: usize, bytes: usize) -> Option<[u8; 4]> {
    let pattern = [0, 1, 2, 3].map(|index| element[index % element.len()]);
    let repeats = |period: usize| {
        element.iter().enumerate().all(|(index, &byte)| byte == pattern[index % period])
    };
    let fits_words = element.len().is_multiple_of(4) || element.len() == 2;
    (repeats(1) || (fits_words && repeats(4) && (offset | bytes).is_multiple_of(4)))
        .then_some(pattern)
}

/// Sets every element of `to`, which the caller has borrowed exclusively, to `value`.
#[track_caller]
pub(crate) fn fill<T: Pod>(
    stream: &Stream,
    to: BufferSlice<'_, T>,
    value: T,
    site: Site,
) -> Result<()> {
    let (region, len, mode) = (to.region, to.len, write_mode(to.region));
    check(stream, [region])?;
    if region.bytes == 0 {
        return Ok(());
    }
    if region.buffer.pool.source.is_host_memory() {
        // A `Pod` need not be `Send`, so it travels as its bytes.
        let (address, value) = (region.address().get(), bytemuck::bytes_of(&value).to_vec());
        let work = move || {
            // SAFETY: this is a use of the region, so nothing else touches it or frees it
            // meanwhile.
            let elements = unsafe {
                slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(address), len)
            };
            elements.fill(bytemuck::pod_read_unaligned::<T>(&value));
        };
        return use_regions_on_host(stream, [(region, mode)], ("fill", site), work);
    }
    refuse_others_capture(stream)?;
    let writer = stream_for(region, stream)?;
    if let Some(pattern) =
        native_pattern(bytemuck::bytes_of(&value), region.location().1, region.bytes)
    {
        let command = Command::Fill { to: region.address(), bytes: region.bytes, pattern };
        // SAFETY: that is the region, which is on the writer's device, and the pattern fits it.
        unsafe { use_regions(&writer, [(region, mode)], ("fill", site), command) }?;
    } else {
        let mut seed =
            HostBuffer::allocate(writer.device(), len.min(SEED.div_ceil(size_of::<T>())), site)?;
        seed.write()?.fill(value);
        let mut filled = seed.raw.bytes;
        copy(&writer, seed.raw.whole(), region.part(0, filled), mode, site)?;
        while filled < region.bytes {
            let next = region.part(filled, filled);
            copy(&writer, region.part(0, next.bytes), next, Mode::Write, site)?;
            filled += next.bytes;
        }
    }
    join_remote(region, stream, "fill", site)
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use super::native_pattern;

    #[test]
    fn only_what_repeats_in_aligned_words_or_in_bytes_is_native() {
        assert_eq!(native_pattern(&[7; 3], 3, 9), Some([7; 4]));
        assert_eq!(native_pattern(&[1, 2], 4, 8), Some([1, 2, 1, 2]));
        assert_eq!(native_pattern(&[1, 2, 3, 4, 1, 2, 3, 4], 8, 16), Some([1, 2, 3, 4]));
        for (element, offset, bytes) in [
            (&[1, 2][..], 2, 8),
            (&[1, 2], 0, 6),
            (&[1, 2, 1], 0, 12),
            (&[1, 2, 3, 4, 0, 0, 0, 0], 0, 8),
        ] {
            assert_eq!(native_pattern(element, offset, bytes), None);
        }
    }
}
