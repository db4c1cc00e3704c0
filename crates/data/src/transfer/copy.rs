//! Copies.

use device_sync_core::{Result, Stream};

use super::{
    CHUNK, check, is_remote, join_remote, refuse_others_capture, staging_buffers, stream_for,
    use_regions, use_regions_on_host,
};
use crate::buffer::Region;
use crate::order::{Mode, Site};
use crate::program::{Command, copy_on_host};

/// Copies `from` to `to`, which is as long and does not overlap it. `mode` is how `to`'s buffer is
/// used.
#[track_caller]
pub(crate) fn copy(
    stream: &Stream,
    from: Region<'_>,
    to: Region<'_>,
    mode: Mode,
    site: Site,
) -> Result<()> {
    let (regions, bytes) = ([(from, Mode::Read), (to, mode)], from.bytes);
    let is_host = |region: Region<'_>| region.buffer.pool.source.is_host_memory();
    let is_reachable = |it| {
        if is_host(it) { it.is_reachable_from(stream.device()) } else { !is_remote(it, stream) }
    };
    check(stream, [from, to])?;
    if bytes == 0 {
        Ok(())
    } else if is_host(from) && is_host(to) {
        // SAFETY: this is a use of both regions, so nothing else writes them or frees them
        // meanwhile.
        let work = unsafe { copy_on_host(from.address().get(), to.address().get(), bytes) };
        use_regions_on_host(stream, regions, ("copy", site), work)
    } else if is_reachable(from) && is_reachable(to) {
        let command = Command::Copy { from: from.address(), to: to.address(), bytes };
        // SAFETY: those are the regions, and at least one is on the stream's device.
        unsafe { use_regions(stream, regions, ("copy", site), command) }
    } else {
        staged(stream, from, to, mode, site)
    }
}

/// Copies through host buffers that the device at one end can reach. If the other end cannot reach
/// them too, its half is staged in turn.
#[track_caller]
fn staged(
    stream: &Stream,
    from: Region<'_>,
    to: Region<'_>,
    mut mode: Mode,
    site: Site,
) -> Result<()> {
    refuse_others_capture(stream)?;
    let (reader, writer) = (stream_for(from, stream)?, stream_for(to, stream)?);
    let device = if from.buffer.pool.source.is_host_memory() { to } else { from }.buffer.device();
    let staging = staging_buffers(device, from.bytes, CHUNK, site)?;
    for (offset, staging) in (0..from.bytes).step_by(CHUNK).zip(staging.iter().cycle()) {
        let (from, to) = (from.part(offset, CHUNK), to.part(offset, CHUNK));
        let staging = staging.raw.whole().part(0, from.bytes);
        copy(&reader, from, staging, Mode::Overwrite, site)?;
        copy(&writer, staging, to, mode, site)?;
        // Later chunks keep what the earlier ones wrote, and so also their failure.
        mode = Mode::Write;
    }
    join_remote(to, stream, "copy", site)
}
