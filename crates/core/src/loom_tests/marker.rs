//! What a version says, against racing queries, failures and faults.

use std::panic::resume_unwind;
use std::sync::Arc;

use loom::thread::spawn;

use super::mock_backend::Machine;
use super::model;
use crate::threading::sync::{AtomicBool, Ordering};
use crate::{Capabilities, Event, Status, Stream};

#[test]
fn work_is_visible_to_whoever_learns_of_its_end_from_another_thread() {
    model(3, || {
        let (machine, device) = Machine::new(Capabilities::empty());
        let (stream, written) = (Stream::new(device).unwrap(), Arc::new(AtomicBool::new(false)));
        machine.launch();
        let (early, late) = (stream.mark().unwrap(), stream.mark().unwrap());
        let kernel = Arc::clone(&written);
        let other = spawn(move || {
            kernel.store(true, Ordering::Relaxed);
            machine.step();
            assert!(late.query().unwrap());
        });
        if early.query().unwrap() {
            assert!(written.load(Ordering::Relaxed));
        }
        other.join().unwrap();
    });
}

#[test]
fn two_threads_agree_on_a_version_that_races_with_a_fault() {
    model(3, || {
        let (machine, device) = Machine::new(Capabilities::empty());
        let stream = Stream::new(device).unwrap();
        let marker = stream.mark().unwrap();
        let theirs = marker.clone();
        let other = spawn(move || theirs.status().unwrap());
        machine.fault();
        let ours = marker.status().unwrap();
        assert_eq!(other.join().unwrap(), ours);
        assert_eq!(marker.status().unwrap(), ours);
    });
}

#[test]
fn a_wait_that_races_with_a_panic_fails_its_stream() {
    model(3, || {
        let (machine, device) = Machine::new(Capabilities::empty());
        let [source, middle, last] = [(); 3].map(|()| Stream::new(device).unwrap());
        source.enqueue(|| resume_unwind(Box::new("modelled"))).unwrap();
        let worker = spawn(move || machine.step());
        middle.wait_stream(&source).unwrap();
        last.wait(&middle.mark().unwrap()).unwrap();
        let marker = last.mark().unwrap();
        assert_ne!(marker.status().unwrap(), Status::Finished);
        worker.join().unwrap();
        assert!(matches!(marker.status().unwrap(), Status::Failed(_)));
    });
}

#[test]
fn a_marker_and_an_export_never_both_succeed() {
    model(3, || {
        let (_machine, device) = Machine::new(Capabilities::empty());
        let mut event = Event::new(device.device_type());
        event.record(&Stream::new(device).unwrap()).unwrap();
        let event = Arc::new(event);
        let theirs = Arc::clone(&event);
        let other = spawn(move || theirs.export().is_ok());
        let marker = event.marker();
        assert_ne!(other.join().unwrap(), marker.is_ok());
    });
}
