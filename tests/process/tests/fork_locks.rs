//! A child that is forked while other threads are busy in the library.

#![cfg(target_os = "linux")]

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use device_sync::backend::ThreadPool;
use device_sync::cpu::Cpu;
use device_sync::observe::{self, Observation};
use device_sync::{Completion, CompletionStatus, Error, Stream, register, select};
use device_sync_check::{Checker, Trace};
use device_sync_process_tests::{in_child, in_own_process, until};
use device_sync_sim::Sim;

/// Forks many children that run `child`, while a thread runs `busy` without pause.
///
/// The children start no thread. The standard library takes a lock of its own for that, which a
/// thread that is starting or ending in the parent may hold.
fn fork_beside(busy: impl Fn() + Sync, child: impl Fn()) {
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(SeqCst) {
                busy();
            }
        });
        (0..300).for_each(|_| in_child(&child));
        stop.store(true, SeqCst);
    });
}

#[test]
fn the_registry_and_the_observers_are_never_found_locked() {
    in_own_process(|| {
        let observe = || drop(observe::subscribe(Arc::new(|_: &Observation<'_>| ())));
        let busy = || {
            register("cpu", Cpu::new()).unwrap_err();
            observe();
        };
        fork_beside(busy, || {
            register("fresh", Cpu::new()).unwrap();
            observe();
        });
    });
}

#[test]
fn an_inherited_completion_is_never_found_locked() {
    in_own_process(|| {
        let (done, failed) = (Completion::new(), Completion::new());
        failed.set_failed("before the fork").unwrap();
        let cycle = || {
            let _ = done.set_finished();
            done.finish().and(done.reset()).unwrap();
            assert_eq!(failed.status(), CompletionStatus::Failed);
        };
        fork_beside(cycle, cycle);
    });
}

#[test]
fn an_inherited_checker_and_trace_are_never_found_locked() {
    in_own_process(|| {
        let (checker, trace) = (Checker::new(), Trace::start());
        let (buffer, handoff) = (checker.buffer("x"), checker.handoff());
        let use_both = || {
            buffer.clone().write_here();
            handoff.send();
            checker.check().unwrap();
            trace.write(std::io::sink()).unwrap();
        };
        fork_beside(use_both, use_both);
    });
}

#[test]
fn a_child_runs_its_own_callbacks_of_a_completion_and_none_of_its_parents() {
    in_own_process(|| {
        let ([open, busy], (sender, heard), (release, released)) =
            ([(); 2].map(|()| Completion::new()), mpsc::channel(), mpsc::channel::<()>());
        let tell = |name| {
            let sender = sender.clone();
            move |_| sender.send(name).unwrap()
        };
        open.on_complete(tell("parent's")).unwrap();
        busy.on_complete(tell("began")).unwrap();
        busy.on_complete(move |_| _ = released.recv()).unwrap();
        busy.set_finished().unwrap();
        assert_eq!(heard.recv(), Ok("began"));
        thread::sleep(Duration::from_millis(50));
        in_child(|| {
            open.on_complete(tell("child's")).and(open.set_finished()).unwrap();
            assert_eq!(heard.recv(), Ok("child's"));
            busy.on_complete(tell("not behind the parent's")).unwrap();
            assert_eq!(heard.recv(), Ok("not behind the parent's"));
        });
        drop(release);
        open.set_finished().unwrap();
        assert_eq!(heard.recv(), Ok("parent's"));
    });
}

#[test]
fn a_pool_and_the_simulator_start_afresh_in_a_child() {
    in_own_process(|| {
        let pool = ThreadPool::new("mine", 1);
        let use_both = || {
            let (sender, ran) = mpsc::channel();
            pool.spawn(move || sender.send(()).unwrap());
            ran.recv().unwrap();
            let failure = Sim::new().seeds(1).try_run(|ty| {
                Stream::new(ty.device(0)?)?.enqueue(|| resume_unwind(Box::new("found")))
            });
            assert!(failure.unwrap_err().cause.contains("found"));
        };
        use_both();
        thread::sleep(Duration::from_millis(50));
        in_child(use_both);
    });
}

#[test]
fn a_child_that_is_forked_by_a_callback_or_by_host_work_runs_none_of_the_rest() {
    static CHILD: AtomicUsize = AtomicUsize::new(0);
    static IS_CHILD: AtomicBool = AtomicBool::new(false);
    fn fork() {
        thread::sleep(Duration::from_millis(50));
        // SAFETY: the child returns into the library, which is what is being tested.
        match unsafe { libc::fork() } {
            0 => IS_CHILD.store(true, SeqCst),
            child => CHILD.store(child as usize, SeqCst),
        }
    }
    type Queue<'a> = dyn Fn(fn()) -> Result<(), Error> + 'a;
    fn the_rest() {
        assert!(!IS_CHILD.load(SeqCst));
    }
    in_own_process(|| {
        let stream = Stream::new(select("cpu").unwrap()).unwrap();
        let queues: [&Queue<'_>; 2] =
            [&|work| stream.mark()?.on_complete(move |_| work()), &|work| stream.enqueue(work)];
        for queue in queues {
            let (gate, mut status) = (stream.hold().unwrap(), -1);
            queue(fork).and(queue(the_rest)).unwrap();
            gate.open();
            until(|| CHILD.load(SeqCst) != 0);
            // SAFETY: `status` is valid to write. The child ends with its only thread.
            unsafe { libc::waitpid(CHILD.swap(0, SeqCst) as i32, &mut status, 0) };
            assert_eq!(status, 0);
        }
    });
}
