//! No fault of AMD's runtime reaches the backend's users.

use super::*;

fn recorded(stream: &Stream, flags: EventFlags) -> Event {
    let mut event = Event::on(stream.device(), flags).unwrap();
    event.record(stream).unwrap();
    event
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

fn elsewhere(body: impl FnOnce() + Send) {
    thread::scope(|scope| scope.spawn(body).join().unwrap());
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
