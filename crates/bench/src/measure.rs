//! Timing contenders in turn, and printing the table.

use std::time::Instant;

use crate::Result;

/// Calls in a batch: few enough that the driver's queue never fills.
const BATCH: u32 = 200;
const ROUNDS: usize = 501;
const WARM_UP: usize = 50;

/// One way to do an operation. Calling it runs a batch and gives nanoseconds a call.
pub(crate) type Contender<'a> = Box<dyn FnMut() -> Result<f64> + 'a>;

/// `call` returns whether it gave the expected answer, so that a failing call cannot look fast.
pub(crate) fn contender<'a>(mut call: impl FnMut() -> bool + 'a) -> Contender<'a> {
    Box::new(move || {
        let start = Instant::now();
        let right = (0..BATCH).all(|_| call());
        let ns = start.elapsed().as_secs_f64() * 1e9 / f64::from(BATCH);
        if right { Ok(ns) } else { Err("a call failed, or gave the wrong answer".into()) }
    })
}

pub(crate) fn print_heading() {
    println!("Median ns a call (quartiles) over {ROUNDS} interleaved batches of {BATCH}.\n");
    println!("| operation | driver | cudarc | device-sync | driver / ours | cudarc / ours |");
    println!("|---|---|---|---|---|---|");
}

/// Times the driver, cudarc and device-sync, with `between` run untimed after each batch.
pub(crate) fn print_row(
    name: &str,
    between: &dyn Fn() -> Result<()>,
    mut contenders: [Contender<'_>; 3],
) -> Result<()> {
    let mut samples = [const { Vec::new() }; 3];
    for round in 0..WARM_UP + ROUNDS {
        // The order rotates, so that nobody always runs first.
        for index in (0..3).map(|turn| (round + turn) % 3) {
            let ns = contenders[index]().map_err(|error| format!("{name}: {error}"))?;
            between()?;
            samples[index].extend((round >= WARM_UP).then_some(ns));
        }
    }
    let quartiles = samples.map(|mut all| {
        all.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quarter| all[all.len() * quarter / 4])
    });
    let cells = quartiles.map(|[low, median, high]| format!("{median:.1} ({low:.1} to {high:.1})"));
    let [driver, cudarc, ours] = quartiles.map(|[_, median, _]| median);
    println!("| {name} | {} | {:.2} | {:.2} |", cells.join(" | "), driver / ours, cudarc / ours);
    Ok(())
}
