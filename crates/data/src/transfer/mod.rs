//! Copies and fills, between any two kinds of memory.
//!
//! Each is an ordinary use, or a chain of them through a host buffer where the driver cannot do it
//! in one step. So the chain orders itself, and its staging memory is freed like any other.

mod buffer;
mod copy;
mod fill;
mod upload;

pub(crate) use copy::copy;
use device_sync_core::{Device, Result, Stream, extension};
pub(crate) use fill::fill;
use upload::upload;

use crate::access::{Named, OpenUse, Target, capture_use, check_capture, use_on_host};
use crate::buffer::{HostBuffer, Region};
use crate::capture;
use crate::order::{Mode, Site};
use crate::program::{Command, Work};

/// The size of a staging buffer. Two take turns, so a slice of up to twice this needs no host wait.
/// They are small enough to stay in the cache: with 4 MiB, an upload took up to 1.4 times as long.
const CHUNK: usize = 1 << 20;

/// One host buffer of `device` for each of the first two chunks of `bytes`.
fn staging_buffers(
    device: Device,
    bytes: usize,
    chunk: usize,
    site: Site,
) -> Result<Vec<HostBuffer<u8>>> {
    let new = |_| HostBuffer::allocate(device, bytes.min(chunk), site);
    (0..bytes.div_ceil(chunk).min(2)).map(new).collect()
}

/// The host buffers through which `region` goes to or from a slice.
fn staging_for(
    region: Region<'_>,
    stream: &Stream,
    chunk: usize,
    site: Site,
) -> Result<Vec<HostBuffer<u8>>> {
    let buffer = region.buffer;
    let device =
        if buffer.pool.source.is_host_memory() { stream.device() } else { buffer.device() };
    staging_buffers(device, region.bytes, chunk, site)
}

/// How a write to `region` uses its buffer.
pub(crate) fn write_mode(region: Region<'_>) -> Mode {
    if region.is_whole() { Mode::Overwrite } else { Mode::Write }
}

fn named<const N: usize>(regions: [(Region<'_>, Mode); N]) -> [Named<'_>; N] {
    regions.map(|(region, mode)| Named { target: Target::Buffer(region), mode })
}

/// The checks that a transfer starts with. After them its buffers' addresses cannot change.
fn check<const N: usize>(stream: &Stream, regions: [Region<'_>; N]) -> Result<()> {
    extension::check_stream(stream)?;
    regions.iter().try_for_each(|region| region.buffer.check_usable())?;
    match capture::is_active() {
        true => check_capture(stream, &named(regions.map(|it| (it, Mode::Read)))),
        false => Ok(()),
    }
}

/// The further check of a transfer that takes several steps, so that it fails before the first.
fn refuse_others_capture(stream: &Stream) -> Result<()> {
    if capture::is_active() { Ok(()) } else { extension::refuse_capture(stream) }
}

/// Makes one use of `regions` on `stream`, whose work is host work.
#[track_caller]
fn use_regions_on_host<const N: usize>(
    stream: &Stream,
    regions: [(Region<'_>, Mode); N],
    label: (&'static str, Site),
    work: impl FnMut() + Send + 'static,
) -> Result<()> {
    use_on_host(stream, named(regions), label, |_| Ok(()), |_| work)
}

/// Makes one use of `regions` on `stream`, whose work is `command`.
///
/// # Safety
///
/// The command touches only those regions, as their modes say, and suits the stream's backend.
unsafe fn use_regions<const N: usize>(
    stream: &Stream,
    regions: [(Region<'_>, Mode); N],
    (name, site): (&'static str, Site),
    command: Command,
) -> Result<()> {
    let items = named(regions);
    // SAFETY: the caller's promise.
    unsafe {
        if capture::is_active() {
            return capture_use(stream, &items, (name, site), &|_| Ok(()), || {
                Work::Command(command)
            });
        }
        OpenUse::begin(stream, items, name, site, |_| Ok(()))?.keep_if(command.queue(stream))
    }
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
        true => {
            OpenUse::begin(stream, named([(region, Mode::Read)]), name, site, |_| Ok(())).map(drop)
        }
        false => Ok(()),
    }
}
