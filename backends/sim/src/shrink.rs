//! Finding the few decisions that a failure needs, by running the test again without the others.

use std::time::{Duration, Instant};

use crate::plan::{Decision, Plan, Ran, Release, Trace};

/// The search stops after this many runs or this much time, and reports what it has by then.
const MOST_RUNS: u32 = 200;
const LONGEST: Duration = Duration::from_secs(10);
/// A report with more decisions than this leaves the rest out.
const MOST_LINES: usize = 6;

/// Runs the test under a plan, or else under the failing seed. Gives the trace if it fails alike.
pub(crate) type Rerun<'a> = &'a mut dyn FnMut(Option<Plan>) -> Option<Trace>;

/// The decisions that matter, in words. There are none if the failure cannot be repeated, or if it
/// needs none.
pub(crate) fn shrink(rerun: Rerun<'_>) -> Vec<String> {
    let mut search = Search { rerun, runs: 0, start: Instant::now() };
    let Some((decisions, trace)) = search.minimize() else { return Vec::new() };
    let mut lines = Vec::new();
    for decision in decisions.iter().take(MOST_LINES) {
        let line = search.describe(decision, &decisions, &trace);
        lines.extend(line.filter(|line| !lines.contains(line)));
    }
    if decisions.len() > MOST_LINES {
        lines.push(format!("and {} more", decisions.len() - MOST_LINES));
    }
    lines
}

struct Search<'a> {
    rerun: Rerun<'a>,
    runs: u32,
    start: Instant,
}

impl Search<'_> {
    fn is_spent(&self) -> bool {
        self.runs >= MOST_RUNS || self.start.elapsed() >= LONGEST
    }

    fn fails(&mut self, plan: Plan) -> Option<Trace> {
        self.runs += 1;
        (self.rerun)(Some(plan))
    }

    /// Takes away ever shorter stretches of decisions for as long as the test still fails.
    fn minimize(&mut self) -> Option<(Vec<Decision>, Trace)> {
        let all = (self.rerun)(None)?.decisions();
        let mut kept = all.clone();
        if self.fails(Plan::default()).is_some() {
            return None;
        }
        let mut trace = self.fails(Plan::new(&kept, None))?;
        let mut length = kept.len();
        while length > 1 {
            length = length.div_ceil(2);
            let mut start = 0;
            while start < kept.len() && length < kept.len() && !self.is_spent() {
                let end = kept.len().min(start + length);
                match self.fails(Plan::new(kept[..start].iter().chain(&kept[end..]), None)) {
                    Some(shorter) => {
                        kept.drain(start..end);
                        trace = shorter;
                    }
                    None => start = end,
                }
            }
        }
        // Delaying a piece delays the rest of its stream. The failure is about the last piece whose
        // delay is enough, so each delay moves on to that one.
        for index in 0..kept.len().min(MOST_LINES) {
            let later: Vec<_> = all.iter().filter(|it| it.follows(&kept[index])).collect();
            let mut candidates = &later[..];
            while !candidates.is_empty() && !self.is_spent() {
                let (middle, mut moved) = (candidates.len() / 2, kept.clone());
                moved[index] = candidates[middle].clone();
                match self.fails(Plan::new(&moved, None)) {
                    Some(new) => {
                        (kept, trace, candidates) = (moved, new, &candidates[middle + 1..])
                    }
                    None => candidates = &candidates[..middle],
                }
            }
        }
        Some((kept, trace))
    }

    fn describe(&mut self, decision: &Decision, all: &[Decision], trace: &Trace) -> Option<String> {
        let serial = match decision {
            Decision::LateCallbacks => {
                return Some("callbacks did not run until the host waited for them".into());
            }
            Decision::Stall(it) => return Some(format!("a wait for {} timed out", it.awaited)),
            Decision::Delay { serial, .. } => *serial,
        };
        let words = |ran: &Ran| {
            format!("{} ran {}:{}", trace.labels[&ran.queue], ran.site.file(), ran.site.line())
        };
        let place = trace.ran.iter().position(|ran| ran.serial == serial)?;
        let overtakers: Vec<_> =
            trace.ran[..place].iter().filter(|it| it.serial > serial).collect();
        let delayed = words(&trace.ran[place]);
        if self.is_spent() && !overtakers.is_empty() {
            return Some(format!("later work ran before {delayed}"));
        }
        let mut fails = |release| self.fails(Plan::new(all, Some((serial, release)))).is_some();
        // The culprit is the last piece before which the delayed one would have been in time. If it
        // is also in time just after that piece, then it was the host that came too early.
        let in_time = overtakers.partition_point(|it| !fails(Release::Before(it.serial)));
        Some(match overtakers[..in_time].last().filter(|it| fails(Release::After(it.serial))) {
            Some(culprit) => format!("{} before {delayed}", words(culprit)),
            None => format!("the host went on before {delayed}"),
        })
    }
}
