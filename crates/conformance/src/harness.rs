//! Running cases: the command line, deadlines and reporting.

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{env, thread};

use device_sync_core::Error;
use libtest_mimic::{Arguments, Completion, Trial};

use crate::cases::{self, Body, Case};
use crate::child::{CHILD, IGNORED, run_apart};
use crate::rig::Rig;
use crate::subject::Subject;
use crate::verdict::{Ignored, Stop, Verdict};

impl Subject {
    /// Runs the cases as a test binary does, with its command line. [`suite!`](crate::suite) calls this.
    pub fn main(self) -> ExitCode {
        self.main_with(std::env::args_os())
    }

    /// As [`main`](Self::main), for a program that takes some arguments itself. `arguments` start with
    /// its name. Cases that need a process of their own start it again with its whole command line.
    pub fn main_with(self, arguments: impl IntoIterator<Item = std::ffi::OsString>) -> ExitCode {
        main(self, arguments)
    }

    /// Runs the case with this name in this process, if there is one. A fault case leaves the
    /// device unusable.
    pub fn run(&self, name: &str) -> Option<Verdict> {
        cases::all(self).find(|case| case.name == name).map(|case| run_here(self, &case))
    }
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

fn main(subject: Subject, arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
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
            match if case.isolated { run_apart(&case.name) } else { run_here(&subject, &case) } {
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
fn run_here(subject: &Subject, case: &Case) -> Verdict {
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
