//! Timing contenders in turn.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{array, hint, thread};

use crate::Result;

pub(crate) const OURS: &str = "device-sync";
/// The name of a contender that does only what device-sync cannot do without. It is no peer.
pub(crate) const FLOOR: &str = "floor";

/// One way to do an operation. Calling it takes one sample, which has a value for each of `N` rows.
///
/// Contenders of one name are routes through the same library, and a row shows the best of them.
pub(crate) struct Contender<'a, const N: usize = 1> {
    name: &'static str,
    route: String,
    sample: Box<dyn FnMut() -> Result<[f64; N]> + 'a>,
}

impl<'a, const N: usize> Contender<'a, N> {
    pub(crate) fn new(name: &'static str, sample: impl FnMut() -> Result<[f64; N]> + 'a) -> Self {
        Self { name, route: String::new(), sample: Box::new(sample) }
    }

    /// Names its route.
    pub(crate) fn via(self, route: impl Into<String>) -> Self {
        Self { route: route.into(), ..self }
    }
}

/// A contender for a single row.
pub(crate) fn contender<'a>(
    name: &'static str,
    mut sample: impl FnMut() -> Result<f64> + 'a,
) -> Contender<'a> {
    Contender::new(name, move || Ok([sample()?]))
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

/// A contender's samples for one row.
pub(crate) struct Figure {
    pub(crate) name: &'static str,
    pub(crate) route: String,
    pub(crate) low: f64,
    pub(crate) median: f64,
    pub(crate) high: f64,
}

/// Takes `rounds` samples of each, after a tenth as many that are thrown away, and gives the
/// figures of each row. `between` runs untimed after each sample.
pub(crate) fn compare<const N: usize>(
    rounds: usize,
    between: &dyn Fn() -> Result,
    contenders: &mut [Contender<'_, N>],
) -> Result<[Vec<Figure>; N]> {
    let (count, warm_up) = (contenders.len(), rounds.div_ceil(10));
    let mut samples = vec![Vec::new(); count];
    for round in 0..warm_up + rounds {
        // The order rotates, so that nobody always runs first.
        for index in (0..count).map(|turn| (round + turn) % count) {
            let Contender { name, route, sample } = &mut contenders[index];
            let values = sample().map_err(|error| match route.as_str() {
                "" => format!("{name}: {error}"),
                route => format!("{name} ({route}): {error}"),
            })?;
            between()?;
            samples[index].extend((round >= warm_up).then_some(values));
        }
    }
    Ok(array::from_fn(|row| {
        let figure = |(contender, samples): (&Contender<'_, N>, &Vec<[f64; N]>)| {
            let mut all = Vec::from_iter(samples.iter().map(|values| values[row]));
            all.sort_by(f64::total_cmp);
            let [low, median, high] = [1, 2, 3].map(|quarter| all[all.len() * quarter / 4]);
            Figure { name: contender.name, route: contender.route.clone(), low, median, high }
        };
        contenders.iter().zip(&samples).map(figure).collect()
    }))
}
