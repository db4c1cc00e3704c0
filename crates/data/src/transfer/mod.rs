//! Copies and fills, between any two kinds of memory.
//!
//! Each is an ordinary use, or a chain of them through a host buffer where the driver cannot do it
//! in one step. So the chain orders itself, and its staging memory is freed like any other.

mod buffer;
mod copy;
mod fill;

pub(crate) use copy::copy;
use device_sync_core::{Device, Result, Stream};
pub(crate) use fill::fill;

use crate::access::{Named, OpenUse, Target};
use crate::buffer::{HostBuffer, Region};
use crate::order::{Mode, Site};

/// The size of a staging buffer. Two take turns, so a slice of up to twice this needs no host wait.
/// They are small enough to stay in the cache: with 4 MiB, an upload took up to 1.4 times as long.
const CHUNK: usize = 1 << 20;

/// One host buffer of `device` for each of the first two chunks of `bytes`.
fn staging_buffers(device: Device, bytes: usize, site: Site) -> Result<Vec<HostBuffer<u8>>> {
    let new = |_| HostBuffer::allocate(device, bytes.min(CHUNK), site);
    (0..bytes.div_ceil(CHUNK).min(2)).map(new).collect()
}

/// How a write to `region` uses its buffer.
pub(crate) fn write_mode(region: Region<'_>) -> Mode {
    if region.is_whole() { Mode::Overwrite } else { Mode::Write }
}

/// Makes one use of `regions` on `stream`, whose work `queue` queues.
fn use_regions<const N: usize>(
    stream: &Stream,
    regions: [(Region<'_>, Mode); N],
    name: &'static str,
    site: Site,
    queue: impl FnOnce() -> Result<()>,
) -> Result<()> {
    regions.iter().try_for_each(|(region, _)| region.buffer.check_usable())?;
    let items = regions.map(|(region, mode)| Named { target: Target::Buffer(region), mode });
    OpenUse::begin(stream, items, name, site, |_| Ok(()))?.keep_if(queue())
}

/// Whether only another device than `stream`'s can reach `region`.
fn is_remote(region: Region<'_>, stream: &Stream) -> bool {
    !region.buffer.pool.source.is_host_memory() && region.buffer.device() != stream.device()
}

/// A stream that can reach `region`. For another device it is a new one, so that it neither brings
/// a failure nor keeps one.
fn stream_for(region: Region<'_>, stream: &Stream) -> Result<Stream> {
    match is_remote(region, stream) {
        true => Stream::builder(region.buffer.device()).name("transfer").build(),
        false => Ok(stream.clone()),
    }
}

/// Makes `stream` come after another device's write to `region`, as if it had made that itself.
fn join_remote(region: Region<'_>, stream: &Stream, name: &'static str, site: Site) -> Result<()> {
    match is_remote(region, stream) {
        true => use_regions(stream, [(region, Mode::Read)], name, site, || Ok(())),
        false => Ok(()),
    }
}
