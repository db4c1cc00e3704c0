//! Tracked values, each of which must be dropped once, and only after the work that uses it.

use device_sync::{Result, Stream, StreamDataExt, Tracked};

use crate::kernels::{Tensor, read, write};
use crate::ledger::violation;
use crate::world::{World, boom};

programs![
    dropped_under_readers_on_two_backends,
    replaced_under_a_reader_on_another_device,
    dropped_in_host_work_with_its_stream,
    taken_back_by_the_host,
    written_while_its_stream_is_revived,
];

fn dropped_under_readers_on_two_backends(world: &World) -> Result<()> {
    let (slow, fast) = (world.stream(world.a[0])?, world.stream(world.b[0])?);
    let tensor = Tracked::new(Tensor::new()?);
    world.stall(&slow)?;
    read(&fast, &tensor)?;
    read(&slow, &tensor)
}

fn replaced_under_a_reader_on_another_device(world: &World) -> Result<()> {
    let (reader, writer) = (world.stream(world.a[0])?, world.stream(world.a[1])?);
    let (mut tensor, new) = (Tracked::new(Tensor::new()?), Tensor::new()?);
    world.stall(&reader)?;
    read(&reader, &tensor)?;
    writer.access(&mut tensor).launch(|mut tensor| {
        tensor.launch(&writer, true)?;
        tensor.replace(new);
        tensor.launch(&writer, true)
    })?
}

fn dropped_in_host_work_with_its_stream(world: &World) -> Result<()> {
    let (user, other) = (Stream::new(world.a[0])?, world.stream(world.b[0])?);
    let mut tensor = Tracked::new(Tensor::new()?);
    world.stall(&user)?;
    write(&user, &mut tensor)?;
    other.enqueue(move || drop((user, tensor)))?;
    other.synchronize()
}

fn taken_back_by_the_host(world: &World) -> Result<()> {
    let (writer, reader) = (world.stream(world.a[0])?, world.stream(world.a[1])?);
    let mut tensor = Tracked::new(Tensor::new()?);
    world.stall(&writer)?;
    write(&writer, &mut tensor)?;
    world.let_go_soon();
    world.stall(&reader)?;
    read(&reader, &tensor)?;
    tensor.read()?.touch(false);
    world.let_go_soon();
    tensor.into_inner()?.touch(true);
    Ok(())
}

/// Another thread could revive the stream at the same moment as the closure does here.
fn written_while_its_stream_is_revived(world: &World) -> Result<()> {
    let (stream, mut data) = (world.stream(world.a[0])?, Tracked::new(()));
    stream.enqueue(boom)?;
    stream.access(&mut data).launch(|_| {
        // The stream has failed, so this write is skipped.
        stream.enqueue(|| ()).map(|()| drop((stream.synchronize(), stream.clear_error())))
    })??;
    if data.read().is_ok() {
        violation("what skipped work was to write could be read");
    }
    Ok(())
}
