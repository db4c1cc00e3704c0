//! The CPU backend's threads and queues, at and past their limits.

#![cfg(target_os = "linux")]

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use device_sync::cpu::Cpu;
use device_sync::{Cause, Error, Priority, Stream, select};
use device_sync_process_tests::{in_own_process, thread_names, until};

fn streams(count: usize) -> Vec<Stream> {
    (0..count).map(|_| Stream::new(select("cpu").unwrap()).unwrap()).collect()
}

#[test]
fn a_long_chain_of_waiting_streams_holds_no_thread_and_carries_a_failure() {
    in_own_process(|| {
        let chain = streams(50_000);
        let gate = chain[0].hold().unwrap();
        chain[0].enqueue(|| std::panic::resume_unwind(Box::new("first"))).unwrap();
        chain.windows(2).for_each(|pair| pair[1].wait_stream(&pair[0]).unwrap());
        assert_eq!(thread_names(), [""; 0]);
        gate.open();
        assert!(matches!(chain.last().unwrap().synchronize(), Err(Error::Panicked { .. })));
        until(|| thread_names().is_empty());
    });
}

#[test]
fn streams_past_the_thread_limit_take_turns_and_high_priority_goes_first() {
    in_own_process(|| {
        let (busy, running) = (streams(Cpu::MAX_THREADS), Arc::new(AtomicUsize::new(0)));
        let block = |stream: &Stream| {
            let ((release, released), running) = (mpsc::channel::<()>(), running.clone());
            stream.enqueue(move || _ = (running.fetch_add(1, SeqCst), released.recv())).unwrap();
            release
        };
        let mut releases: Vec<_> = busy.iter().map(block).collect();
        until(|| running.load(SeqCst) == Cpu::MAX_THREADS);

        let (sender, order) = mpsc::channel();
        let _late = [Priority::Normal, Priority::High].map(|priority| {
            let stream = Stream::builder(busy[0].device()).priority(priority).build().unwrap();
            let sender = sender.clone();
            stream.enqueue(move || sender.send(priority).unwrap()).unwrap();
            stream
        });
        assert!(order.recv_timeout(Duration::from_millis(20)).is_err());
        let (workers, others): (Vec<_>, Vec<_>) =
            thread_names().into_iter().partition(|name| name == "dsync-cpu");
        assert_eq!((workers.len(), others), (Cpu::MAX_THREADS, vec!["dsync_timer".into()]));
        releases.pop();
        assert_eq!(order.iter().take(2).collect::<Vec<_>>(), [Priority::High, Priority::Normal]);
    });
}

#[test]
fn a_full_queue_makes_the_producer_wait_and_loses_nothing() {
    in_own_process(|| {
        static QUEUED: AtomicUsize = AtomicUsize::new(0);
        static RAN: AtomicUsize = AtomicUsize::new(0);
        let stream = &streams(1)[0];
        let gate = stream.hold().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..Cpu::QUEUE_DEPTH + 10 {
                    stream.enqueue(|| _ = RAN.fetch_add(1, SeqCst)).unwrap();
                    QUEUED.fetch_add(1, SeqCst);
                }
            });
            // The gate takes one place.
            until(|| QUEUED.load(SeqCst) == Cpu::QUEUE_DEPTH - 1);
            thread::sleep(Duration::from_millis(20));
            assert_eq!(QUEUED.load(SeqCst), Cpu::QUEUE_DEPTH - 1);
            gate.open();
        });
        stream.synchronize().unwrap();
        assert_eq!(RAN.load(SeqCst), Cpu::QUEUE_DEPTH + 10);
    });
}

#[test]
fn the_waits_that_the_default_stream_implies_count_towards_the_queue() {
    in_own_process(|| {
        static MARKED: AtomicUsize = AtomicUsize::new(0);
        let (device, root) = (select("cpu").unwrap(), &streams(1)[0]);
        let blocking = [(); 4].map(|()| Stream::builder(device).blocking(true).build().unwrap());
        let gate = root.hold().unwrap();
        blocking.iter().for_each(|stream| stream.wait_stream(root).unwrap());
        // Each round gives the default stream four new waits, and nothing else.
        let round = move |_| {
            device.default_stream().unwrap().mark().unwrap();
            MARKED.fetch_add(1, SeqCst);
            blocking.iter().for_each(|stream| drop(stream.mark().unwrap()));
        };
        let producer = thread::spawn(move || (0..Cpu::QUEUE_DEPTH / 4 + 10).for_each(round));
        until(|| MARKED.load(SeqCst) == Cpu::QUEUE_DEPTH / 4);
        thread::sleep(Duration::from_millis(20));
        assert_eq!(MARKED.load(SeqCst), Cpu::QUEUE_DEPTH / 4);
        gate.open();
        producer.join().unwrap();
    });
}

#[test]
fn an_implied_wait_that_is_already_queued_takes_no_more_room() {
    in_own_process(|| {
        let device = select("cpu").unwrap();
        let (default, blocking) = (
            device.default_stream().unwrap(),
            Stream::builder(device).blocking(true).build().unwrap(),
        );
        for (held, waiter) in [(&default, &blocking), (&blocking, &default)] {
            let gate = held.hold().unwrap();
            (0..Cpu::QUEUE_DEPTH + 10).for_each(|_| waiter.keep_alive(()).unwrap());
            assert!(!waiter.mark().unwrap().query().unwrap());
            gate.open();
            waiter.wait_callbacks().unwrap();
        }
    });
}

#[test]
fn a_callback_past_the_limit_of_blocked_ones_waits_its_turn() {
    const LIMIT: usize = 512;
    in_own_process(|| {
        let (all, running) = (streams(LIMIT + 1), Arc::new(AtomicUsize::new(0)));
        let block = |stream: &Stream| {
            let ((release, released), running) = (mpsc::channel::<()>(), running.clone());
            let callback = move |_| _ = (running.fetch_add(1, SeqCst), released.recv());
            stream.mark().unwrap().on_complete(callback).unwrap();
            release
        };
        let releases: Vec<_> = all.iter().map(block).collect();
        until(|| running.load(SeqCst) == LIMIT);
        thread::sleep(Duration::from_millis(20));
        assert_eq!(running.load(SeqCst), LIMIT);
        drop(releases);
        until(|| running.load(SeqCst) == LIMIT + 1);
    });
}

#[test]
fn a_thread_that_exits_during_release_all_leaves_no_stale_event_behind() {
    in_own_process(|| {
        for round in 0..40 {
            let (many, (sender, done)) = (streams(500), mpsc::channel());
            let (a, b) = (many[0].clone(), many[1].clone());
            let exiting = thread::spawn(move || {
                a.wait_stream(&b).unwrap();
                drop((a, b));
                sender.send(()).unwrap();
                thread::sleep(Duration::from_micros(250 * round));
            });
            done.recv().unwrap();
            // SAFETY: the other thread has no handle left, and makes no further call.
            unsafe { many[0].device().device_type().release_all() }.unwrap();
            exiting.join().unwrap();
            streams(1)[0].mark().unwrap();
        }
    });
}

#[test]
fn past_256_older_sources_a_report_forgets_the_oldest_wait() {
    in_own_process(|| {
        for (later_sources, chain) in [(8 + 255, 2), (8 + 256, 1)] {
            let (all, waiter) = (streams(1 + later_sources), &streams(1)[0]);
            let _gate = all[0].hold().unwrap();
            all.iter().for_each(|source| waiter.wait_stream(source).unwrap());
            let stuck = waiter.mark().unwrap().wait_timeout(Duration::ZERO);
            assert!(
                matches!(stuck, Err(Error::Timeout { pending, .. }) if (pending[0].chain.len(), pending[0].cause == Cause::Unknown) == (chain, chain == 1))
            );
        }
    });
}
