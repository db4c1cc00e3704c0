//! Where AMD's runtime differs from CUDA. Each test first shows, by raw calls, that the fake driver
//! has the habit, and then that it does not reach users. `hip_releases` has the habits that
//! depend on the version.

#![cfg(target_os = "linux")]

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use device_sync::hip::{self, HipEventExt, HipStreamExt, RawEvent, RawStream};
use device_sync::{Device, DeviceGuard, Error, Event, EventFlags, Gate, Stream, select};
use device_sync_process_tests::{Fake, HIP_LIBRARY, in_own_process_with, thread_names, until};

const MOMENT: Duration = Duration::from_millis(30);

macro_rules! raw {
    ($name:ident($($argument:expr => $ty:ty),*)) => {
        // SAFETY: the declared types, with live handles.
        unsafe { hip::symbol::<unsafe extern "C" fn($($ty),*) -> u32>(stringify!($name)).unwrap()($($argument),*) }
    };
}

fn with_hip(body: impl FnOnce(&Fake, Device)) {
    with_release("7.0", body);
}

fn with_release(release: &str, body: impl FnOnce(&Fake, Device)) {
    let path = Fake::path();
    let variables = [(HIP_LIBRARY, path.as_os_str()), (Fake::HIP_RELEASE, release.as_ref())];
    in_own_process_with(&variables, || {
        let fake = Fake::install();
        body(&fake, select("hip").unwrap());
        assert_eq!(fake.violations(), 0);
    });
}

/// A held stream, and an event recorded behind the gate.
fn held(device: Device) -> (Stream, Gate, Event) {
    let (stream, mut event) = (Stream::new(device).unwrap(), Event::new(device.device_type()));
    let gate = stream.hold().unwrap();
    event.record(&stream).unwrap();
    (stream, gate, event)
}

/// Whether a capture of `stream` ends well after `body`.
fn capture_survives(stream: &Stream, body: impl FnOnce()) -> bool {
    let stream = stream.hip_stream().unwrap();
    assert_eq!(raw!(hipStreamBeginCapture(stream => RawStream, 0 => u32)), 0);
    body();
    raw!(hipStreamEndCapture(stream => RawStream, &mut 0 => &mut usize)) == 0
}

/// Asserts that `call` returns only once the gate is open.
fn blocks_until_open(gate: Gate, call: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let caller = scope.spawn(call);
        thread::sleep(MOMENT);
        assert!(!caller.is_finished());
        gate.open();
    });
}

#[test]
fn a_host_wait_does_not_lock_the_event() {
    with_hip(|fake, device| {
        let (_stream, gate, event) = held(device);
        let handle = event.hip_event().unwrap();
        thread::spawn(move || raw!(hipEventSynchronize(handle => RawEvent)));
        until(|| fake.calls("cuEventSynchronize") == 1);
        blocks_until_open(gate, || assert_eq!(raw!(hipEventQuery(handle => RawEvent)), 0));

        let (_stream, gate, event) = held(device);
        thread::scope(|scope| {
            scope.spawn(|| event.synchronize().unwrap());
            thread::sleep(MOMENT);
            assert_eq!(event.query(), Ok(false));
            gate.open();
        });
    });
}

#[test]
fn dropping_a_busy_stream_neither_waits_nor_voids_later_waits() {
    with_hip(|fake, device| {
        let (busy, gate, event) = held(device);
        let mut theirs = RawStream(std::ptr::null_mut());
        raw!(hipStreamCreateWithFlags(&mut theirs => &mut RawStream, 1 => u32));
        let handle = event.hip_event().unwrap();
        raw!(hipStreamWaitEvent(theirs => RawStream, handle => RawEvent, 0 => u32));
        raw!(hipEventRecord(handle => RawEvent, theirs => RawStream));
        blocks_until_open(gate, || assert_eq!(raw!(hipStreamDestroy(theirs => RawStream)), 0));
        let ignored = || _ = raw!(hipStreamWaitEvent(busy.hip_stream().unwrap() => RawStream, handle => RawEvent, 0 => u32));
        assert_eq!(fake.calls_in("cuStreamWaitEvent", ignored), 0);

        let (source, gate, event) = held(device);
        let native = source.hip_stream().unwrap();
        drop(source);
        event.block(&busy).unwrap();
        let mut others = vec![Stream::new(device).unwrap()];
        assert_ne!(others[0].hip_stream().unwrap(), native);
        blocks_until_open(gate, || busy.synchronize().unwrap());
        // Once it is idle, the native stream is let go, and so is used again.
        until(|| {
            others.push(Stream::new(device).unwrap());
            others.last().unwrap().hip_stream().unwrap() == native
        });
    });
}

#[test]
fn a_wait_on_the_default_stream_is_a_barrier_when_the_recording_stream_is_gone() {
    with_hip(|_, device| {
        let [a, b] = [0; 2].map(|_| Stream::builder(device).blocking(true).build().unwrap());
        let (gone, mut shared) = (Stream::new(device).unwrap(), Event::new(device.device_type()));
        let finished = gone.mark().unwrap();
        shared.record(&gone).and_then(|()| shared.hip_event()).unwrap();
        gone.enqueue(|| std::panic::resume_unwind(Box::new("failed"))).unwrap();
        let failed = gone.mark().unwrap();
        gone.synchronize().unwrap_err();
        drop(gone);
        let default = device.default_stream().unwrap();
        let waits: [&dyn Fn() -> _; 3] =
            [&|| default.wait(&finished), &|| shared.block(&default), &|| default.wait(&failed)];
        for wait in waits {
            let gate = a.hold().unwrap();
            wait().unwrap();
            blocks_until_open(gate, || b.mark().unwrap().wait().unwrap());
        }
    });
}

#[test]
fn dropping_an_interprocess_event_does_not_wait_for_the_device() {
    with_release("layer", |fake, device| {
        let event = Event::on(device, EventFlags::INTERPROCESS).unwrap();
        let (_stream, gate, _pending) = held(device);
        drop(event);
        until(|| fake.calls("cuCtxSynchronize") == 1);
        let live = fake.live_events();
        gate.open();
        until(|| fake.live_events() == live - 1);
    });
}

#[test]
fn no_event_is_destroyed_while_a_capture_points_to_it() {
    with_hip(|_, device| {
        let [origin, side] = [0; 2].map(|_| Stream::new(device).unwrap());
        let [first, second] = [&origin, &side].map(|stream| stream.hip_stream().unwrap());
        assert!(!capture_survives(&origin, || {
            let mut event = RawEvent(std::ptr::null_mut());
            raw!(hipEventCreateWithFlags(&mut event => &mut RawEvent, 0 => u32));
            for (from, to) in [(first, second), (second, first)] {
                raw!(hipEventRecord(event => RawEvent, from => RawStream));
                raw!(hipStreamWaitEvent(to => RawStream, event => RawEvent, 0 => u32));
            }
            raw!(hipEventDestroy(event => RawEvent));
        }));

        let fork_and_join = [(&origin, &side), (&side, &origin)];
        let by_event = || {
            let mut event = Event::new(device.device_type());
            for (from, to) in fork_and_join {
                event.record(from).and_then(|()| event.block(to)).unwrap();
            }
            event
        };
        assert!(capture_survives(&origin, || drop(by_event())));

        let burst: Vec<_> = (0..1500).map(|_| side.mark().unwrap()).collect();
        assert!(capture_survives(&origin, || drop((burst, by_event()))), "into a full pool");

        side.keep_alive(()).and_then(|()| side.wait_callbacks()).unwrap();
        let by_wait_stream = || fork_and_join.map(|(from, to)| to.wait_stream(from).unwrap());
        assert!(capture_survives(&origin, || {
            // The thread's own event goes to the pool as it exits, and then the poller leaves.
            thread::scope(|scope| scope.spawn(by_wait_stream).join().unwrap());
            until(|| thread_names().is_empty());
        }));
    });
}

#[test]
fn idle_events_are_destroyed_as_ever_in_a_program_that_captures_none() {
    with_hip(|fake, device| {
        let stream = Stream::new(device).unwrap();
        drop((0..1500).map(|_| stream.mark().unwrap()).collect::<Vec<_>>());
        assert_eq!(fake.live_events(), 1024);
        stream.keep_alive(()).unwrap();
        until(|| fake.live_events() == 0);
    });
}

#[test]
fn a_callback_hears_of_a_known_fault_though_the_runtime_reports_success() {
    with_release("layer", |fake, device| {
        fake.hide_hip_callback_status();
        let (stream, gate, _event) = held(device);
        let (blocker, (release, released)) = (Stream::new(device).unwrap(), mpsc::channel::<()>());
        let ((started, running), (sender, heard)) = (mpsc::channel(), mpsc::channel());
        // Keeps the runtime's one callback thread busy until the fault has been seen.
        blocker.enqueue(move || _ = (started.send(()), released.recv())).unwrap();
        running.recv().unwrap();
        device_sync_gpu_cases::trap(&stream).unwrap();
        stream.add_callback(move |status| sender.send(status).unwrap()).unwrap();
        gate.open();
        assert!(matches!(Stream::new(device), Err(Error::DeviceFault(_))));
        drop(release);
        assert!(matches!(heard.recv().unwrap(), Err(Error::DeviceFault(_))));
    });
}

#[test]
fn errors_that_we_handle_are_not_left_for_another_library() {
    with_hip(|fake, device| {
        let (stream, _gate, event) = held(device);
        assert_eq!(raw!(hipStreamQuery(stream.hip_stream().unwrap() => RawStream)), 600);
        assert_eq!((raw!(hipGetLastError()), raw!(hipGetLastError())), (600, 0));

        assert_eq!((stream.query(), event.query()), (Ok(false), Ok(false)));
        assert_eq!(raw!(hipPeekAtLastError()), 0);
        fake.fail_next("cuStreamCreate", 2);
        let error = Stream::new(device).unwrap_err().to_string();
        assert!(error.starts_with("hipStreamCreateWithFlags gave hipErrorOutOfMemory"), "{error}");
        assert_eq!(raw!(hipPeekAtLastError()), 0);
    });
}

#[test]
fn only_the_device_in_use_is_initialised_and_another_devices_stream_is_refused() {
    with_hip(|fake, first| {
        let second = select("hip:1").unwrap();
        let guard = DeviceGuard::new(second).unwrap();
        let (stream, gate, event) = held(second);
        drop((guard, gate));
        thread::spawn(move || event.synchronize().unwrap()).join().unwrap();
        second.default_stream().unwrap().synchronize().unwrap();
        assert_eq!(
            (fake.initialised(), first.device_type().current_device()),
            (vec![1], Ok(Some(first)))
        );
        // SAFETY: a live stream.
        let imported = unsafe { hip::import_stream(first, stream.hip_stream().unwrap(), ()) };
        assert!(matches!(imported, Err(Error::InvalidHandle { .. })));
    });
}
