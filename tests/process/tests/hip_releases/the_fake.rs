//! Raw calls show that the fake driver has each fault of AMD's runtime.

use super::*;

/// Asserts that `body` makes each of these runtimes abort the process, and say `why`.
fn aborts(releases: &[&str], why: &str, body: impl FnOnce(Device)) {
    if env::var_os(Fake::HIP_RELEASE).is_some() {
        // SAFETY: the limit is valid to read. The abort is to leave no core file.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        return body(select("hip").unwrap());
    }
    for release in releases {
        let mut again = Command::new(env::current_exe().unwrap());
        again.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        let output =
            again.env(HIP_LIBRARY, Fake::path()).env(Fake::HIP_RELEASE, release).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.signal() == Some(libc::SIGABRT) && said.contains(why),
            "{release}: {said}"
        );
    }
}

fn event_of_a_destroyed_stream() -> RawEvent {
    let stream = raw_stream();
    let event = raw_event(0, stream);
    raw!(hipStreamDestroy(stream => RawStream));
    event
}

#[test]
fn aborts_on_a_query_after_the_stream_has_gone() {
    aborts(&["6.2", "7.0"], "hipEventQuery reads a stream", |_| {
        raw!(hipEventQuery(event_of_a_destroyed_stream() => RawEvent));
    });
}

#[test]
fn aborts_on_a_wait_after_the_stream_has_gone() {
    aborts(&["5.7"], "hipStreamWaitEvent reads a stream", |_| {
        raw_wait(raw_stream(), event_of_a_destroyed_stream());
    });
}

#[test]
fn aborts_on_a_dead_handle() {
    aborts(ALL, "dead or unfit handle", |_| {
        let stream = raw_stream();
        (0..2).for_each(|_| _ = raw!(hipStreamDestroy(stream => RawStream)));
    });
}

#[test]
fn aborts_on_a_fault_before_version_7() {
    aborts(&["5.7", "6.2"], "has faulted", |device| trap(&Stream::new(device).unwrap()).unwrap());
}

#[test]
fn aborts_on_times_that_lock_each_other_out() {
    aborts(ALL, "each other's locks", |_| {
        let [a, b] = [(); 2].map(|()| raw_event(0, raw_stream()));
        let time = |from: RawEvent, to: RawEvent| {
            for _ in 0..100_000 {
                raw!(hipEventElapsedTime(&mut 0.0 => &mut f32, from => RawEvent, to => RawEvent));
            }
        };
        thread::spawn(move || time(a, b));
        time(b, a);
    });
}

#[test]
fn aborts_on_the_second_end_of_a_ruined_capture() {
    aborts(ALL, "second time", |device| {
        let [stream] = streams(device);
        let handle = stream.hip_stream().unwrap();
        let hold = || {
            drop(Hip::new().hold(
                device.device_type().downcast::<Hip>().unwrap().native_stream(&stream).unwrap(),
            ))
        };
        assert!(!capture_survives(&stream, hold));
        raw!(hipStreamEndCapture(handle => RawStream, &mut 0 => &mut usize));
    });
}

#[test]
fn has_broken_interprocess_events() {
    on(ALL, |_, device, release| {
        let ([stream], waiter) = (streams(device), raw_stream());
        let (_gate, stream) = (stream.hold().unwrap(), stream.hip_stream().unwrap());
        let event = raw_event(INTERPROCESS, stream);
        let is_7 = release == "7.0";
        assert_eq!(raw!(hipEventQuery(event => RawEvent)), if is_7 { 600 } else { 0 });
        for record in 1..=33 {
            assert_eq!(raw_wait(waiter, event), u32::from(is_7 && record == 33));
            raw!(hipEventRecord(event => RawEvent, stream => RawStream));
        }
        #[repr(C)]
        struct Handle([u8; 64]);
        assert_eq!(raw!(hipIpcOpenEventHandle(&mut 0 => &mut usize, Handle([7; 64]) => Handle)), 0);
    });
}

#[test]
fn minds_a_capture_that_began_after_a_record() {
    on(&["5.7", "6.2", "7.0", "7.3"], |_, device, release| {
        let [stream] = streams(device);
        let event = raw_event(UNTIMED, stream.hip_stream().unwrap());
        assert!(capture_survives(&stream, || assert_eq!(raw_wait(raw_stream(), event), 905)));
        let ask_relaxed = || {
            raw!(hipThreadExchangeStreamCaptureMode(&mut 2 => &mut u32));
            raw!(hipEventQuery(event => RawEvent));
        };
        assert_eq!(capture_survives(&stream, ask_relaxed), ["5.7", "7.3"].contains(&release));
    });
}

#[test]
fn destroys_an_idle_stream_only_once_other_gates_are_open() {
    on(ALL, |_, device, _| {
        let ([held], idle) = (streams(device), raw_stream());
        let gate = held.hold().unwrap();
        let destroyer = thread::spawn(move || raw!(hipStreamDestroy(idle => RawStream)));
        thread::sleep(MOMENT);
        assert!(!destroyer.is_finished());
        gate.open();
        assert_eq!(destroyer.join().unwrap(), 0);
    });
}

#[test]
fn ruins_other_devices_captures_in_a_wait_for_one() {
    on(ALL, |_, _, release| {
        let [captured] = streams(select("hip:1").unwrap());
        let survives = capture_survives(&captured, || _ = raw!(hipDeviceSynchronize()));
        assert_eq!(survives, release == "5.7");
    });
}
