//! What is wrong with each version of AMD's runtime. The tests of `the_fake` show by raw calls that
//! the fake driver has each fault, and the others that it does not reach users.

#![cfg(target_os = "linux")]

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{env, ptr, thread};

use device_sync::hip::{self, Hip, HipEventExt, HipStreamExt, RawEvent, RawStream};
use device_sync::{
    Capabilities, Device, DeviceBuffer, DeviceGuardImpl, Error, Event, EventFlags, Graph,
    HostBuffer, Priority, Stream, StreamDataExt, select,
};
use device_sync_gpu_cases::trap;
use device_sync_process_tests::{Fake, HIP_LIBRARY, in_own_process_with, until};

const MOMENT: Duration = Duration::from_millis(30);
const ALL: &[&str] = &["5.7", "6.2", "7.0"];
/// `hipEventDisableTiming`, and that with `hipEventInterprocess`.
const UNTIMED: u32 = 2;
const INTERPROCESS: u32 = 6;

macro_rules! raw {
    ($name:ident($($argument:expr => $ty:ty),*)) => {
        // SAFETY: the declared types, and the fake driver checks its handles.
        unsafe { hip::symbol::<unsafe extern "C" fn($($ty),*) -> u32>(stringify!($name)).unwrap()($($argument),*) }
    };
}

/// Runs `body` once as each of these runtimes, in a process of its own. It is told which.
fn on(releases: &[&str], body: impl Fn(&Fake, Device, &str)) {
    on_with(releases, &[], body);
}

fn on_with(releases: &[&str], more: &[(&str, &OsStr)], body: impl Fn(&Fake, Device, &str)) {
    let (path, own) = (Fake::path(), env::var(Fake::HIP_RELEASE).ok());
    for release in releases.iter().filter(|it| own.as_deref().is_none_or(|own| own == **it)) {
        let variables = [(HIP_LIBRARY, path.as_os_str()), (Fake::HIP_RELEASE, release.as_ref())];
        in_own_process_with(&[&variables, more].concat(), || {
            let fake = Fake::install();
            fake.set_devices(3);
            body(&fake, select("hip").unwrap(), release);
        });
    }
}

fn streams<const N: usize>(device: Device) -> [Stream; N] {
    [(); N].map(|()| Stream::new(device).unwrap())
}

fn recorded(stream: &Stream, flags: EventFlags) -> Event {
    let mut event = Event::on(stream.device(), flags).unwrap();
    event.record(stream).unwrap();
    event
}

fn raw_stream() -> RawStream {
    let mut stream = RawStream(ptr::null_mut());
    assert_eq!(raw!(hipStreamCreateWithFlags(&mut stream => &mut RawStream, 1 => u32)), 0);
    stream
}

fn raw_event(flags: u32, stream: RawStream) -> RawEvent {
    let mut event = RawEvent(ptr::null_mut());
    assert_eq!(raw!(hipEventCreateWithFlags(&mut event => &mut RawEvent, flags => u32)), 0);
    assert_eq!(raw!(hipEventRecord(event => RawEvent, stream => RawStream)), 0);
    event
}

fn raw_wait(stream: RawStream, event: RawEvent) -> u32 {
    raw!(hipStreamWaitEvent(stream => RawStream, event => RawEvent, 0 => u32))
}

/// Destroys its stream when it is dropped.
struct Owner(RawStream);

impl Drop for Owner {
    fn drop(&mut self) {
        assert_eq!(raw!(hipStreamDestroy(self.0 => RawStream)), 0);
    }
}

fn imported_untimed_event(device: Device) -> Event {
    let theirs = raw_event(UNTIMED, RawStream(ptr::null_mut()));
    // SAFETY: the event is never destroyed.
    unsafe { hip::import_event(device, theirs, EventFlags::empty(), ()) }.unwrap()
}

/// Another library's stream, which its owner destroys.
fn imported(device: Device) -> Stream {
    let theirs = raw_stream();
    // SAFETY: the owner keeps the handle valid.
    unsafe { hip::import_stream(device, theirs, Owner(theirs)) }.unwrap()
}

/// Whether another library's global capture of `stream` ends well after `body`.
fn capture_survives(stream: &Stream, body: impl FnOnce()) -> bool {
    let stream = stream.hip_stream().unwrap();
    assert_eq!(raw!(hipStreamBeginCapture(stream => RawStream, 0 => u32)), 0);
    body();
    raw!(hipStreamEndCapture(stream => RawStream, &mut 0 => &mut usize)) == 0
}

fn elsewhere(body: impl FnOnce() + Send) {
    thread::scope(|scope| scope.spawn(body).join().unwrap());
}

mod the_fake {
    use super::*;

    /// Asserts that `body` makes each of these runtimes abort the process, and say `why`.
    fn aborts(releases: &[&str], why: &str, body: impl FnOnce(Device)) {
        if env::var_os(Fake::HIP_RELEASE).is_some() {
            // SAFETY: the limit is valid to read. The abort is to leave no core file.
            unsafe {
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 })
            };
            return body(select("hip").unwrap());
        }
        for release in releases {
            let mut again = Command::new(env::current_exe().unwrap());
            again.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
            let output = again
                .env(HIP_LIBRARY, Fake::path())
                .env(Fake::HIP_RELEASE, release)
                .output()
                .unwrap();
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
        aborts(&["5.7", "6.2"], "has faulted", |device| {
            trap(&Stream::new(device).unwrap()).unwrap()
        });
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
            assert_eq!(
                raw!(hipIpcOpenEventHandle(&mut 0 => &mut usize, Handle([7; 64]) => Handle)),
                0
            );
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
}

#[test]
fn events_are_asked_about_and_waited_for_after_their_stream_has_gone() {
    on(ALL, |_, device, _| {
        // SAFETY: the per-thread handle is always valid.
        let per_thread =
            || unsafe { hip::import_stream(device, RawStream(ptr::without_provenance_mut(2)), ()) };
        let sources: [&(dyn Fn() -> Stream + Sync); 3] =
            [&|| Stream::new(device).unwrap(), &|| imported(device), &|| per_thread().unwrap()];
        for source in sources {
            let ([waiter], mut events) = (streams(device), Vec::new());
            elsewhere(|| {
                let source = source();
                let flags = [EventFlags::TIMING, EventFlags::TIMING, EventFlags::empty()];
                events.extend(flags.map(|flags| recorded(&source, flags)));
                events[2].hip_event().unwrap();
            });
            for event in &events {
                event.block(&waiter).unwrap();
                assert_eq!(event.query(), Ok(true));
            }
            assert!(events[0].elapsed_ms(&events[1]).unwrap() >= 0.0);
        }
    });
}

#[test]
fn an_imported_untimed_event_keeps_the_stream_that_we_recorded_it_on() {
    on(ALL, |fake, device, _| {
        let (theirs, [waiter]) = (raw_event(UNTIMED, RawStream(ptr::null_mut())), streams(device));
        // SAFETY: the event is never destroyed.
        let mut event =
            unsafe { hip::import_event(device, theirs, EventFlags::empty(), ()) }.unwrap();
        event.record(&imported(device)).and(event.block(&waiter)).unwrap();
        assert_eq!((event.query(), fake.live_streams()), (Ok(true), 2));
        event.record(&waiter).unwrap();
        until(|| fake.live_streams() == 1);
        assert!(capture_survives(&waiter, || assert!(matches!(
            event.query(),
            Ok(true) | Err(Error::Capturing)
        ))));
    });
}

#[test]
fn an_imported_untimed_event_keeps_the_owner_of_a_second_import() {
    on(ALL, |fake, device, _| {
        let (theirs, mut event) = (raw_stream(), imported_untimed_event(device));
        // SAFETY: the stream outlives the first import, and the owner keeps it for the second.
        let (unowned, owned) = unsafe {
            (
                hip::import_stream(device, theirs, ()),
                hip::import_stream(device, theirs, Owner(theirs)),
            )
        };
        drop(unowned.unwrap());
        let owned = owned.unwrap();
        event.record(&owned).and(owned.synchronize()).unwrap();
        drop(owned);
        assert_eq!((event.query(), fake.live_streams()), (Ok(true), 1));
        drop(event);
        until(|| fake.live_streams() == 0);
    });
}

#[test]
fn an_imported_untimed_event_does_not_hide_the_end_of_a_stream_that_it_cannot_keep() {
    on(ALL, |_, device, _| {
        for is_per_thread in [false, true] {
            let (mut untimed, mut ours) = (imported_untimed_event(device), None);
            let [waiter] = streams(device);
            elsewhere(|| {
                let owner = (!is_per_thread).then(|| Owner(raw_stream()));
                let raw =
                    owner.as_ref().map_or(RawStream(ptr::without_provenance_mut(2)), |it| it.0);
                // SAFETY: the import goes before the owner, and before the thread.
                let source = unsafe { hip::import_stream(device, raw, ()) }.unwrap();
                untimed.record(&source).unwrap();
                // A shared event's wait reaches the runtime even when the event has finished.
                ours.insert(recorded(&source, EventFlags::TIMING)).hip_event().unwrap();
                source.synchronize().unwrap();
            });
            ours.unwrap().block(&waiter).and(untimed.block(&waiter)).unwrap();
        }
    });
}

#[test]
fn no_stream_from_before_release_all_is_used_again() {
    on(ALL, |_, device, _| {
        let [dropped, live] = streams(device);
        let handles = [&dropped, &live].map(|stream| stream.hip_stream().unwrap());
        drop(dropped);
        // SAFETY: no other thread uses the backend.
        unsafe { device.device_type().release_all() }.unwrap();
        // This is what a reset of the device does to them.
        drop(handles.map(Owner));
        streams::<2>(device).iter().for_each(|stream| stream.synchronize().unwrap());
    });
}

#[test]
fn another_library_can_ask_about_its_event_after_our_stream_has_gone() {
    on(ALL, |_, device, _| {
        let [ours] = streams(device);
        let theirs = raw_event(UNTIMED, ours.hip_stream().unwrap());
        drop(ours);
        assert_eq!(
            (raw!(hipEventQuery(theirs => RawEvent)), raw_wait(raw_stream(), theirs)),
            (0, 0)
        );
    });
}

#[test]
fn interprocess_events_are_refused_with_the_reason() {
    on(ALL, |_, device, release| {
        assert!(!device.capabilities().contains(Capabilities::IPC));
        let why = if release == "7.0" { "33rd record" } else { "always reads as finished" };
        for error in [
            Event::on(device, EventFlags::INTERPROCESS).unwrap_err(),
            Event::from_ipc_handle(device, &[7; 64]).unwrap_err(),
            Hip::new().open_ipc_event(0, &[7; 64]).unwrap_err(),
        ] {
            assert!(
                matches!(error, Error::Unsupported { .. }) && error.to_string().contains(why),
                "{error}"
            );
        }
    });
}

#[test]
fn a_fault_is_blamed_on_no_device_and_frees_nothing() {
    const CODE: &str = "FAULT_CODE";
    for code in env::var(CODE)
        .map_or(["1", "218", "300", "700", "719", "999"].map(String::from).to_vec(), |own| {
            vec![own]
        })
    {
        on_with(&["7.0"], &[(CODE, code.as_ref())], |fake, device, _| {
            fake.set_hip_fault_code(code.parse().unwrap());
            let ([bad, beside], [healthy]) = (streams(device), streams(select("hip:1").unwrap()));
            let (buffer, busy) = (Arc::new(()), [&beside, &healthy]);
            let _gates = busy.map(|stream| stream.hold().unwrap());
            let markers = busy.map(|stream| stream.mark().unwrap());
            busy.iter().for_each(|stream| stream.keep_alive(Arc::clone(&buffer)).unwrap());
            let _ = trap(&bad);
            for (stream, marker) in busy.into_iter().zip(markers) {
                let kept = stream.keep_alive(Arc::clone(&buffer));
                for error in [marker.wait(), stream.synchronize(), kept].map(Result::unwrap_err) {
                    let is_explained =
                        error.to_string().contains("a GPU of this process has faulted");
                    assert!(matches!(error, Error::Driver(_)) && is_explained, "{error}");
                }
                let _ = stream.wait_callbacks();
            }
            thread::sleep(MOMENT);
            assert_eq!(Arc::strong_count(&buffer), 5);
        });
    }
}

#[test]
fn a_wait_for_a_callback_behind_a_fault_gives_up_and_the_callback_is_kept() {
    on(&["7.0"], |_, device, _| {
        let ([stream], buffer) = (streams(device), Arc::new(()));
        let (gate, held) = (stream.hold().unwrap(), Arc::clone(&buffer));
        trap(&stream).and(stream.add_callback(move |_| drop(held))).unwrap();
        gate.open();
        let error = stream.wait_callbacks().unwrap_err();
        assert!(error.to_string().contains("a GPU of this process has faulted"), "{error}");
        assert_eq!(Arc::strong_count(&buffer), 2);
    });
}

#[test]
fn host_work_that_is_refused_as_the_runtime_stops_never_runs() {
    on(&["7.0"], |fake, device, _| {
        let ([stream], (sender, ran)) = (streams(device), mpsc::channel());
        let gate = stream.hold().unwrap();
        fake.fail_next("after hipStreamAddCallback", 719);
        assert!(matches!(stream.enqueue(move || sender.send(()).unwrap()), Err(Error::Driver(_))));
        gate.open();
        assert!(ran.recv().is_err());
        // The runtime still calls back.
        thread::sleep(MOMENT);
    });
}

#[test]
fn a_record_is_polled_and_waited_for_while_another_library_captures_its_stream() {
    on(ALL, |_, device, release| {
        let ([stream, waiter], buffer) = (streams(device), Arc::new(()));
        let (finished, gate) = (stream.mark().unwrap(), stream.hold().unwrap());
        stream.keep_alive(Arc::clone(&buffer)).unwrap();
        let pending = recorded(&stream, EventFlags::empty());
        assert!(capture_survives(&stream, || {
            waiter.wait(&finished).unwrap();
            assert_eq!(pending.query(), Ok(false));
            thread::scope(|scope| {
                let wait = scope.spawn(|| pending.block(&waiter).unwrap());
                if release == "7.0" {
                    wait.join().unwrap();
                    assert_eq!(waiter.query(), Ok(false));
                } else {
                    // Without graphs, the caller waits in the stream's place.
                    thread::sleep(MOMENT);
                    assert!(!wait.is_finished());
                }
                gate.open();
            });
            waiter.synchronize().unwrap();
            until(|| Arc::strong_count(&buffer) == 1);
        }));
    });
}

#[test]
fn data_from_before_our_own_capture_is_read_on_another_thread_during_it() {
    on(ALL, |_, device, _| {
        let [stream, reader] = streams(device);
        let mut data = DeviceBuffer::<u32>::zeroed(&stream, 1).unwrap();
        let mut copy = HostBuffer::<u32>::zeroed(device, 1).unwrap();
        let gate = stream.hold().unwrap();
        stream.fill(&mut data, 7).unwrap();
        let graph = Graph::capture(&stream, || {
            elsewhere(|| {
                reader.copy(&data, &mut copy).unwrap();
                assert_eq!(reader.query(), Ok(false));
                gate.open();
                assert_eq!(copy.read().unwrap()[0], 7);
            });
            Ok::<_, Error>(())
        });
        graph.unwrap();
    });
}

#[test]
fn an_idle_stream_is_dropped_beside_a_shut_gate_and_used_again() {
    on(ALL, |fake, device, _| {
        let [held] = streams(device);
        let _gate = held.hold().unwrap();
        for _ in 0..100 {
            for (priority, blocking) in
                [(0, false), (0, true), (-1, false), (-9, false), (1, false)]
            {
                let builder = Stream::builder(device).priority(Priority::Level(priority));
                let stream = builder.blocking(blocking).build().unwrap();
                let (handle, mut flags, mut level) = (stream.hip_stream().unwrap(), 9, 9);
                raw!(hipStreamGetFlags(handle => RawStream, &mut flags => &mut u32));
                raw!(hipStreamGetPriority(handle => RawStream, &mut level => &mut i32));
                assert_eq!((flags, level), (u32::from(!blocking), priority.max(-1)));
            }
        }
        assert_eq!(fake.live_streams(), 5);
    });
}

#[test]
fn a_wait_for_one_device_ruins_no_capture_on_another() {
    on(ALL, |fake, device, _| {
        let [captured, held] = streams(select("hip:1").unwrap());
        // While a gate is shut, core does not ask for the backend's fence.
        let _gate = held.hold().unwrap();
        assert!(capture_survives(&captured, || {
            device.synchronize().unwrap();
            fake.fail_next("cuMemAlloc", 2);
            device.synchronize().unwrap();
        }));
    });
}

#[test]
fn two_threads_time_the_same_events_in_opposite_orders() {
    on(ALL, |_, device, _| {
        let [stream] = streams(device);
        let [a, b] = [(); 2].map(|()| recorded(&stream, EventFlags::TIMING));
        let span = a.elapsed_ms(&b).unwrap();
        assert!(span > 0.0);
        thread::scope(|scope| {
            scope.spawn(|| (0..500).for_each(|_| assert_eq!(a.elapsed_ms(&b), Ok(span))));
            (0..500).for_each(|_| assert_eq!(b.elapsed_ms(&a), Ok(-span)));
        });
    });
}

#[test]
fn a_stream_is_asked_about_beside_a_global_capture() {
    on(ALL, |_, device, _| {
        let [captured, other] = streams(device);
        let gate = other.hold().unwrap();
        assert!(capture_survives(&captured, || {
            assert_eq!(other.query(), Ok(false));
            gate.open();
            assert_eq!((other.synchronize(), other.query()), (Ok(()), Ok(true)));
        }));
    });
}

#[test]
fn priorities_are_offered_only_where_they_have_an_effect() {
    on(&["5.7", "7.14", "7.16", "layer"], |_, device, release| {
        let urgent = Stream::builder(device).priority(Priority::Level(-100)).build();
        let range = device.priority_range().unwrap().unwrap();
        if release == "7.16" {
            assert!(urgent.unwrap_err().to_string().contains("DEBUG_HIP_IGNORE_STREAM_PRIORITY"));
            return assert_eq!(range, 0..=0);
        }
        assert_eq!(range, if release == "layer" { -5..=0 } else { -1..=1 });
        assert_eq!(urgent.unwrap().priority_level(), Ok(Some(*range.start())));
    });
}

#[test]
fn the_runtimes_own_switch_brings_priorities_back() {
    on_with(&["7.16"], &[("DEBUG_HIP_IGNORE_STREAM_PRIORITY", "0".as_ref())], |_, device, _| {
        assert!(device.capabilities().contains(Capabilities::PRIORITIES));
    });
}

#[test]
fn a_device_is_chosen_by_its_uuid_if_it_has_one() {
    on(ALL, |fake, _, _| {
        let second = select("hip:GPU-0123456789ABCDE1").unwrap();
        assert_eq!(second.index(), 1);
        assert_eq!(second.uuid().unwrap().unwrap().to_string(), "GPU-0123456789abcde1");
        assert_eq!((select("hip:2").unwrap().uuid(), fake.initialised()), (Ok(None), vec![]));
    });
}

#[test]
fn one_native_stream_is_one_stream_and_a_spare_one_starts_afresh() {
    on(ALL, |_, device, _| {
        // SAFETY: none of these streams is ever destroyed.
        let import = |raw: RawStream| unsafe { hip::import_stream(device, raw, ()) }.unwrap();
        let ([ours], theirs) = (streams(device), raw_stream());
        let (handle, id) = (ours.hip_stream().unwrap(), ours.id());
        assert!(import(handle) == ours && import(theirs) == import(theirs));
        drop(ours);
        let [again] = streams(device);
        assert!(again.hip_stream() == Ok(handle) && again.id() != id);
        assert_eq!(import(handle), again);
    });
}
