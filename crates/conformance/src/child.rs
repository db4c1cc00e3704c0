//! Running a case in a process of its own.

use std::io::Read;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io, thread};

use crate::cases::Case;
use crate::subject::Subject;
use crate::verdict::{Outcome, Verdict, ignore};

/// Names the one case that a child process is to run.
pub(crate) const CHILD: &str = "DEVICE_SYNC_KIT_CASE";

/// Tells a child process that a held stream has been seen to hold up the others.
pub(crate) const GATES_STALL: &str = "DEVICE_SYNC_KIT_GATES_STALL";

/// A child's exit code for an ignored case, with the reason on its standard output.
pub(crate) const IGNORED: u8 = 77;

/// How long a child has to start, report and exit, on top of its case's deadline.
const MARGIN: Duration = Duration::from_secs(30);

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

/// Runs the case in a new process, which must also exit cleanly, and in silence if the case is an
/// isolated one.
pub(crate) fn run_apart(subject: &Subject, case: &Case) -> Verdict {
    let (status, said) = match run_child(subject, case) {
        Ok(output) => output,
        Err(error) => return Verdict::Failed(format!("could not start the case: {error}")),
    };
    match status.map(|status| (status.code(), status)) {
        Some((Some(0), _)) if said.is_empty() || !case.isolated => Verdict::Passed,
        Some((Some(code), _)) if code == i32::from(IGNORED) => Verdict::Ignored(said),
        Some((_, status)) => case.failed(format!("{status}: {said}")),
        None => case.failed(format!("its process did not exit, and was killed: {said}")),
    }
}

/// The child's status, or `None` if it had to be killed, and all that it printed.
fn run_child(subject: &Subject, case: &Case) -> io::Result<(Option<ExitStatus>, String)> {
    let ((mut reader, writer), (sender, printed)) = (io::pipe()?, mpsc::channel());
    let mut command = this_program()?;
    command.env(CHILD, &case.name).envs(subject.gates_stall.then_some((GATES_STALL, "1")));
    let mut child =
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    // The command holds this process's copies of the pipe's writing end.
    drop(command);
    thread::spawn(move || {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap_or_default();
        sender.send(String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default();
    });
    if let Ok(said) = printed.recv_timeout(subject.deadline.saturating_add(MARGIN)) {
        return Ok((Some(child.wait()?), said));
    }
    child.kill()?;
    child.wait()?;
    Ok((None, printed.recv_timeout(Duration::from_secs(1)).unwrap_or_default()))
}
