//! Memory that is dropped, handed out again and given back while work is pending.

use device_sync::{DeviceBuffer, DeviceMemoryExt, Error, HostBuffer, Result, StreamDataExt};

use crate::kernels::{add_one, expect, overwrite};
use crate::ledger::violation;
use crate::model;
use crate::world::{World, release_all};

programs![
    blocks_dropped_under_another_streams_work,
    a_host_buffer_dropped_under_a_copy,
    emptying_the_cache,
    a_pending_block_at_the_limit,
    a_full_device,
    release_all_under_a_live_buffer,
];

/// Each batch fills a segment, so by the third round the stream takes its oldest block back.
fn blocks_dropped_under_another_streams_work(world: &World) -> Result<()> {
    let (upload, compute) = (world.stream(world.a[0])?, world.stream(world.a[0])?);
    let mut out = DeviceBuffer::new(&compute, 1)?;
    world.stall(&compute)?;
    for round in 0..3 {
        let mut batch = DeviceBuffer::new(&upload, 1 << 19)?;
        upload.fill(batch.slice_mut(..1)?, round)?;
        add_one(&compute, &batch, &mut out)?;
    }
    world.let_go_soon();
    expect(&out.to_vec(&compute)?, &[3]);
    Ok(())
}

fn a_host_buffer_dropped_under_a_copy(world: &World) -> Result<()> {
    let stream = world.stream(world.a[1])?;
    let mut x = DeviceBuffer::new(&stream, 1)?;
    world.stall(&stream)?;
    stream.copy(&HostBuffer::from_slice(world.a[0], &[1_u32])?, &mut x)?;
    overwrite(&mut HostBuffer::zeroed(world.a[0], 1)?, 2)?;
    world.let_go_soon();
    expect(&x.to_vec(&stream)?, &[1]);
    Ok(())
}

fn emptying_the_cache(world: &World) -> Result<()> {
    let (device, stream) = (world.a[0], world.stream(world.a[0])?);
    drop(HostBuffer::<u32>::zeroed(device, 1)?);
    world.hold(&stream)?;
    device.empty_cache()?;
    world.let_go();
    world.stall(&stream)?;
    drop(DeviceBuffer::from_slice(&stream, &[1_u32])?);
    world.let_go_soon();
    device.empty_cache()?;
    device.memory_info().map(drop)
}

fn a_pending_block_at_the_limit(world: &World) -> Result<()> {
    let (first, second) = (world.stream(world.a[0])?, world.stream(world.a[0])?);
    world.a[0].set_memory_limit(Some(256));
    world.stall(&first)?;
    drop(DeviceBuffer::<u32>::zeroed(&first, 1)?);
    let taken = DeviceBuffer::from_slice(&second, &[7_u32])?;
    match DeviceBuffer::<u32>::new(&second, 1) {
        Ok(_) => violation("the limit was passed"),
        Err(Error::OutOfMemory(_)) => {}
        Err(error) => return Err(error),
    }
    world.let_go_soon();
    expect(&taken.to_vec(&second)?, &[7]);
    Ok(())
}

/// The second buffer fits only once the first one's memory is back with the driver.
fn a_full_device(world: &World) -> Result<()> {
    let stream = world.stream(world.a[0])?;
    world.stall(&stream)?;
    stream.fill(DeviceBuffer::<u8>::new(&stream, model::CAPACITY / 2)?.slice_mut(..4)?, 1)?;
    world.let_go_soon();
    DeviceBuffer::<u8>::new(&stream, model::CAPACITY).map(drop)
}

fn release_all_under_a_live_buffer(world: &World) -> Result<()> {
    let stream = world.stream(world.a[0])?;
    world.stall(&stream)?;
    let buffer = DeviceBuffer::from_slice(&stream, &[1_u32])?;
    world.let_go_soon();
    let released = release_all(world.a[0].device_type());
    // After a call that failed half way, the buffer must be either whole or refused.
    if buffer.to_vec(&world.stream(world.a[0])?).is_ok() && released.is_ok() {
        violation("a buffer could be used after its memory had been released");
    }
    released
}
