//! What a forked child can and cannot do.

#![cfg(target_os = "linux")]

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use device_sync::cuda::Cuda;
use device_sync::{
    Completion, DeviceSpec, Error, Event, Stream, StreamGuard, defer, register, select,
};
use device_sync_process_tests::{Fake, in_child, in_own_process};

fn callbacks_work_on(name: &str) {
    let (stream, (sender, heard)) = (Stream::new(select(name).unwrap()).unwrap(), mpsc::channel());
    stream.enqueue(|| ()).unwrap();
    stream
        .mark()
        .unwrap()
        .on_complete(move |status| defer(move || sender.send(status).unwrap()))
        .unwrap();
    heard.recv().unwrap().unwrap();
}

#[test]
fn a_backend_that_the_parent_never_started_works() {
    in_own_process(|| {
        Fake::install();
        "cuda:0".parse::<DeviceSpec>().unwrap();
        callbacks_work_on("cpu");
        in_child(|| {
            callbacks_work_on("cuda");
            assert!(matches!(select("cpu"), Err(Error::Forked { .. })));
        });
    });
}

#[test]
fn inherited_handles_make_no_driver_call() {
    in_own_process(|| {
        let (fake, stream) = (Fake::install(), Stream::new(select("cuda").unwrap()).unwrap());
        let (guard, mut event) =
            (StreamGuard::new(&stream).unwrap(), Event::new(stream.device().device_type()));
        event.record(&stream).unwrap();
        in_child(|| {
            let calls = fake.calls_in("cu", || {
                assert!(matches!(event.synchronize(), Err(Error::Forked { .. })));
                assert!(matches!(select("cuda"), Err(Error::Forked { .. })));
                drop((event, guard, stream));
            });
            assert_eq!(calls, 0);
        });
    });
}

#[test]
fn a_second_name_for_a_started_driver_is_refused_too() {
    in_own_process(|| {
        Fake::install();
        let second = register("second", Cuda::new()).unwrap();
        select("cuda").unwrap();
        in_child(|| assert!(second.device(0).unwrap_err().to_string().contains("fork")));
    });
}

#[test]
fn dropping_an_inherited_completion_runs_none_of_the_parents_callbacks() {
    in_own_process(|| {
        let (done, (sender, heard)) = (Completion::new(), mpsc::channel());
        done.on_complete(move |status| sender.send(status).unwrap()).unwrap();
        let mut done = Some(done);
        in_child(|| {
            done = None;
            thread::sleep(Duration::from_millis(50));
            assert_eq!(heard.try_recv(), Err(mpsc::TryRecvError::Empty));
        });
        drop(done);
        assert_eq!(heard.recv(), Ok(Err(Error::Abandoned)));
    });
}
