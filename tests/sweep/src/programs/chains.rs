//! A buffer is given to the last stream of a chain of waits, and used by the first.

use device_sync::{Event, EventFlags, Result, Stream};

use crate::ledger::exactly_once;
use crate::world::{World, keep_alive, release_all};
use crate::{Buffer, model};

programs![
    there_and_back_by_markers,
    there_and_back_by_wait_stream,
    on_through_a_version_seen_finished,
    on_through_the_default_stream,
    on_through_a_shared_event,
    on_after_clear_error,
    from_an_unowned_import,
    beside_waits_from_before_release_all,
    across_backends_by_a_gate,
    across_backends_twice,
    across_backends_by_a_host_wait,
    behind_host_work_on_another_device,
];

/// A held kernel on one device, and a stream there that waits for it by way of the other.
fn there_and_back(world: &World) -> Result<(Stream, Buffer)> {
    let (user, buffer) = world.held_user(world.a[0])?;
    let (middle, last) = (world.stream(world.a[1])?, world.stream(world.a[0])?);
    middle.wait(&user.mark()?)?;
    last.wait(&middle.mark()?)?;
    Ok((last, buffer))
}

fn there_and_back_by_markers(world: &World) -> Result<()> {
    let (last, buffer) = there_and_back(world)?;
    keep_alive(&last, &buffer)
}

fn there_and_back_by_wait_stream(world: &World) -> Result<()> {
    let (mut last, buffer) = world.held_user(world.a[0])?;
    for device in [world.a[1], world.a[0], world.a[0]] {
        let next = world.stream(device)?;
        next.wait_stream(&last)?;
        last = next;
    }
    keep_alive(&last, &buffer)
}

fn on_through_a_version_seen_finished(world: &World) -> Result<()> {
    let ((broken, buffer), last) = (there_and_back(world)?, world.stream(world.a[0])?);
    let mut event = Event::new(world.a[0].device_type());
    event.record(&broken)?;
    event.query()?;
    event.query()?;
    event.block(&last)?;
    keep_alive(&last, &buffer)
}

fn on_through_the_default_stream(world: &World) -> Result<()> {
    let (broken, buffer) = there_and_back(world)?;
    let blocking = Stream::builder(world.a[0]).blocking(true).build()?;
    blocking.wait_stream(&broken)?;
    keep_alive(&world.a[0].default_stream()?, &buffer)
}

fn on_through_a_shared_event(world: &World) -> Result<()> {
    let ((broken, buffer), last) = (there_and_back(world)?, world.stream(world.a[0])?);
    let mut event = Event::on(world.a[0], EventFlags::INTERPROCESS)?;
    event.record(&broken)?;
    event.block(&last)?;
    keep_alive(&last, &buffer)
}

fn on_after_clear_error(world: &World) -> Result<()> {
    let ((user, buffer), last) = (world.held_user(world.a[0])?, world.stream(world.b[0])?);
    last.wait_gated(&user.mark()?)?;
    world.settle();
    last.clear_error()?;
    keep_alive(&last, &buffer)
}

fn from_an_unowned_import(world: &World) -> Result<()> {
    let (user, buffer) = (world.keep(model::import(world.a[0], None)?), Buffer::default());
    world.hold(&user)?;
    model::launch(&user, &buffer)?;
    let (middle, last) = (Stream::new(world.a[1])?, Stream::new(world.a[0])?);
    middle.wait_stream(&user)?;
    last.wait_stream(&middle)?;
    // After a fault the buffer is rightly leaked, so only an early free is looked for.
    last.keep_alive(buffer.owner())?;
    world.let_go();
    user.synchronize()
}

fn beside_waits_from_before_release_all(world: &World) -> Result<()> {
    let (last, side, old) =
        (world.stream(world.b[0])?, world.stream(world.b[1])?, Stream::new(world.a[1])?);
    old.wait_stream(&Stream::new(world.a[0])?)?;
    side.wait_stream(&old)?;
    drop(old);
    release_all(world.a[0].device_type())?;
    last.wait_stream(&side)?;
    let (broken, buffer) = there_and_back(world)?;
    last.wait_gated(&broken.mark()?)?;
    keep_alive(&last, &buffer)
}

fn across_backends_by_a_gate(world: &World) -> Result<()> {
    let (user, buffer) = world.held_user(world.a[0])?;
    let (gated, last) = (world.stream(world.b[0])?, world.stream(world.b[1])?);
    gated.wait_gated(&user.mark()?)?;
    last.wait_stream(&gated)?;
    keep_alive(&last, &buffer)
}

fn across_backends_twice(world: &World) -> Result<()> {
    let (broken, buffer) = there_and_back(world)?;
    let (middle, last) = (world.stream(world.b[0])?, world.stream(world.cpu)?);
    middle.wait_gated(&broken.mark()?)?;
    last.wait_gated(&middle.mark()?)?;
    keep_alive(&last, &buffer)
}

fn across_backends_by_a_host_wait(world: &World) -> Result<()> {
    let ((broken, buffer), last) = (there_and_back(world)?, world.stream(world.b[0])?);
    let marker = broken.mark()?;
    // The wait blocks this thread, so it is made first only if a fault has cut the chain.
    if marker.status()? == device_sync::Status::Pending {
        world.let_go();
    }
    last.wait(&marker)?;
    keep_alive(&last, &buffer)
}

fn behind_host_work_on_another_device(world: &World) -> Result<()> {
    let (user, last, buffer) =
        (world.stream(world.a[1])?, world.stream(world.a[0])?, Buffer::default());
    let (latch, used) = (world.latch(), buffer.clone());
    exactly_once(|ticket| {
        user.add_callback(move |_| {
            latch.wait();
            used.touch();
            ticket.run();
        })
    })?;
    last.wait_stream(&user)?;
    model::launch(&last, &buffer)?;
    keep_alive(&last, &buffer)
}
