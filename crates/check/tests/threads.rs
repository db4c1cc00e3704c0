//! Correct programs with threads, pools and loops raise no alarm, or are told what they lack.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;

use device_sync_check::{Buffer, Checker, Finding, Handoff};
use device_sync_core::observe::{self, Observation};
use device_sync_core::{Result, Stream, registry};
use device_sync_cpu::Cpu;

fn streams(backend: &str) -> [Stream; 2] {
    let device = registry::register(backend, Cpu::new()).unwrap().device(0).unwrap();
    [(); 2].map(|()| Stream::new(device).unwrap())
}

/// Runs `body` while another thread's `enqueue` on `stream` has been reported and has yet to reach
/// the driver.
fn overtaking_an_enqueue(stream: &Stream, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let ((reported, is_reported), (go, told)) = (mpsc::channel(), mpsc::channel::<()>());
    let (told, id, is_first) = (Mutex::new(told), stream.id(), AtomicBool::new(true));
    let _subscription = observe::subscribe(Arc::new(move |seen: &Observation<'_>| {
        if let Observation::Queued { kind: observe::TaskKind::HostWork(stream), .. } = seen
            && stream.id() == id
            && is_first.swap(false, Relaxed)
        {
            reported.send(()).unwrap();
            let _ = told.lock().unwrap().recv();
        }
    }));
    thread::scope(|scope| {
        let (_go, _) = (go, scope.spawn(|| stream.enqueue(|| ())));
        is_reported.recv().unwrap();
        body()
    })
}

#[test]
fn host_work_that_has_yet_to_reach_the_driver_holds_nothing_up() -> Result<()> {
    let [shared, other] = streams("overtaken");
    type Wait<'a> = &'a dyn Fn(&Buffer) -> Result<()>;
    let waits: [Wait<'_>; 5] = [
        &|_| shared.synchronize(),
        &|_| shared.mark()?.wait(),
        &|_| shared.device().synchronize(),
        &|_| other.wait_stream(&shared).and(other.synchronize()),
        &|buffer| {
            let theirs = buffer.clone();
            other.wait_stream(&shared).and(other.enqueue(move || theirs.read_here()))?;
            other.synchronize()
        },
    ];
    for (index, wait) in waits.into_iter().enumerate() {
        let checker = Checker::new();
        overtaking_an_enqueue(&shared, || {
            let buffer = checker.buffer("mine");
            buffer.write(&shared);
            wait(&buffer).map(|()| buffer.write_here())
        })?;
        assert_eq!(checker.finish(), Ok(()), "wait {index}");
    }
    Ok(())
}

/// The other thread asks while the work is on its way to the driver, and hears its answer only after
/// this thread has asked too.
#[test]
fn one_threads_early_answer_takes_nothing_from_anothers_wait() -> Result<()> {
    let (checker, [stream, _]) = (Checker::new(), streams("askers"));
    let (buffer, id, me) = (checker.buffer("read"), stream.id(), thread::current().id());
    let [queued, other_asked, we_asked] = [(); 3].map(|()| Arc::new(Barrier::new(2)));
    let barriers = [&queued, &other_asked, &we_asked].map(Arc::clone);
    let (release, released) = mpsc::channel();
    let _subscription = observe::subscribe(Arc::new(move |seen: &Observation<'_>| {
        let ([queued, other_asked, we_asked], is_me) = (&barriers, thread::current().id() == me);
        match seen {
            Observation::Queued { .. } if is_me => _ = (queued.wait(), other_asked.wait()),
            Observation::StreamAsked { stream, .. } if is_me && stream.id() == id => {
                _ = we_asked.wait()
            }
            _ => {}
        }
    }));
    thread::scope(|scope| {
        let (stream, theirs) = (&stream, buffer.clone());
        scope.spawn(move || {
            queued.wait();
            let early = stream.mark().unwrap();
            observe::unobserved(|| early.wait()).unwrap();
            let _ = (other_asked.wait(), we_asked.wait());
            early.wait().map(|()| release.send(()).unwrap()).unwrap();
        });
        stream.enqueue(move || released.recv().map(|()| theirs.read_here()).unwrap())?;
        stream.synchronize()
    })?;
    buffer.write_here();
    assert_eq!(checker.finish(), Ok(()));
    Ok(())
}

/// Sends its buffer back to the pool when it is dropped.
struct Lease(Buffer, Option<Handoff>, mpsc::Sender<Buffer>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.1.iter().for_each(Handoff::send);
        self.2.send(self.0.clone()).unwrap();
    }
}

#[test]
fn a_pool_with_no_handoff_is_told_of_it_with_the_line_of_its_keep_alive() -> Result<()> {
    let (checker, [stream, _], (back, pool)) = (Checker::new(), streams("pool"), mpsc::channel());
    let slot = checker.buffer("slot");
    slot.read(&stream);
    let (_, line) = (stream.keep_alive(Lease(slot, None, back))?, line!());
    pool.recv().unwrap().write_here();
    let report = checker.check().unwrap_err();
    let [Finding::Race { relay: Some(relay), .. }] = report.findings[..] else {
        panic!("{report}")
    };
    assert_eq!((relay.file(), relay.line()), (file!(), line));
    assert!(report.to_string().contains(&format!("queued at {relay} orders them")));
    assert!(report.to_string().contains("`Handoff`"));
    Ok(())
}

#[test]
fn a_channel_into_a_callback_is_told_of_its_handoff_too() -> Result<()> {
    let (checker, [stream, _], (go, told)) = (Checker::new(), streams("into"), mpsc::channel());
    let buffer = checker.buffer("input");
    let theirs = buffer.clone();
    stream.mark()?.on_complete(move |_| told.recv().map(|()| theirs.read_here()).unwrap())?;
    buffer.write_here();
    go.send(()).unwrap();
    assert!(checker.finish().unwrap_err().to_string().contains("`Handoff`"));
    Ok(())
}

/// Waits, with no word to the checker, until `value` is the last clone.
fn become_last<T>(value: &Arc<T>) {
    while Arc::strong_count(value) > 1 {
        thread::yield_now();
    }
}

#[test]
fn a_handoff_holds_whoever_drops_the_last_arc() -> Result<()> {
    let (checker, streams, (back, pool)) = (Checker::new(), streams("last"), mpsc::channel());
    let (mut slot, returned) = (checker.buffer("slot"), checker.handoff());
    for host_is_last in [true, false, true] {
        let lease = Arc::new(Lease(slot, Some(returned.clone()), back.clone()));
        let gates = [streams[0].hold()?, streams[1].hold()?];
        for stream in &streams {
            lease.0.read(stream);
            stream.keep_alive(Arc::clone(&lease))?;
        }
        let kept = host_is_last.then_some(lease);
        drop(gates);
        kept.into_iter().for_each(|lease| become_last(&lease));
        slot = pool.recv().unwrap();
        returned.receive();
        slot.write_here();
    }
    assert_eq!(checker.finish(), Ok(()));
    Ok(())
}

#[test]
fn a_buffer_in_an_arc_is_not_freed_in_use_whoever_drops_it_last() -> Result<()> {
    let (checker, [stream, _]) = (Checker::new(), streams("arc"));
    let buffer = Arc::new(checker.buffer("the host is last"));
    buffer.read(&stream);
    stream.keep_alive(Arc::clone(&buffer))?;
    let theirs = Arc::clone(&buffer);
    stream.enqueue(move || theirs.read_here())?;
    become_last(&buffer);
    drop(buffer);

    let (buffer, gate) = (Arc::new(checker.buffer("a worker is last")), stream.hold()?);
    stream.keep_alive(Arc::clone(&buffer))?;
    buffer.read_here();
    drop((buffer, gate));
    assert_eq!(checker.finish(), Ok(()));
    Ok(())
}

/// Passes a buffer of its own along the shared streams, waits, and uses it on the host.
fn correct_round(checker: &Checker, streams: &[Stream; 2], rng: &mut fastrand::Rng) -> Result<()> {
    let (buffer, mut last) = (checker.buffer("own"), &streams[0]);
    for _ in 0..rng.usize(1..3) {
        let stream = &streams[rng.usize(..2)];
        stream.wait_stream(std::mem::replace(&mut last, stream))?;
        let _gate = (rng.u8(..4) == 0).then(|| stream.hold()).transpose()?;
        let inside = rng.bool().then(|| buffer.clone());
        inside.is_none().then(|| buffer.write(stream));
        stream.enqueue(move || inside.iter().for_each(Buffer::write_here))?;
    }
    match rng.u8(..3) {
        0 => last.synchronize(),
        1 => last.mark()?.wait(),
        _ => last.device().synchronize(),
    }
    .map(|()| buffer.write_here())
}

#[test]
fn threads_that_share_plain_blocking_and_default_streams_raise_no_alarm() -> Result<()> {
    let plain = streams("busy");
    let device = plain[0].device();
    let coupled = [Stream::builder(device).blocking(true).build()?, device.default_stream()?];
    for streams in [plain, coupled] {
        let checker = Checker::new();
        thread::scope(|scope| {
            for mut rng in (0..3).map(fastrand::Rng::with_seed) {
                let (checker, streams) = (&checker, &streams);
                scope.spawn(move || {
                    (0..500).for_each(|_| correct_round(checker, streams, &mut rng).unwrap())
                });
            }
        });
        assert_eq!(checker.finish(), Ok(()));
    }
    Ok(())
}
