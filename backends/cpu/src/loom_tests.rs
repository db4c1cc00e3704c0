//! loom models of the queue and its counter. `cargo xtask loom` runs them.

#![allow(clippy::unwrap_used, reason = "tests")]

use std::sync::Arc;

use device_sync_core::backend::{StreamKind, ThreadPool};
use device_sync_core::sync::{AtomicU64, Ordering};
use device_sync_core::{Stream, registry};
use loom::thread::spawn;

use crate::Cpu;
use crate::command::Command;
use crate::counter::{Counter, Point};
use crate::queue::Queue;

/// Explores every schedule with up to this many preemptions. A lost wake-up shows as a deadlock.
fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 20_000);
    builder.check(body);
}

fn queue() -> Arc<Queue> {
    Queue::new(&Arc::new(ThreadPool::new("model", 1)), StreamKind::NonBlocking, false)
}

/// Streams of a backend of their own. Host work can be made only through core.
fn streams<const N: usize>() -> [Stream; N] {
    let device = registry::unlisted(Cpu::new()).device(0).unwrap();
    std::array::from_fn(|_| Stream::new(device).unwrap())
}

#[test]
fn a_sleeper_is_woken_and_sees_what_came_before_the_advance() {
    model(4, || {
        let (counter, written) = (Counter::new(), Arc::new(AtomicU64::new(0)));
        let (point, theirs) = (Point::new(&counter, 2), Arc::clone(&written));
        spawn(move || {
            counter.advance();
            theirs.store(7, Ordering::Relaxed);
            counter.advance();
        });
        assert!(point.sleep(None));
        assert_eq!(written.load(Ordering::Relaxed), 7);
    });
}

#[test]
fn a_waiter_for_an_early_value_does_not_hide_one_for_a_later_value() {
    model(3, || {
        let counter = Counter::new();
        let sleepers =
            [1, 2].map(|value| Point::new(&counter, value)).map(|it| spawn(move || it.sleep(None)));
        counter.advance();
        counter.advance();
        assert!(sleepers.into_iter().all(|sleeper| sleeper.join().unwrap()));
    });
}

#[test]
fn a_push_that_races_with_a_resume_is_run() {
    model(4, || {
        let (queue, gate) = (queue(), Counter::new());
        drop(queue.push([Command::wait(Point::new(&gate, 1))]));
        let opener = spawn(move || gate.advance());
        let time = Arc::default();
        drop(queue.push([Command::stamp(Arc::clone(&time))]));
        opener.join().unwrap();
        assert!(queue.tail().is_none() && time.get().is_some());
    });
}

#[test]
fn a_wait_that_races_with_its_point_leaves_no_queue_behind() {
    model(3, || {
        let ([first, second], gate) = ([queue(), queue()], Counter::new());
        drop(first.push([Command::wait(Point::new(&gate, 1))]));
        let tail = first.tail().unwrap();
        let opener = spawn(move || gate.advance());
        drop(second.push([Command::wait(tail)]));
        opener.join().unwrap();
        assert!(first.tail().is_none() && second.tail().is_none());
    });
}

#[test]
fn tasks_run_in_order_and_across_a_wait_while_the_producer_races_with_the_worker() {
    model(2, || {
        let ([first, second], ran) = (streams(), Arc::new(AtomicU64::new(0)));
        // Relaxed, so that only the queue orders the tasks.
        let task = |number| {
            let ran = Arc::clone(&ran);
            move || assert_eq!(ran.swap(number + 1, Ordering::Relaxed), number)
        };
        first.enqueue(task(0)).unwrap();
        second.wait_stream(&first).unwrap();
        second.enqueue(task(1)).unwrap();
        second.synchronize().unwrap();
        assert_eq!(ran.load(Ordering::Relaxed), 2);
    });
}
