//! The calls that need no helper thread.

use std::time::Duration;

use device_sync::{
    DeviceGuard, Error, Event, EventFlags, Marker, MultiStreamGuard, Priority, Result, Stream,
    StreamGuard,
};

use crate::world::{World, boom, keep_alive};

programs![
    events,
    timed_and_interprocess_events,
    guards_and_pools,
    host_waits,
    a_failed_stream_is_revived
];

fn events(world: &World) -> Result<()> {
    let ((user, buffer), other) = (world.held_user(world.a[0])?, world.stream(world.a[0])?);
    let mut event = Event::new(user.device().device_type());
    event.record(&user)?;
    let first = event.marker()?;
    // A record that fails must leave the event standing for the held work.
    if event.record(&user).is_err() {
        assert_ne!(event.query(), Ok(true));
    }
    assert_ne!(first.query(), Ok(true));
    event.block(&other)?;
    keep_alive(&other, &buffer)?;
    world.let_go();
    event.synchronize()
}

fn timed_and_interprocess_events(world: &World) -> Result<()> {
    let (device, stream) = (world.a[1], world.stream(world.a[1])?);
    let (mut start, mut end) =
        (Event::on(device, EventFlags::TIMING)?, Event::on(device, EventFlags::TIMING)?);
    start.record(&stream)?;
    end.record(&stream)?;
    end.synchronize()?;
    start.elapsed_time(&end)?;
    let mut shared = Event::on(device, EventFlags::INTERPROCESS)?;
    shared.record(&stream)?;
    Event::from_ipc_handle(device, &shared.ipc_handle()?)?.block(&stream)
}

fn guards_and_pools(world: &World) -> Result<()> {
    let guarded = || {
        let (pooled, other) = (world.a[0].pool_stream(Priority::High)?, world.stream(world.a[1])?);
        let mut device = DeviceGuard::new(world.a[1])?;
        let mut stream = StreamGuard::new(&pooled)?;
        let _both = MultiStreamGuard::new([&pooled, &other])?;
        device.set_device(world.b[0])?;
        stream.set_stream(&other)
    };
    let outcome = guarded();
    for device in [world.a[0], world.b[0]] {
        assert_eq!(device.device_type().current_device(), Ok(None), "a guard was left in force");
    }
    outcome
}

fn host_waits(world: &World) -> Result<()> {
    let ((user, _), blocking) =
        (world.held_user(world.a[0])?, Stream::builder(world.a[0]).blocking(true).build()?);
    blocking.wait_stream(&user)?;
    let markers = [blocking.mark()?, world.a[0].default_stream()?.mark()?];
    assert!(markers[1].wait_timeout(Duration::from_millis(1)).is_err());
    assert!(Marker::wait_any(&markers, Duration::from_millis(1)).is_err());
    device_sync::pending()?;
    world.let_go();
    blocking.synchronize()?;
    user.synchronize()?;
    world.a[0].synchronize()
}

fn a_failed_stream_is_revived(world: &World) -> Result<()> {
    let (failing, follower) = (world.stream(world.a[0])?, world.stream(world.a[1])?);
    world.hold(&failing)?;
    failing.enqueue(boom)?;
    follower.wait_stream(&failing)?;
    follower.enqueue(|| crate::ledger::violation("host work ran behind a panic"))?;
    world.let_go();
    match follower.synchronize() {
        Err(Error::Panicked { .. }) => follower.clear_error(),
        other => other,
    }
}
