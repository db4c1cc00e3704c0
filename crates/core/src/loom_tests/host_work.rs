//! Counting host work in and out, against racing launches, waits and drops.

use std::panic::resume_unwind;
use std::sync::Arc;

use loom::thread::spawn;

use super::mock_backend::Machine;
use super::model;
use crate::{Capabilities, Marker, Status, Stream};

fn boom() {
    resume_unwind(Box::new("modelled"));
}

fn has_failed(marker: &Marker) -> bool {
    matches!(marker.status().unwrap(), Status::Failed(_))
}

#[test]
fn a_waiter_fails_exactly_if_its_version_does_when_two_launches_race() {
    model(3, || {
        let (machine, device) = Machine::new(Capabilities::empty());
        let [source, waiter] = [(); 2].map(|()| Stream::new(device).unwrap());
        let theirs = source.clone();
        let other = spawn(move || theirs.enqueue(boom).unwrap());
        let version = source.mark().unwrap();
        source.enqueue(|| ()).unwrap();
        waiter.wait(&version).unwrap();
        other.join().unwrap();
        (0..2).for_each(|_| machine.step());
        assert_eq!(has_failed(&version), has_failed(&waiter.mark().unwrap()));
    });
}

#[test]
fn a_refused_launch_does_not_stand_in_for_one_that_fails() {
    model(3, || {
        let (machine, device) = Machine::new(Capabilities::empty());
        let [source, waiter] = [(); 2].map(|()| Stream::new(device).unwrap());
        source.enqueue(boom).unwrap();
        waiter.wait_stream(&source).unwrap();
        machine.refuse_next();
        let worker = spawn(move || machine.step());
        assert!(source.enqueue(|| ()).is_err());
        worker.join().unwrap();
        assert!(has_failed(&waiter.mark().unwrap()));
        let timeline = Arc::clone(&source.mark().unwrap().record().unwrap().timeline);
        assert!(!timeline.has_unresolved_before(timeline.end()));
    });
}

#[test]
fn a_timeline_lives_exactly_as_long_as_its_dropped_streams_work() {
    model(4, || {
        let (machine, device) = Machine::new(Capabilities::empty());
        let backend = device.device_type().downcast::<Arc<Machine>>().unwrap();
        // SAFETY: the model's streams have no state. Core forgets this one with its last handle.
        let stream = unsafe { backend.import_stream(device, (), Default::default()) }.unwrap();
        let timeline = Arc::downgrade(&stream.mark().unwrap().record().unwrap().timeline);
        stream.enqueue(|| ()).unwrap();
        let (last, (sender, alive)) = (timeline.clone(), std::sync::mpsc::channel());
        stream.enqueue(move || sender.send(last.strong_count() > 0).unwrap()).unwrap();
        let worker = spawn(move || (0..2).for_each(|_| machine.step()));
        drop(stream);
        worker.join().unwrap();
        assert_eq!((alive.try_recv(), timeline.strong_count()), (Ok(true), 0));
    });
}
