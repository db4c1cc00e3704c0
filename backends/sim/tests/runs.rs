//! What a run does, and says.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use device_sync_core::{Completion, DeviceType, Error, Event, Result, Stream};
use device_sync_sim::Sim;

const BRIEF: Duration = Duration::from_millis(25);

fn named<const N: usize>(ty: DeviceType, names: [&str; N]) -> [Stream; N] {
    names.map(|name| Stream::builder(ty.device(0).unwrap()).name(name).build().unwrap())
}

/// For each schedule, the order in which three streams' work and the host's steps happen.
fn orders(sim: Sim) -> Vec<String> {
    let mut logs = Vec::new();
    sim.run(|ty| {
        let (streams, log) = (named(ty, ["a", "b", "c"]), Arc::new(Mutex::new(String::new())));
        for step in 0..12 {
            let (stream, theirs) = (&streams[step % 3], Arc::clone(&log));
            stream.enqueue(move || theirs.lock().unwrap().push(['a', 'b', 'c'][step % 3]))?;
            match step {
                4 => streams[2].wait_stream(stream)?,
                7 => while !stream.query()? {},
                9 => stream.mark()?.wait()?,
                _ => {}
            }
            log.lock().unwrap().push('.');
        }
        logs.push(log);
        Ok(())
    });
    logs.iter().map(|log| log.lock().unwrap().clone()).collect()
}

#[test]
fn schedules_range_from_lazy_to_eager_and_starve_each_stream() {
    let all = orders(Sim::new().seeds(200));
    assert_eq!(all[0], ".......bbb..aaaa...bcccc");
    assert_eq!(all[1], "a.b.c.".repeat(4));
    assert_eq!(all[2], ".b.c..b.c..b.c.aaaa.b.c.");
    assert!(all[4].ends_with("cccc"));
    assert!(all.iter().all(|order| order.len() == 24), "what was left queued has run");
    assert!(all.iter().collect::<BTreeSet<_>>().len() > 60);
}

#[test]
fn a_seed_replays_exactly_and_runs_in_parallel_do_not_see_each_other() {
    let all = orders(Sim::new().seeds(60));
    thread::scope(|scope| {
        for thread in 0..4 {
            let all = &all;
            scope.spawn(move || {
                for seed in (thread..60).step_by(4) {
                    assert_eq!(
                        orders(Sim::new().seed(seed)),
                        [all[seed as usize].clone()],
                        "seed {seed}"
                    );
                }
            });
        }
    });
}

#[test]
fn work_that_has_woken_the_host_has_ended_by_its_next_call() {
    for _ in 0..100 {
        Sim::new().seed(0).run(|ty| {
            let [a] = named(ty, ["a"]);
            a.add_callback(|_| ()).and_then(|()| a.wait_callbacks())?;
            a.query().map(|done| assert!(done))
        });
    }
}

#[test]
fn each_kind_of_failure_gives_its_cause_and_seed() {
    let cause = |test: fn(&Stream) -> Result<()>| {
        let failure = Sim::new().seed(7).try_run(|ty| test(&named(ty, ["a"])[0])).unwrap_err();
        assert!(failure.to_string().contains("DEVICE_SYNC_SEED=7") && failure.seed == Some(7));
        failure.cause
    };
    assert_eq!(cause(|_| panic!("own")), "the test panicked: own");
    assert_eq!(cause(|_| Err(Error::NotTimed)), Error::NotTimed.to_string());
    assert!(cause(|a| a.enqueue(|| panic!("left queued"))).ends_with("panicked: left queued"));
    assert_eq!(cause(|a| a.mark()?.on_complete(|_| panic!("late"))), "a callback panicked: late");
}

#[test]
fn options_that_would_test_nothing_are_refused() {
    for sim in [Sim::new().seeds(0), Sim::new().devices(0), Sim::new().devices(usize::MAX)] {
        assert_eq!(sim.try_run(|_| ()).unwrap_err().seed, None);
    }
}

#[test]
fn a_program_that_waits_out_of_sight_still_makes_progress() {
    Sim::new().seeds(6).patience(BRIEF * 4).run(|ty| {
        let ([a], (sender, heard), done, flag) = (
            named(ty, ["a"]),
            mpsc::channel(),
            Completion::new(),
            Arc::new(AtomicBool::new(false)),
        );
        let (their_done, their_flag) = (done.clone(), Arc::clone(&flag));
        a.enqueue(move || sender.send(()).unwrap())?;
        heard.recv().unwrap();
        a.enqueue(move || their_done.set_finished().unwrap()).and_then(|()| done.finish())?;
        a.enqueue(|| ()).and_then(|()| pollster::block_on(a.mark()?))?;
        a.enqueue(move || their_flag.store(true, SeqCst))?;
        while !flag.load(SeqCst) {}
        Ok(())
    });
}

#[test]
fn a_sleep_is_no_wait() {
    let failure = Sim::new().try_run(|ty| {
        let ([a], flag) = (named(ty, ["a"]), Arc::new(AtomicBool::new(false)));
        let theirs = Arc::clone(&flag);
        a.enqueue(move || theirs.store(true, SeqCst)).unwrap();
        thread::sleep(Duration::from_millis(10));
        assert!(flag.load(SeqCst));
    });
    assert_eq!(failure.unwrap_err().seed, Some(0));
}

#[test]
fn every_kind_of_endless_wait_fails_with_its_chain() {
    let waits: [fn(&Stream) -> Result<()>; 7] = [
        |stream| stream.add_callback(|_| ()).and_then(|()| stream.wait_callbacks()),
        Stream::synchronize,
        |stream| stream.mark()?.wait(),
        |stream| stream.device().synchronize(),
        |stream| pollster::block_on(stream.mark()?),
        |stream| stream.keep_alive(()).and_then(|()| stream.wait_callbacks()),
        |stream| loop {
            stream.query()?;
        },
    ];
    for wait in waits {
        let failure = Sim::new().patience(BRIEF).try_run(|ty| {
            let [copy, compute] = named(ty, ["copy", "compute"]);
            let _gate = copy.hold()?;
            // Ignored, and the run fails all the same.
            let _ = compute.wait_stream(&copy).and_then(|()| wait(&compute));
            Ok(())
        });
        let cause = failure.unwrap_err().cause;
        let parts = [
            "wait for ever",
            "\"compute\"",
            "waits for",
            "\"copy\"",
            concat!("gate made at ", file!()),
        ];
        assert!(parts.map(|part| cause.find(part).expect(&cause)).is_sorted(), "{cause}");
    }
}

#[test]
fn a_timeout_and_a_gate_that_another_thread_opens_are_no_deadlock() {
    Sim::new().seeds(3).patience(Duration::from_secs(30)).run(|ty| {
        let [a] = named(ty, ["a"]);
        let gate = a.hold()?;
        assert!(matches!(a.mark()?.wait_timeout(BRIEF), Err(Error::Timeout { .. })));
        thread::spawn(move || (thread::sleep(BRIEF), gate.open()));
        a.synchronize()
    });
}

#[test]
fn a_fault_comes_after_the_given_work_and_is_gone_in_the_next_schedule() {
    for count in [0, 3] {
        Sim::new().devices(2).seeds(20).fault_after(count).run(|ty| {
            let (a, other, ran) = (
                ty.device(0)?.default_stream()?,
                Stream::new(ty.device(1)?)?,
                Arc::new(AtomicU32::new(0)),
            );
            let queued = (0..5).try_for_each(|_| {
                let ran = Arc::clone(&ran);
                a.enqueue(move || _ = ran.fetch_add(1, SeqCst))
            });
            assert!(matches!(queued.and_then(|()| a.synchronize()), Err(Error::DeviceFault(_))));
            assert_eq!(u64::from(ran.load(SeqCst)), count);
            other.enqueue(|| ()).and_then(|()| other.synchronize())
        });
    }
}

#[test]
fn the_given_creation_fails_in_every_schedule() {
    Sim::new().seeds(5).fail_stream_creation(2).fail_event_creation(2).run(|ty| {
        let device = ty.device(0)?;
        let [a, refused, b] = [(); 3].map(|()| Stream::new(device));
        assert!(matches!(refused, Err(Error::Driver(_))));
        let (a, mut event) = (a?, Event::new(ty));
        b?.wait_stream(&a)?;
        assert!(matches!(event.record(&a), Err(Error::Driver(_))) && event.version() == 0);
        event.record(&a)
    });
}

#[test]
fn the_failing_creation_does_not_hang_on_when_an_event_was_let_go() {
    Sim::new().fail_event_creation(2).run(|ty| {
        let [a] = named(ty, ["a"]);
        a.keep_alive(()).and_then(|()| a.wait_callbacks())?;
        assert!(matches!(a.mark(), Err(Error::Driver(_))));
        Ok(())
    });
}

#[test]
fn host_work_that_waits_for_another_streams_is_a_deadlock_only_with_a_gpus_limits() {
    let test = |ty| {
        let ([a, b], (sender, heard)) = (named(ty, ["a", "b"]), mpsc::channel());
        a.enqueue(move || heard.recv().unwrap_or_default())?;
        b.enqueue(move || sender.send(()).unwrap_or_default())?;
        a.synchronize()
    };
    Sim::new().seeds(4).run(test);
    let failure = Sim::new().gpu_limits().patience(BRIEF).try_run(test).unwrap_err();
    assert!(failure.cause.contains("the one thread that all streams share"), "{failure}");
}

#[test]
fn a_queue_fills_only_with_a_gpus_limits() {
    let fill = |sim: Sim, held: bool| {
        let mut queued = 0;
        let outcome = sim.seeds(1).try_run(|ty| {
            let [a] = named(ty, ["a"]);
            let _gate = held.then(|| a.hold());
            (0..1100).try_for_each(|_| a.enqueue(|| ()).map(|()| queued += 1))
        });
        (queued, outcome.is_err_and(|failure| failure.cause.contains("is full")))
    };
    assert_eq!(fill(Sim::new(), true), (1100, false));
    assert_eq!(fill(Sim::new().gpu_limits(), false), (1100, false));
    assert_eq!(
        fill(Sim::new().gpu_limits().patience(BRIEF), true),
        (Sim::GPU_QUEUE_DEPTH - 1, true)
    );
}

#[test]
fn a_stream_from_an_earlier_schedule_is_refused() {
    let mut kept = None;
    let failure = Sim::new()
        .try_run(|ty| kept.get_or_insert_with(|| named(ty, ["kept"]))[0].enqueue(|| ()))
        .unwrap_err();
    assert!(failure.seed == Some(1) && failure.cause.contains("earlier schedule"), "{failure}");
}

#[test]
fn safe_calls_to_the_backend_refuse_what_it_does_not_have() {
    use device_sync_core::DeviceGuardImpl;
    let (ours, theirs) = (Sim::new().backend(), Sim::new().devices(9).backend());
    let (stream, event) = (
        theirs.create_stream(8, &Default::default()).unwrap(),
        theirs.create_event(0, &Default::default()).unwrap(),
    );
    let own = ours.create_stream(0, &Default::default()).unwrap();
    let refused = [
        ours.create_stream(1, &Default::default()).map(drop),
        ours.synchronize_device(1),
        ours.query_stream(&stream).map(drop),
        ours.hold(&stream).map(drop),
        ours.query_event(&event).map(drop),
        ours.record_event(&event, &own).map(drop),
        ours.block_event(&event, &own),
    ];
    assert!(refused.iter().all(Result::is_err), "{refused:?}");
}

#[test]
fn a_fault_far_down_a_long_list_of_devices_frees_nothing_early() {
    Sim::new().devices(130).seeds(4).run(|ty| {
        let [user, middle, last] = [ty.device(1)?, ty.device(129)?, ty.device(1)?].map(Stream::new);
        let (user, middle, last, buffer) = (user?, middle?, last?, std::sync::Arc::new(()));
        let _gate = user.hold()?;
        middle.wait_stream(&user).and(last.wait_stream(&middle))?;
        device_sync_sim::queue_fault(&Stream::new(middle.device())?)?;
        last.keep_alive(buffer.clone()).and(last.wait_callbacks())?;
        assert_eq!(std::sync::Arc::strong_count(&buffer), 2);
        Ok(())
    });
}
