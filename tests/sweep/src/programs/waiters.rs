//! Callbacks, futures and completions, each of which must end exactly once.

use std::time::Duration;

use device_sync::{Completion, Result, Stream, defer};

use crate::Latch;
use crate::ledger::exactly_once;
use crate::world::{World, in_task, keep_alive, on_complete};

programs![
    callbacks,
    futures,
    completions,
    deferred_work,
    after_the_helpers_have_left,
    a_callback_that_waits_for_another,
    host_work_that_waits_for_another_thread,
];

fn defer_once() {
    let handed_over = exactly_once(|ticket| {
        defer(move || ticket.run());
        Ok(())
    });
    assert_eq!(handed_over, Ok(()));
}

fn callbacks(world: &World) -> Result<()> {
    let (stream, buffer) = world.held_user(world.a[0])?;
    exactly_once(|ticket| stream.add_callback(move |_| ticket.run()))?;
    on_complete(&stream.mark()?)?;
    keep_alive(&stream, &buffer)?;
    on_complete(&stream.mark()?)?;
    world.let_go();
    stream.wait_callbacks()
}

fn futures(world: &World) -> Result<()> {
    let (stream, _) = world.held_user(world.a[0])?;
    in_task(stream.mark()?)?;
    in_task(stream.scope(stream.mark()?))?;
    in_task(stream.mark()?.timeout(Duration::from_secs(3600)))?;
    assert!(pollster::block_on(stream.mark()?.timeout(Duration::from_millis(2))).is_err());
    Ok(())
}

fn completions(world: &World) -> Result<()> {
    let ((stream, _), [recorded, finished, abandoned]) =
        (world.held_user(world.a[0])?, [(); 3].map(|()| Completion::new()));
    for done in [&recorded, &finished, &abandoned] {
        exactly_once(|ticket| done.on_complete(move |_| ticket.run()))?;
        in_task(done)?;
    }
    recorded.record(&stream)?;
    stream.enqueue(move || _ = finished.set_finished())?;
    world.let_go();
    recorded.finish()
}

fn deferred_work(world: &World) -> Result<()> {
    let mut outcome = Ok(());
    for device in [world.cpu, world.a[0]] {
        let stream = world.stream(device)?;
        world.hold(&stream)?;
        outcome = outcome.and(stream.enqueue(defer_once));
        world.let_go();
    }
    defer_once();
    outcome
}

fn after_the_helpers_have_left(world: &World) -> Result<()> {
    let (on_cpu, done) = (world.stream(world.cpu)?, Completion::new());
    world.hold(&on_cpu)?;
    on_complete(&on_cpu.mark()?)?;
    let (stream, buffer) = world.held_user(world.a[0])?;
    in_task(stream.mark()?)?;
    keep_alive(&stream, &buffer)?;
    stream.enqueue(defer_once)?;
    exactly_once(|ticket| done.on_complete(move |_| ticket.run()))?;
    world.let_helpers_exit();
    done.set_finished()
}

/// Hands over work that blocks, and then work for another thread that lets it go on.
fn blocked_and_freed(
    streams: [Stream; 2],
    hand_over: impl Fn(&Stream, Box<dyn FnOnce() + Send>) -> Result<()>,
) -> Result<()> {
    let latch = Latch::default();
    let (blocked, opener) = (latch.clone(), latch.clone());
    exactly_once(|ticket| {
        let wait = move || {
            blocked.wait();
            ticket.run();
        };
        hand_over(&streams[0], Box::new(wait))
    })?;
    hand_over(&streams[1], Box::new(move || opener.open())).inspect_err(|_| latch.open())
}

fn a_callback_that_waits_for_another(world: &World) -> Result<()> {
    let streams = [world.stream(world.a[0])?, world.stream(world.a[0])?];
    blocked_and_freed(streams, |stream, work| stream.mark()?.on_complete(|_| work()))
}

fn host_work_that_waits_for_another_thread(world: &World) -> Result<()> {
    let (streams, caller) =
        ([world.stream(world.cpu)?, world.stream(world.cpu)?], std::thread::current().id());
    // With no thread at all the caller runs the work itself, and then it must not block.
    let has_a_thread = std::sync::Arc::new(std::sync::OnceLock::new());
    let probe = std::sync::Arc::clone(&has_a_thread);
    streams[0].enqueue(move || _ = probe.set(std::thread::current().id() != caller))?;
    if *has_a_thread.wait() {
        blocked_and_freed(streams, |stream, work| stream.enqueue(work))
    } else {
        Ok(())
    }
}
