//! What every case with a gate relies on. It runs with host work, and again with native work.

use std::time::Duration;

use device_sync_core::Error;

use crate::rig::{Outcome, Rig, fail};

cases![a_held_stream_leaves_the_others_running];

/// How long a stream that nothing holds is given, unless the case's deadline is near.
const PATIENCE: Duration = Duration::from_secs(20);

/// Ends the message of a stall, by which the harness also knows one.
pub(crate) const ADVICE: &str = "If streams share a hardware queue, keep each submission back until all that \
    it waits for has been signalled or submitted: see \"Streams that share a hardware queue\" in \
    docs/writing-a-backend.md";

/// No other case needs more than four streams to be independent.
fn a_held_stream_leaves_the_others_running(rig: &Rig) -> Outcome {
    let (stamps, streams) = (rig.stamps()?, rig.streams::<4>()?);
    rig.if_stuck(format!("a call has stalled behind another stream's gate. {ADVICE}"));
    for (round, free) in streams.iter().enumerate() {
        let mut gates = Vec::new();
        for (index, held) in streams.iter().enumerate().filter(|&(index, _)| index != round) {
            gates.push(rig.hold(held)?);
            // It is often the work behind a gate, and not the gate, that fills a shared queue.
            stamps.stamp(held, 4 * round + index)?;
            held.mark()?;
        }
        stamps.stamp(free, 4 * round + round)?;
        match free.mark()?.wait_timeout(PATIENCE.min(rig.subject.deadline / 2)) {
            Err(Error::Timeout { after, .. }) => {
                return fail(format!(
                    "{free} waits for nothing, yet its work was still pending after {after:?} \
                     while three other streams were held. {ADVICE}"
                ));
            }
            outcome => outcome?,
        }
        drop(gates);
        streams.iter().try_for_each(|stream| stream.synchronize())?;
    }
    Ok(())
}
