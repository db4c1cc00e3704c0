//! Running cases: deadlines, processes of their own, and reporting.

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{env, fmt, io, thread};

use device_sync_core::Error;
use libtest_mimic::{Arguments, Completion, Trial};

use crate::Subject;
use crate::cases::{self, Body, Case};
use crate::rig::{Outcome, Rig, Stop, ignore};

/// Names the one case that a child process is to run.
const CHILD: &str = "DEVICE_SYNC_KIT_CASE";
/// A child's exit code for an ignored case, with the reason on its standard output.
const IGNORED: u8 = 77;

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// The backend did what the contract says.
    Passed,
    /// The case could not run, for this reason.
    Ignored(String),
    /// The backend broke the contract, or hung.
    Failed(String),
}

#[derive(Debug)]
struct Ignored(String);

impl fmt::Display for Ignored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Ignored {}

/// The error with which a [case of the backend's own](Subject::case) says that it cannot run.
pub fn ignored(reason: impl Into<String>) -> Box<dyn std::error::Error> {
    Box::new(Ignored(reason.into()))
}

/// The verdict when the backend has no device.
fn ignore_unless_required(backend: &str, why: &Error) -> Verdict {
    let required = env::var("DEVICE_SYNC_REQUIRE").unwrap_or_default();
    if required.split(',').any(|name| name.trim().eq_ignore_ascii_case(backend)) {
        Verdict::Failed(format!("DEVICE_SYNC_REQUIRE names {backend}, but {why}"))
    } else {
        Verdict::Ignored(why.to_string())
    }
}

pub(crate) fn main(subject: Subject, arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    if let Ok(name) = env::var(CHILD) {
        let (text, code) = match subject.run(&name) {
            Some(Verdict::Passed) => (String::new(), 0),
            Some(Verdict::Ignored(reason)) => (reason, IGNORED),
            Some(Verdict::Failed(reason)) => (reason, 1),
            None => (format!("no case is named {name}"), 1),
        };
        print!("{text}");
        return code.into();
    }
    let trial = |case: Case| {
        let subject = subject.clone();
        Trial::ignorable_test(case.name.clone(), move || {
            match if case.isolated { run_apart(&case) } else { run_here(&subject, &case) } {
                Verdict::Passed => Ok(Completion::Completed),
                Verdict::Ignored(reason) => Ok(Completion::ignored_with(reason)),
                Verdict::Failed(reason) => Err(reason.into()),
            }
        })
    };
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_iter(arguments) };
    libtest_mimic::run(&arguments, cases::all(&subject).map(trial).collect()).exit_code()
}

/// Runs the case on a new thread, which has no current device and can be left behind if it hangs.
pub(crate) fn run_here(subject: &Subject, case: &Case) -> Verdict {
    let ((done, ended), (hint, hints)) = (mpsc::channel::<()>(), mpsc::channel());
    let (owned, case) = (subject.clone(), case.clone());
    let worker = thread::spawn(move || {
        let _done = done;
        let ty = owned.ty.clone()?;
        match ty.device(0) {
            Ok(device) => match case.body {
                Body::Kit(body) => body(&Rig::new(owned, device, case.native, hint)),
                Body::Own(body) => body(device).map_err(|error| {
                    let verdict =
                        if error.is::<Ignored>() { Verdict::Ignored } else { Verdict::Failed };
                    Stop(verdict(error.to_string()))
                }),
            },
            Err(why) if owned.required => Err(Stop(Verdict::Failed(why.to_string()))),
            Err(why) => Err(Stop(ignore_unless_required(&owned.name, &why))),
        }
    });
    if ended.recv_timeout(subject.deadline) == Err(RecvTimeoutError::Timeout) {
        let hint = hints.try_iter().last().map(|hint| format!("; {hint}")).unwrap_or_default();
        return Verdict::Failed(format!("still running after {:?}{hint}", subject.deadline));
    }
    match worker.join() {
        Ok(outcome) => outcome.map_or_else(|Stop(verdict)| verdict, |()| Verdict::Passed),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Verdict::Failed(text.or(panic.downcast_ref().copied()).unwrap_or("panicked").into())
        }
    }
}

/// From an isolated case: a command that runs that same case in one more process.
pub(crate) fn this_case_again() -> Outcome<Command> {
    if env::var_os(CHILD).is_none() {
        return ignore("needs a second process, which only `Subject::main` can start");
    }
    Ok(this_program()?)
}

fn this_program() -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1));
    Ok(command)
}

/// Runs the case in a new process, which must also exit cleanly and in silence.
fn run_apart(case: &Case) -> Verdict {
    let output = this_program().and_then(|mut me| me.env(CHILD, &case.name).output());
    let output = match output {
        Ok(output) => output,
        Err(error) => return Verdict::Failed(format!("could not start the case: {error}")),
    };
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    match output.status.code() {
        Some(0) if said.is_empty() => Verdict::Passed,
        Some(code) if code == i32::from(IGNORED) => Verdict::Ignored(said),
        _ => Verdict::Failed(format!("{}: {said}", output.status)),
    }
}
