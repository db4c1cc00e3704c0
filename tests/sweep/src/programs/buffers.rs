//! Buffers that cross streams, devices and backends. The model checks each copy, fill and kernel.

use device_sync::{DeviceBuffer, HostBuffer, Result, Stream, StreamDataExt};

use crate::kernels::{add_one, double, expect, overwrite};
use crate::ledger::violation;
use crate::world::{World, boom, in_task};

programs![
    a_writer_after_two_readers,
    a_host_buffer_across_devices,
    a_copy_staged_between_devices,
    a_copy_staged_between_backends,
    a_fill_from_another_device,
    awaiting_a_download,
    a_dropped_stream_with_unrecorded_uses,
    a_failed_writer,
];

fn a_writer_after_two_readers(world: &World) -> Result<()> {
    let (slow, fast) = (world.stream(world.a[0])?, world.stream(world.a[0])?);
    let mut x = DeviceBuffer::from_slice(&fast, &[1, 2])?;
    let (mut y, mut z) = (DeviceBuffer::new(&slow, 2)?, DeviceBuffer::new(&fast, 2)?);
    world.stall(&slow)?;
    add_one(&slow, &x, &mut y)?;
    add_one(&fast, &x, &mut z)?;
    fast.fill(&mut x, 9)?;
    world.let_go_soon();
    expect(&y.to_vec(&fast)?, &[2, 3]);
    Ok(())
}

/// The stream in the middle may fault and drop its wait, and the last must still follow the first.
fn a_host_buffer_across_devices(world: &World) -> Result<()> {
    let (first, middle) = (world.stream(world.a[0])?, world.stream(world.a[1])?);
    let mut host = HostBuffer::from_slice(world.a[0], &[3])?;
    let (mut near, far) = (DeviceBuffer::new(&first, 1)?, DeviceBuffer::zeroed(&middle, 1)?);
    world.stall(&first)?;
    first.copy(&host, &mut near)?;
    middle.copy(&far, &mut host)?;
    world.let_go_soon();
    overwrite(&mut host, 8)?;
    expect(&near.to_vec(&first)?, &[3]);
    Ok(())
}

fn a_copy_staged_between_devices(world: &World) -> Result<()> {
    let (source, target) = (world.stream(world.a[0])?, world.stream(world.a[1])?);
    let (mut from, mut to) = (DeviceBuffer::new(&source, 2)?, DeviceBuffer::new(&target, 2)?);
    world.stall(&source)?;
    source.fill(&mut from, 5_u32)?;
    target.copy(&from, &mut to)?;
    source.fill(&mut from, 6)?;
    world.let_go_soon();
    let found = to.to_vec(&target)?;
    // A fault that comes after a wait was queued reaches the waiter only if the driver passes it on.
    if !crate::model::is_faulted(world.a[0]) {
        expect(&found, &[5, 5]);
    }
    Ok(())
}

fn a_copy_staged_between_backends(world: &World) -> Result<()> {
    let (source, target) = (world.stream(world.a[0])?, world.stream(world.b[0])?);
    let (mut from, mut to) = (DeviceBuffer::new(&source, 2)?, DeviceBuffer::new(&target, 2)?);
    world.stall(&source)?;
    source.fill(&mut from, 5_u32)?;
    world.let_go_soon();
    target.copy(&from, &mut to)?;
    expect(&to.to_vec(&target)?, &[5, 5]);
    Ok(())
}

/// No driver can fill with eight different bytes, so a seed is uploaded and doubled.
fn a_fill_from_another_device(world: &World) -> Result<()> {
    const VALUE: u64 = 0x0102_0304_0506_0708;
    let (owner, other) = (world.stream(world.a[0])?, world.stream(world.a[1])?);
    world.stall(&owner)?;
    let mut buffer = DeviceBuffer::zeroed(&owner, 3000)?;
    other.fill(buffer.slice_mut(1..)?, VALUE)?;
    world.let_go_soon();
    let found = buffer.to_vec(&owner)?;
    expect(&found[..1], &[0]);
    expect(&found[1..], &[VALUE; 2999]);
    Ok(())
}

fn awaiting_a_download(world: &World) -> Result<()> {
    let (stream, cpu) = (world.stream(world.a[0])?, world.stream(world.cpu)?);
    let (mut x, mut out) = (DeviceBuffer::new(&stream, 1)?, HostBuffer::zeroed(world.a[0], 1)?);
    world.stall(&stream)?;
    stream.fill(&mut x, 4)?;
    stream.copy(&x, &mut out)?;
    double(&stream, &mut out)?;
    in_task(x.ready())?;
    world.let_go_soon();
    double(&cpu, &mut out)?;
    pollster::block_on(out.ready())?;
    expect(&out.read()?, &[16]);
    Ok(())
}

fn a_dropped_stream_with_unrecorded_uses(world: &World) -> Result<()> {
    let (doomed, next) = (Stream::new(world.a[0])?, world.stream(world.a[0])?);
    let (mut x, mut y) = (DeviceBuffer::new(&doomed, 1)?, DeviceBuffer::new(&next, 1)?);
    world.stall(&doomed)?;
    doomed.fill(&mut x, 1)?;
    drop(doomed);
    add_one(&next, &x, &mut y)?;
    world.let_go_soon();
    expect(&y.to_vec(&next)?, &[2]);
    Ok(())
}

fn a_failed_writer(world: &World) -> Result<()> {
    let (writer, healer) = (world.stream(world.a[0])?, world.stream(world.a[1])?);
    let mut host = HostBuffer::zeroed(world.a[0], 1)?;
    writer.access(&mut host).run(|_| boom())?;
    if host.read().is_ok() {
        violation("what failed work was to write could be read");
    }
    healer.fill(&mut host, 7_u32)?;
    expect(&host.read()?, &[7]);
    Ok(())
}
