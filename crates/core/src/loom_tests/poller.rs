//! No watch is lost or run twice, whether the poller polls or is told.

use std::sync::Arc;

use loom::thread::spawn;

use super::mock_backend::Machine;
use super::{Inbox, block_on, model, poll};
use crate::{Capabilities, Error, Marker};

const BOTH: [Capabilities; 2] = [Capabilities::NOTIFY, Capabilities::empty()];

#[test]
fn a_future_is_woken_however_the_end_races_with_its_poll() {
    for capabilities in BOTH {
        model(3, move || {
            let (machine, device) = Machine::new(capabilities);
            let stream = device.default_stream().unwrap();
            machine.launch();
            let marker = stream.mark().unwrap();
            spawn(move || machine.step());
            block_on(marker.into_future()).unwrap();
        });
    }
}

#[test]
fn a_future_is_woken_by_a_fault() {
    model(3, || {
        let (machine, device) = Machine::new(Capabilities::NOTIFY);
        machine.launch();
        let marker = device.default_stream().unwrap().mark().unwrap();
        spawn(move || machine.fault());
        assert!(matches!(block_on(marker.into_future()), Err(Error::DeviceFault(_))));
    });
}

/// Two markers of one stream with a step before each, and a way to take the steps.
fn two_markers() -> (Arc<Machine>, [Marker; 2]) {
    let (machine, device) = Machine::new(Capabilities::NOTIFY);
    let stream = device.default_stream().unwrap();
    let markers = [(); 2].map(|()| {
        machine.launch();
        stream.mark().unwrap()
    });
    (machine, markers)
}

#[test]
fn an_earlier_watch_is_seen_while_a_later_one_is_awaited() {
    model(2, || {
        let (machine, [early, late]) = two_markers();
        let mut late = late.into_future();
        assert!(poll(&mut late, &Inbox::new()).is_pending());
        let wakes = Inbox::new();
        let mut early = early.into_future();
        assert!(poll(&mut early, &wakes).is_pending());
        machine.step();
        wakes.take(1);
        assert!(poll(&mut early, &wakes).is_ready());
    });
}

#[test]
fn cancelling_the_first_watch_does_not_strand_the_next() {
    model(2, || {
        let (machine, markers) = two_markers();
        let ([mut early, mut late], wakes) = (markers.map(IntoFuture::into_future), Inbox::new());
        assert!(
            poll(&mut early, &Inbox::new()).is_pending() && poll(&mut late, &wakes).is_pending()
        );
        drop(early);
        machine.step();
        machine.step();
        wakes.take(1);
        assert!(poll(&mut late, &wakes).is_ready());
    });
}

#[test]
fn a_callback_has_run_once_when_wait_callbacks_returns() {
    model(2, || {
        let (machine, device) = Machine::new(Capabilities::NOTIFY);
        let (stream, heard) = (device.default_stream().unwrap(), Inbox::new());
        machine.launch();
        stream.mark().unwrap().on_complete(heard.sender()).unwrap();
        machine.step();
        stream.wait_callbacks().unwrap();
        assert_eq!(heard.take(0), [Ok(())]);
    });
}

#[test]
fn a_record_that_was_overtaken_does_not_hide_the_one_that_passed_it() {
    model(2, || {
        let (machine, device) = Machine::new(Capabilities::NOTIFY);
        let stream = device.default_stream().unwrap();
        machine.launch();
        let theirs = stream.clone();
        let other = spawn(move || theirs.mark().unwrap());
        let mut ours = stream.mark().unwrap().into_future();
        // Never stepped. The other record may have the earlier position and still land behind it.
        machine.launch();
        let (mut other, wakes) = (other.join().unwrap().into_future(), Inbox::new());
        assert!(
            poll(&mut other, &Inbox::new()).is_pending() && poll(&mut ours, &wakes).is_pending()
        );
        machine.step();
        wakes.take(1);
        assert!(poll(&mut ours, &wakes).is_ready());
    });
}
