//! Running cases: the command line, deadlines and reporting.

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{env, thread};

use device_sync_core::Error;
use libtest_mimic::{Arguments, Completion, Trial};
use parking_lot::Mutex;

use crate::cases::{self, Body, Case};
use crate::child::{CHILD, GATES_STALL, IGNORED, run_apart};
use crate::rig::Rig;
use crate::subject::Subject;
use crate::verdict::{Ignored, Stop, Verdict};
use crate::{hang, system};

impl Subject {
    /// Runs the cases as a test binary does, with its command line. [`suite!`](crate::suite) calls this.
    pub fn main(self) -> ExitCode {
        self.main_with(std::env::args_os())
    }

    /// As [`main`](Self::main), for a program that takes some arguments itself. `arguments` start with
    /// its name. Cases that need a process of their own, as all do after a failure, start it again
    /// with its whole command line.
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
    let code = match env::var(CHILD) {
        Ok(name) => run_as_child(subject, &name),
        Err(_) => run_all(subject, arguments),
    };
    if hang::has_happened() && code != ExitCode::SUCCESS {
        system::fail_without_teardown();
    }
    code
}

fn run_as_child(mut subject: Subject, name: &str) -> ExitCode {
    subject.gates_stall = env::var_os(GATES_STALL).is_some();
    let (text, code) = match subject.run(name) {
        Some(Verdict::Passed) => (String::new(), 0),
        Some(Verdict::Ignored(reason)) => (reason, IGNORED),
        Some(Verdict::Failed(reason)) => (reason, 1),
        None => (format!("no case is named {name}"), 1),
    };
    print!("{text}");
    code.into()
}

fn run_all(subject: Subject, arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let run = Arc::new(Mutex::new(Run { subject: subject.clone(), is_spoiled: false }));
    let trial = |case: Case| {
        let run = Arc::clone(&run);
        Trial::ignorable_test(case.name.clone(), move || match run.lock().case(&case) {
            Verdict::Passed => Ok(Completion::Completed),
            Verdict::Ignored(reason) => Ok(Completion::ignored_with(reason)),
            Verdict::Failed(reason) => Err(reason.into()),
        })
    };
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_iter(arguments) };
    libtest_mimic::run(&arguments, cases::all(&subject).map(trial).collect()).exit_code()
}

/// What the cases so far mean for those to come.
struct Run {
    subject: Subject,
    /// A case has failed in this process, and may have left a gate shut, a thread stuck in the
    /// driver or the device faulted. So no other case runs here.
    is_spoiled: bool,
}

impl Run {
    fn case(&mut self, case: &Case) -> Verdict {
        let is_apart = case.isolated || self.is_spoiled;
        let verdict = if is_apart { run_apart } else { run_here }(&self.subject, case);
        if let Verdict::Failed(reason) = &verdict {
            self.is_spoiled |= !is_apart;
            self.subject.gates_stall |= reason.contains(cases::STALL_ADVICE);
        }
        verdict
    }
}

/// Runs the case on a new thread, which has no current device and can be left behind if it hangs.
fn run_here(subject: &Subject, case: &Case) -> Verdict {
    let ((done, ended), (hint, hints)) = (mpsc::channel::<()>(), mpsc::channel());
    let (owned, body, native) = (subject.clone(), case.body, case.native);
    let worker = thread::spawn(move || {
        let _done = done;
        let device = match owned.ty.clone().map(|ty| ty.device(0)) {
            Ok(Ok(device)) => device,
            Ok(Err(why)) if !owned.required => {
                return Err(ignore_unless_required(&owned.name, &why));
            }
            Ok(Err(why)) | Err(why) => return Err(Verdict::Failed(why.to_string())),
        };
        Ok(match body {
            Body::Kit(body) => body(&Rig::new(owned, device, native, hint)),
            Body::Own(body) => body(device).map_err(|error| {
                let verdict =
                    if error.is::<Ignored>() { Verdict::Ignored } else { Verdict::Failed };
                Stop(verdict(error.to_string()))
            }),
        })
    });
    if ended.recv_timeout(subject.deadline) == Err(RecvTimeoutError::Timeout) {
        return case.failed(hang::report(subject, hints.try_iter().last()));
    }
    match worker.join() {
        Ok(Err(without_a_device)) => without_a_device,
        Ok(Ok(Ok(()))) => Verdict::Passed,
        Ok(Ok(Err(Stop(Verdict::Failed(reason))))) => case.failed(reason),
        Ok(Ok(Err(Stop(verdict)))) => verdict,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            case.failed(text.or(panic.downcast_ref().copied()).unwrap_or("panicked").into())
        }
    }
}
