//! The one list of calls that are illegal in a capture. Each gives the same error on every backend,
//! and the capture goes on.

use std::time::Duration;

use device_sync_core::{Capabilities, Completion, Device, Error, Event, Marker, Result, Stream};
use device_sync_data::{
    DeviceBuffer, DeviceMemoryExt, Graph, GraphArena, HostBuffer, Stopwatch, StreamDataExt, Tracked,
};
use pollster::block_on;

use super::{LEN, add, assert_all, capture_with, on_host, replayed_once};
use crate::rig::{Outcome, Rig, assert_err, on_new_thread};

cases![
    each_call_gives_its_error_and_the_capture_goes_on,
    a_capture_cannot_begin_on_the_default_stream_or_inside_a_launch,
    a_captured_record_cannot_be_waited_for_after_its_capture,
    a_graph_and_an_arena_stay_on_their_device,
];

/// What a call is given, in the middle of a body.
struct Scene<'a> {
    device: Device,
    /// A stream that has joined the capture: its origin in one round, and a side stream in the next.
    joined: &'a Stream,
    outside: &'a Stream,
    blocking: &'a Stream,
    default: &'a Stream,
    /// A stream of a second device, or else of another backend.
    remote: &'a Stream,
    /// Captured work has read this buffer.
    read: &'a mut HostBuffer<u32>,
    /// Captured work has written this buffer.
    written: &'a mut HostBuffer<u32>,
    /// No captured work has touched this buffer, and none may.
    spare: &'a mut HostBuffer<u32>,
    /// An earlier graph, which writes `spare`, and has a temporary where there is device memory.
    graph: &'a mut Graph,
    /// The arena of both that graph and this capture.
    arena: &'a GraphArena,
    /// This was recorded before the capture.
    earlier: &'a Marker,
    /// These two were recorded in the capture.
    marker: Marker,
    event: Event,
    /// These two were made before the capture, where there is device memory.
    on_device: Option<&'a DeviceBuffer<u32>>,
    on_remote: Option<&'a mut DeviceBuffer<u32>>,
}

impl Scene<'_> {
    fn made_here(&self) -> Result<DeviceBuffer<u32>> {
        DeviceBuffer::zeroed(self.joined, LEN)
    }

    fn on_device(&self) -> &DeviceBuffer<u32> {
        self.on_device.expect("the call is listed as needing memory")
    }

    fn launched(&self) -> Result<Tracked<()>> {
        let mut value = Tracked::new(());
        self.joined.access(&mut value).launch(|_| ()).and(Ok(value))
    }

    fn with_blocking(&self) -> Result<&Stream> {
        self.blocking.wait_stream(self.joined).and(Ok(self.default))
    }
}

#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    Memory,
    Gates,
    Timing,
    NativeGraphs,
    NoNativeGraphs,
}

struct Call {
    text: &'static str,
    needs: Needs,
    error: &'static str,
    is_its_error: fn(&Error) -> bool,
    make: fn(&mut Scene<'_>) -> Result<()>,
}

/// Each group is an error, what the backend needs for the calls to be made, and the calls.
macro_rules! calls {
    (|$scene:ident| $($error:ident if $needs:ident { $($call:expr;)* })*) => {
        &[$($(Call {
            text: stringify!($call),
            needs: Needs::$needs,
            error: stringify!($error),
            is_its_error: |error| matches!(error, Error::$error { .. }),
            make: |$scene| $call.map(drop),
        },)*)*]
    };
}

const BRIEF: Duration = Duration::from_millis(1);

const CALLS: &[Call] = calls! { |it|
    // A joined stream takes no untracked host work, and answers no question.
    Capturing if Nothing {
        it.joined.enqueue(|| ());
        it.joined.add_callback(|_| ());
        it.joined.keep_alive(());
        it.joined.query();
        it.joined.synchronize();
        it.joined.clear_error();
        it.joined.wait_gated(&it.marker);
        Completion::new().record(it.joined);
        it.device.synchronize();
    }
    Capturing if Gates {
        it.joined.hold();
        it.joined.wait_gated(it.earlier);
    }
    // Nobody can ask about a captured record.
    Capturing if Nothing {
        it.marker.query();
        it.marker.status();
        it.marker.wait();
        it.marker.wait_timeout(BRIEF);
        it.marker.on_complete(|_| ());
        block_on(it.marker.clone().into_future());
        Marker::wait_any(std::slice::from_ref(&it.marker), BRIEF);
        it.event.query();
        it.event.synchronize();
    }
    // The host cannot wait for captured work.
    Capturing if Nothing {
        it.written.read();
        it.written.read_timeout(BRIEF);
        it.written.write();
        block_on(it.written.ready());
        it.read.write();
        block_on(it.read.ready());
    }
    Capturing if Memory {
        it.on_device().to_vec(it.joined);
        it.on_device().to_vec(it.outside);
        it.made_here()?.to_vec(it.joined);
        block_on(it.made_here()?.ready());
    }
    Capturing if NativeGraphs {
        it.launched()?.read();
        it.launched()?.write();
        block_on(it.launched()?.ready());
    }
    Capturing if Timing {
        Stopwatch::new(it.device).and_then(|mut watch| {
            watch.start(it.joined).and(watch.stop(it.joined)).and_then(|()| watch.elapsed())
        });
    }
    // The default stream cannot take part, and a blocking stream would bring it in.
    Capturing if Nothing {
        it.default.fill(&mut *it.spare, 1);
        it.default.wait(&it.marker);
        it.default.wait_stream(it.joined);
        it.event.block(it.default);
        it.graph.launch(it.default);
        it.with_blocking()?.mark();
        it.with_blocking()?.query();
        it.with_blocking()?.synchronize();
        it.with_blocking()?.enqueue(|| ());
        it.with_blocking()?.wait_stream(it.outside);
        it.with_blocking().and_then(|default| on_new_thread(|| default.mark()));
        it.with_blocking().map(drop).and_then(|()| on_new_thread(|| add(it.default, it.spare, 1)));
    }
    // Captures do not overlap on a thread or on a stream.
    Capturing if Nothing {
        Graph::capture(it.joined, || Ok(()));
        Graph::capture(it.outside, || Ok(()));
        Graph::capture(it.remote, || Ok(()));
        Graph::capture_in(it.arena, it.outside, || Ok(()));
        on_new_thread(|| Graph::capture(it.joined, || Ok(())));
    }
    // Other threads stay out.
    Capturing if Nothing {
        on_new_thread(|| add(it.joined, it.spare, 1));
        on_new_thread(|| it.joined.fill(&mut *it.spare, 1));
        on_new_thread(|| it.joined.copy(&*it.read, &mut *it.spare));
        on_new_thread(|| it.joined.access(&*it.spare).launch(|_| ()));
        on_new_thread(|| it.graph.launch(it.joined));
        on_new_thread(|| it.joined.mark());
        on_new_thread(|| Event::new(it.device.device_type()).record(it.joined));
        on_new_thread(|| it.joined.wait(it.earlier));
        on_new_thread(|| it.joined.wait_stream(it.outside));
        on_new_thread(|| it.outside.wait_stream(it.joined));
        on_new_thread(|| it.outside.wait(&it.marker));
        on_new_thread(|| it.joined.enqueue(|| ()));
        on_new_thread(|| it.joined.query());
        on_new_thread(|| it.joined.synchronize());
        on_new_thread(|| it.marker.wait());
        on_new_thread(|| it.device.synchronize());
    }
    Capturing if Memory {
        it.made_here().and_then(|x| on_new_thread(|| it.outside.copy(&x, &mut *it.spare)));
        it.made_here().and_then(|x| on_new_thread(|| x.to_vec(it.outside)));
    }
    // The closure would run its work at once.
    NoNativeGraphs if NoNativeGraphs {
        it.joined.access(&mut *it.spare).launch(|_| panic!("the closure was called"));
        it.outside.access(&Tracked::new(())).launch(|()| panic!("the closure was called"));
    }
    // A graph has one device.
    WrongGraphDevice if Nothing {
        add(it.remote, it.spare, 1);
        it.remote.fill(&mut *it.spare, 1);
        it.remote.copy(&*it.read, &mut *it.spare);
        it.graph.launch(it.remote);
    }
    WrongGraphDevice if Memory {
        it.joined.copy(&**it.on_remote.as_mut().expect("there is memory"), &mut *it.spare);
        it.joined.copy(&*it.read, &mut **it.on_remote.as_mut().expect("there is memory"));
        it.joined.fill(&mut **it.on_remote.as_mut().expect("there is memory"), 1);
    }
    // The inner graph's temporaries would overwrite the outer one's.
    InUse if Memory {
        it.graph.launch(it.joined);
    }
    // A call that is wrong anywhere does no more harm here.
    LengthMismatch if Nothing {
        it.joined.copy(it.read.slice(1..)?, &mut *it.spare);
    }
    OutOfMemory if Memory {
        DeviceBuffer::<u8>::new(it.joined, 1 << 50);
    }
};

fn remote_device(rig: &Rig) -> Outcome<Device> {
    rig.second_device().or_else(|_| rig.foreign_device())
}

fn each_call_gives_its_error_and_the_capture_goes_on(rig: &Rig) -> Outcome {
    let ([origin, side, outside], device) = (rig.streams()?, rig.device);
    let (blocking, default) = (rig.blocking_stream()?, device.default_stream()?);
    let (remote, earlier) = (Stream::new(remote_device(rig)?)?, outside.mark()?);
    let new = |stream| device.has_memory().then(|| DeviceBuffer::zeroed(stream, LEN)).transpose();
    let (on_device, mut on_remote) = (new(&outside)?, new(&remote)?);
    let (mut read, mut written, mut spare) = (on_host(rig, 1)?, on_host(rig, 0)?, on_host(rig, 0)?);
    let arena = GraphArena::new(device);
    let mut graph =
        Graph::capture_in(&arena, &origin, || new(&origin).and(add(&origin, &mut spare, 1)))?;
    let can_be_made = |call: &&Call| match call.needs {
        Needs::Nothing => true,
        Needs::Memory => device.has_memory(),
        Needs::Gates => device.capabilities().contains(Capabilities::GATES),
        Needs::Timing => device.capabilities().contains(Capabilities::TIMING),
        Needs::NativeGraphs => device.has_native_graphs(),
        Needs::NoNativeGraphs => !device.has_native_graphs(),
    };
    let mut wrong = Vec::new();
    for (call, joined) in
        CALLS.iter().filter(can_be_made).flat_map(|it| [(it, &origin), (it, &side)])
    {
        rig.if_stuck(format!("the call was {}", call.text));
        let captured = Graph::capture_in(&arena, &origin, || {
            origin.copy(&read, &mut written)?;
            add(&side, &mut written, 10)?;
            let mut event = rig.event();
            event.record(joined)?;
            let outcome = (call.make)(&mut Scene {
                device,
                joined,
                outside: &outside,
                blocking: &blocking,
                default: &default,
                remote: &remote,
                read: &mut read,
                written: &mut written,
                spare: &mut spare,
                graph: &mut graph,
                arena: &arena,
                earlier: &earlier,
                marker: joined.mark()?,
                event,
                on_device: on_device.as_ref(),
                on_remote: on_remote.as_mut(),
            });
            if !outcome.as_ref().is_err_and(call.is_its_error) {
                wrong.push(format!("{} gave {outcome:?}, not {}", call.text, call.error));
            }
            add(&origin, &mut written, 100)
        });
        written.write()?.fill(0);
        let replayed = captured
            .and_then(|mut graph| graph.launch(&origin))
            .and_then(|()| Ok([written.read()?[0], spare.read()?[0]]));
        if replayed != Ok([111, 0]) {
            wrong.push(format!("after {}, the replay gave {replayed:?}", call.text));
            spare.write()?.fill(0);
        }
    }
    wrong.dedup();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

fn a_capture_cannot_begin_on_the_default_stream_or_inside_a_launch(rig: &Rig) -> Outcome {
    let [stream, other] = rig.streams()?;
    let capture = |on: &Stream| Graph::capture(on, || panic!("the body was called")).map(drop);
    assert_err!(capture(&rig.device.default_stream()?), Error::Capturing);
    for on in [&stream, &other] {
        assert_err!(stream.access(&Tracked::new(())).launch(|()| capture(on))?, Error::Capturing);
    }
    replayed_once(&stream, || Ok(())).map(drop)
}

fn a_captured_record_cannot_be_waited_for_after_its_capture(rig: &Rig) -> Outcome {
    let ([stream, other], mut event, mut sum) = (rig.streams()?, rig.event(), on_host(rig, 0)?);
    let (mut graph, marker) = capture_with(&stream, || {
        add(&stream, &mut sum, 1).and(event.record(&stream))?;
        stream.mark()
    })?;
    graph.launch(&stream)?;
    let all_are_refused = || {
        let outcomes =
            [other.wait(&marker), event.block(&other), marker.wait(), event.synchronize()];
        assert_eq!(outcomes, [const { Err(Error::Capturing) }; 4]);
    };
    all_are_refused();
    replayed_once(&other, || {
        all_are_refused();
        add(&other, &mut sum, 1)
    })?;
    assert_all(&sum.read()?, 2);
    event.record(&stream)?;
    Ok(event.synchronize()?)
}

fn a_graph_and_an_arena_stay_on_their_device(rig: &Rig) -> Outcome {
    let ([stream], remote) = (rig.streams()?, Stream::new(remote_device(rig)?)?);
    let mut sum = on_host(rig, 0)?;
    let mut graph = replayed_once(&stream, || add(&stream, &mut sum, 1))?;
    let expected = Error::WrongGraphDevice { graph: rig.device, found: remote.device() };
    assert_eq!(graph.launch(&remote), Err(expected));
    let arena = GraphArena::new(remote.device());
    let refused = Graph::capture_in(&arena, &stream, || panic!("the body was called"));
    assert_err!(refused.map(drop), Error::WrongGraphDevice { .. });
    graph.launch(&stream)?;
    assert_all(&sum.read()?, 2);
    Ok(())
}
