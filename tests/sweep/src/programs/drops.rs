//! Streams and values that go while work is pending. The model checks each stream as it is destroyed.

use device_sync::{Event, EventFlags, Result, Stream};

use crate::ledger::exactly_once;
use crate::world::{World, boom, keep_alive, on_complete, release_all};
use crate::{Buffer, model};

programs![
    a_held_stream,
    a_stream_with_running_host_work,
    an_imported_stream,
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
    let ((user, _), imported) = (world.held_user(world.a[0])?, model::import(world.a[1], true)?);
    imported.wait_stream(&user)?;
    imported.enqueue(|| ())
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
