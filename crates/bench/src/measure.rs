//! Timing contenders in turn.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{hint, thread};

use crate::Result;

pub(crate) const OURS: &str = "device-sync";

/// One way to do an operation. Calling it takes one sample.
pub(crate) struct Contender<'a> {
    pub(crate) name: &'static str,
    sample: Box<dyn FnMut() -> Result<f64> + 'a>,
}

pub(crate) fn contender<'a>(
    name: &'static str,
    sample: impl FnMut() -> Result<f64> + 'a,
) -> Contender<'a> {
    Contender { name, sample: Box::new(sample) }
}

/// Nanoseconds for each of the `count` things that `work` does. `work` says whether it got the
/// expected answers, so that a failing call cannot look fast.
pub(crate) fn time(count: usize, work: impl FnOnce() -> bool) -> Result<f64> {
    let start = Instant::now();
    let right = work();
    let ns = start.elapsed().as_secs_f64() * 1e9 / count as f64;
    if right { Ok(ns) } else { Err("a call failed, or gave the wrong answer".into()) }
}

/// A contender whose sample is the time of a call, in a batch of `calls`.
pub(crate) fn batch<'a>(
    name: &'static str,
    calls: usize,
    mut call: impl FnMut() -> bool + 'a,
) -> Contender<'a> {
    contender(name, move || time(calls, || (0..calls).all(|_| call())))
}

/// As [`time`], on `threads` threads that start together. Both are given the thread's number, and
/// the result is the mean over the threads.
pub(crate) fn time_on_threads(
    threads: usize,
    count: usize,
    prepare: impl Fn(usize) + Sync,
    work: impl Fn(usize) -> bool + Sync,
) -> Result<f64> {
    let ready = AtomicUsize::new(0);
    let run = |number| {
        prepare(number);
        ready.fetch_add(1, Ordering::SeqCst);
        while ready.load(Ordering::SeqCst) < threads {
            hint::spin_loop();
        }
        time(count, || work(number)).ok()
    };
    let total: Option<f64> = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|number| scope.spawn(move || run(number))).collect();
        running.into_iter().map(|thread| thread.join().ok().flatten()).sum()
    });
    Ok(total.ok_or("a call failed on one of the threads")? / threads as f64)
}

/// A contender's samples.
#[derive(Clone, Copy)]
pub(crate) struct Figure {
    pub(crate) name: &'static str,
    pub(crate) low: f64,
    pub(crate) median: f64,
    pub(crate) high: f64,
}

/// Takes `rounds` samples of each, after a tenth as many that are thrown away. `between` runs
/// untimed after each sample.
pub(crate) fn compare(
    rounds: usize,
    between: &dyn Fn() -> Result,
    contenders: &mut [Contender<'_>],
) -> Result<Vec<Figure>> {
    let (count, warm_up) = (contenders.len(), rounds.div_ceil(10));
    let mut samples = vec![Vec::new(); count];
    for round in 0..warm_up + rounds {
        // The order rotates, so that nobody always runs first.
        for index in (0..count).map(|turn| (round + turn) % count) {
            let Contender { name, sample } = &mut contenders[index];
            let value = sample().map_err(|error| format!("{name}: {error}"))?;
            between()?;
            samples[index].extend((round >= warm_up).then_some(value));
        }
    }
    let figure = |(contender, mut all): (&Contender<'_>, Vec<f64>)| {
        all.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quarter| all[all.len() * quarter / 4]);
        Figure { name: contender.name, low, median, high }
    };
    Ok(contenders.iter().zip(samples).map(figure).collect())
}
