//! The kit is measured by mutation. One backend passes all of it, and each flaw that is planted in
//! that backend is caught by a case that names the broken rule.
//!
//! `BROKEN_FLAW=GateDoesNothing cargo test --test broken_backends` runs the kit itself on one flaw,
//! and takes the kit's arguments. `BROKEN_FLAW=none` runs it on the unbroken backend.

mod backend;
mod flaws;
mod kit;
mod reports;

use std::env;
use std::process::ExitCode;

use flaws::{CATCHES, Catch, Ending, FLAW};
use libtest_mimic::{Arguments, Failed, Trial};

/// The tests mostly wait for a deadline or a gate, so more run at once than there are cores.
const THREADS: usize = 8;

fn main() -> ExitCode {
    if env::var_os(FLAW).is_some() {
        return kit::main();
    }
    let mut trials = Vec::new();
    // The whole kit is the longest test, so it goes first and in two halves.
    for (half, arguments) in
        [("shared", &["--skip", "isolated::"][..]), ("isolated", &["isolated::"])]
    {
        let name = format!("the_unbroken_backend_passes_the_{half}_cases");
        trials.push(Trial::test(name, move || passes(arguments)));
    }
    trials.extend(reports::TESTS.iter().map(|&(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    }));
    trials.extend(CATCHES.iter().map(|it| {
        Trial::test(format!("{:?} is caught by {}", it.flaw, it.case), move || is_caught(it))
    }));
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn passes(arguments: &[&str]) -> Result<(), Failed> {
    let run = kit::run("none", false, arguments);
    if run.passed { Ok(()) } else { Err(run.output.into()) }
}

/// A check that something does not happen can miss on a stalled machine, but not thrice.
fn is_caught(catch: &Catch) -> Result<(), Failed> {
    catches(catch).or_else(|_| catches(catch)).or_else(|_| catches(catch))
}

/// Only a run that is expected to hang has a short deadline, so slowness never counts as a catch of
/// a flaw that should fail an assertion.
fn catches(&Catch { flaw, ending, rule, case }: &Catch) -> Result<(), Failed> {
    let may_hang = matches!(ending, Ending::Hangs | Ending::FailsOrHangs);
    let run = kit::run(&format!("{flaw:?}"), may_hang, &["--exact", case]);
    let found = match &run.output {
        _ if run.passed => return Err(format!("the case misses it:\n{}", run.output).into()),
        output if output.contains("still running after") => Ending::Hangs,
        // A child that has reported a verdict exits with 1, in Unix's words or in Windows's.
        output if case.starts_with("isolated::") && !output.contains(": 1: ") => Ending::Crashes,
        _ => Ending::Fails,
    };
    let is_as_expected =
        found == ending || (ending == Ending::FailsOrHangs && found != Ending::Crashes);
    match is_as_expected && run.output.contains(&format!("This case checks {rule} of")) {
        true => Ok(()),
        false => Err(format!("expected that it {ending:?} by {rule}:\n{}", run.output).into()),
    }
}
