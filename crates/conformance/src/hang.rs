//! What the kit says and does about a case that has run past its deadline.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use device_sync_core::DeviceType;

use crate::subject::Subject;

/// How long the backend has to say what is pending. The stuck call may hold a lock that this needs.
const PATIENCE: Duration = Duration::from_secs(5);

/// The most streams that a report lists.
const MAX_STREAMS: usize = 12;

/// A case's thread has been left behind in this process. It guards no other data.
static HAS_HUNG: AtomicBool = AtomicBool::new(false);

pub(crate) fn has_happened() -> bool {
    HAS_HUNG.load(Ordering::Relaxed)
}

/// Notes the hang, and describes it with the case's own hint and a line for each busy stream.
pub(crate) fn report(subject: &Subject, hint: Option<String>) -> String {
    HAS_HUNG.store(true, Ordering::Relaxed);
    let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
    let pending = subject.ty.clone().map_or_else(|error| error.to_string(), pending);
    format!("still running after {:?}{hint}\n{pending}", subject.deadline)
}

fn pending(ty: DeviceType) -> String {
    let (sender, answer) = mpsc::channel();
    thread::spawn(move || sender.send(ty.pending()).unwrap_or_default());
    match answer.recv_timeout(PATIENCE) {
        Err(_) => "The backend does not answer when it is asked what is pending.".into(),
        Ok(Err(error)) => format!("What is pending could not be asked: {error}"),
        Ok(Ok(all)) if all.is_empty() => {
            "No stream has pending work, so a call has not returned or a waiter was not woken."
                .into()
        }
        Ok(Ok(all)) => {
            let mut lines = vec!["Pending:".to_owned()];
            lines.extend(all.iter().take(MAX_STREAMS).map(|work| format!("  {work}")));
            if all.len() > MAX_STREAMS {
                lines.push(format!("  and {} more streams", all.len() - MAX_STREAMS));
            }
            lines.join("\n")
        }
    }
}
