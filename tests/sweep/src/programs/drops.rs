//! Streams and values that go while work is pending. The model checks each stream as it is destroyed.

use device_sync::{Device, Event, EventFlags, Result, Stream};

use crate::ledger::exactly_once;
use crate::world::{World, boom, keep_alive, on_complete, release_all};
use crate::{Buffer, model};

programs![
    a_held_stream,
    a_stream_with_running_host_work,
    a_stream_whose_host_work_waits_for_the_drivers_thread,
    an_imported_stream,
    an_imported_stream_at_the_end_of_a_chain,
    release_all_behind_a_gate_that_was_let_go,
    handles_in_host_work,
    a_value_behind_callbacks_on_a_failed_stream,
    release_all_with_work_in_flight,
];

fn a_held_stream(world: &World) -> Result<()> {
    let stream = Stream::new(world.a[0])?;
    world.hold(&stream)?;
    on_complete(&stream.mark()?)
}

fn a_stream_with_running_host_work(world: &World) -> Result<()> {
    let (stream, latch) = (Stream::new(world.a[0])?, world.latch());
    stream.enqueue(move || latch.wait())?;
    stream.enqueue(|| ())?;
    world.settle();
    stream.query().map(drop)
}

fn an_imported_stream(world: &World) -> Result<()> {
    let (user, _) = world.held_user(world.a[0])?;
    let imported = model::import(world.a[1], Some(&Buffer::default()))?;
    imported.wait_stream(&user)?;
    imported.enqueue(|| ())
}

fn a_stream_whose_host_work_waits_for_the_drivers_thread(world: &World) -> Result<()> {
    let (hog, stream, latch) = (world.stream(world.a[1])?, Stream::new(world.a[0])?, world.latch());
    hog.enqueue(move || latch.wait())?;
    world.settle();
    stream.enqueue(|| ())?;
    stream.query().map(drop)
}

/// An imported stream that owns `buffer`, and that `wait` has ordered after the buffer's user.
fn import_waiting_for(
    device: Device,
    buffer: &Buffer,
    wait: impl FnOnce(&Stream) -> Result<()>,
) -> Result<Stream> {
    let imported = model::import(device, Some(buffer))?;
    if let Err(error) = wait(&imported) {
        // Nothing orders it after the buffer's user, so it must not go.
        std::mem::forget(imported);
        return Err(error);
    }
    Ok(imported)
}

fn an_imported_stream_at_the_end_of_a_chain(world: &World) -> Result<()> {
    let ((user, buffer), middle) = (world.held_user(world.a[0])?, world.stream(world.a[1])?);
    middle.wait_stream(&user)?;
    let imported = import_waiting_for(world.a[0], &buffer, |it| it.wait_stream(&middle))?;
    imported.query().map(drop)
}

fn release_all_behind_a_gate_that_was_let_go(world: &World) -> Result<()> {
    let (user, buffer) = world.held_user(world.a[0])?;
    let imported = import_waiting_for(world.b[0], &buffer, |it| it.wait_gated(&user.mark()?))?;
    world.settle();
    // It would wait for ever for a stream that is still held.
    if imported.clear_error().is_ok() && imported.query() == Ok(true) {
        release_all(world.b[0].device_type())?;
    }
    Ok(())
}

fn handles_in_host_work(world: &World) -> Result<()> {
    let (stream, doomed) = (world.stream(world.a[0])?, Stream::new(world.b[0])?);
    let event = Event::on(world.a[0], EventFlags::INTERPROCESS)?;
    world.hold(&doomed)?;
    stream.enqueue(move || drop((doomed, event)))?;
    stream.synchronize()
}

fn a_value_behind_callbacks_on_a_failed_stream(world: &World) -> Result<()> {
    let (stream, buffer) = (world.stream(world.a[0])?, Buffer::default());
    stream.enqueue(boom)?;
    // The first may be running when a fault comes, and the second yet to begin.
    for _ in 0..2 {
        let (latch, used) = (world.latch(), buffer.clone());
        exactly_once(|ticket| {
            stream.add_callback(move |_| {
                latch.wait();
                used.touch();
                ticket.run();
            })
        })?;
    }
    world.settle();
    keep_alive(&stream, &buffer)
}

fn release_all_with_work_in_flight(world: &World) -> Result<()> {
    let (stream, buffer) = (Stream::new(world.a[0])?, Buffer::default());
    let kernel = model::stall(&stream)?;
    crate::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(15));
        // The backend may be set to panic, once the gate is open.
        drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| kernel.open())));
    });
    model::launch(&stream, &buffer)?;
    keep_alive(&stream, &buffer)?;
    drop(stream);
    release_all(world.a[0].device_type())
}
