//! A long wait for a blocking stream. The cases run alone, since any gate or host work changes how it waits.

use std::sync::{Barrier, mpsc};
use std::time::{Duration, Instant};
use std::{hint, thread};

use device_sync_core::{Capabilities, Device, Stream};

use crate::raw::unseen_work;
use crate::{Outcome, need};

cases![
    it_leaves_out_the_default_streams_later_work,
    it_leaves_out_a_gate_that_races_with_it_on_the_default_stream,
];

/// How long a wait that should have ended is given, before what holds it is let go.
const PATIENCE: Duration = Duration::from_secs(5);

fn busy_blocking_stream(device: Device, millis: u64) -> Outcome<Stream> {
    let stream = Stream::builder(device).blocking(true).build()?;
    unseen_work(&stream, move || thread::sleep(Duration::from_millis(millis)))?;
    Ok(stream)
}

fn it_leaves_out_the_default_streams_later_work(device: Device) -> Outcome {
    let (default, blocking) = (device.default_stream()?, busy_blocking_stream(device, 20)?);
    let (_release, released) = mpsc::channel::<()>();
    unseen_work(&default, move || _ = released.recv_timeout(PATIENCE))?;
    blocking.synchronize()?;
    assert!(blocking.query()? && !default.query()?);
    Ok(())
}

fn it_leaves_out_a_gate_that_races_with_it_on_the_default_stream(device: Device) -> Outcome {
    need(device, Capabilities::GATES)?;
    let (default, start) = (device.default_stream()?, Barrier::new(2));
    for delay in (0..400).map(|round| Duration::from_micros(round % 200)) {
        let (blocking, (sender, ended)) = (busy_blocking_stream(device, 1)?, mpsc::channel());
        thread::scope(|scope| -> Outcome {
            scope.spawn(|| {
                start.wait();
                sender.send(blocking.synchronize())
            });
            start.wait();
            let began = Instant::now();
            while began.elapsed() < delay {
                hint::spin_loop();
            }
            let _gate = default.hold()?;
            Ok(ended.recv_timeout(PATIENCE)??)
        })?;
    }
    Ok(())
}
