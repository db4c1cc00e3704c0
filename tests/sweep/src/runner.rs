//! Running every program at every failure point, each in a forked process.

use std::collections::HashMap;
use std::panic::catch_unwind;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fmt, io, thread};

use libtest_mimic::{Arguments, Failed, Trial};

use crate::ledger::violation;
use crate::model::Style;
use crate::programs::{self, Program};
use crate::world::World;
use crate::{Way, failure};

/// The fewest failure points that a whole sweep may cover.
const LEAST_POINTS: u64 = 2000;
/// How many runs go on at once. They mostly sleep.
const AT_ONCE: usize = 12;
/// A run that takes longer has hung.
const DEADLINE_SECONDS: u32 = 60;
/// A program may rightly wait while threads are refused, so they come back after this.
const THREAD_DROUGHT: Duration = Duration::from_millis(2500);
/// A run's exit code when it passed, and ended before its failure point.
const NOT_REACHED: i32 = 3;

static POINTS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
struct Run {
    style: Style,
    way: Way,
    nth: u64,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at point {}, with backend a {:?}", self.way, self.nth, self.style)
    }
}

/// Runs the sweep as a test binary does, with a test for each program.
pub fn main() -> ExitCode {
    // Forking needs this process to have one thread.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let trials = programs::all().map(|(name, program)| Trial::test(name, move || sweep(program)));
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    let points = POINTS.load(Ordering::Relaxed);
    if arguments.list || conclusion.num_filtered_out > 0 || conclusion.has_failed() {
        return conclusion.exit_code();
    }
    println!("{points} failure points, of at least {LEAST_POINTS}");
    ExitCode::from(u8::from(points < LEAST_POINTS))
}

fn sweep(program: Program) -> Result<(), Failed> {
    // Each series goes on until a run ends before its failure point.
    let styles = [Style::Polled, Style::Notifying];
    let mut series: Vec<_> = styles
        .into_iter()
        .flat_map(|style| Way::ALL.map(|way| Run { style, way, nth: 0 }))
        .collect();
    let (mut running, mut failures) = (HashMap::new(), Vec::new());
    while !(series.is_empty() && running.is_empty()) {
        if let Some(next) = series.first_mut().filter(|_| running.len() < AT_ONCE) {
            next.nth += 1;
            running.insert(start(program, *next)?, *next);
            series.rotate_left(1);
            continue;
        }
        let mut status = 0;
        // SAFETY: `status` is valid to write.
        let child = unsafe { libc::wait(&mut status) };
        let run = running.remove(&child).ok_or_else(io::Error::last_os_error)?;
        match libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status)) {
            Some(0) => _ = POINTS.fetch_add(1, Ordering::Relaxed),
            Some(NOT_REACHED) => series.retain(|it| (it.style, it.way) != (run.style, run.way)),
            _ => {
                let hung = libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGALRM;
                failures.push(format!("{run}{}", if hung { ": it hung" } else { "" }));
                series.clear();
            }
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}

fn start(program: Program, run: Run) -> io::Result<libc::pid_t> {
    // SAFETY: this process has one thread, and the child never returns from here.
    unsafe {
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                libc::alarm(DEADLINE_SECONDS);
                match catch_unwind(|| run_here(program, run)) {
                    Ok(Ok(has_struck)) => libc::_exit(if has_struck { 0 } else { NOT_REACHED }),
                    Ok(Err(error)) => violation(error),
                    Err(_) => violation("a panic reached the program"),
                }
            }
            child => Ok(child),
        }
    }
}

/// Says whether the failure struck.
fn run_here(program: Program, run: Run) -> device_sync::Result<bool> {
    let world = World::new(run.style, run.way)?;
    failure::arm(run.way, run.nth);
    if run.way == Way::ThreadsFromThenOn {
        failure::spawn(|| {
            thread::sleep(THREAD_DROUGHT);
            failure::heal();
        });
    }
    let outcome = program(&world);
    let has_struck = world.check()?;
    // A program that nothing has failed must run to its end.
    outcome.or_else(|error| if has_struck { Ok(()) } else { Err(error) })?;
    Ok(has_struck)
}
