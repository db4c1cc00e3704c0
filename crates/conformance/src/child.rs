//! Running a case in a process of its own.

use std::process::Command;
use std::{env, io};

use crate::verdict::{Outcome, Verdict, ignore};

/// Names the one case that a child process is to run.
pub(crate) const CHILD: &str = "DEVICE_SYNC_KIT_CASE";

/// A child's exit code for an ignored case, with the reason on its standard output.
pub(crate) const IGNORED: u8 = 77;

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
pub(crate) fn run_apart(name: &str) -> Verdict {
    let output = this_program().and_then(|mut me| me.env(CHILD, name).output());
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
