//! The waits that core has told of, and when the timed ones run out.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::time::Instant;

use device_sync_core::registry::simulation::Awaited;

use super::State;
use crate::plan::Stall;
use crate::probe::StallTimer;

pub(super) struct Wait {
    pub(super) awaited: Awaited,
    pub(super) deadline: Option<Instant>,
    /// The reading of the world's clock at which it stalls.
    stalls_at: Option<u64>,
    pub(super) has_run_out: bool,
    pub(super) waker: Option<Waker>,
    /// How often it has been asked about.
    pub(super) polls: u32,
    pub(super) timer: StallTimer,
}

/// The three sets hold the numbers of the timed waits that have not run out.
#[derive(Default)]
pub(super) struct Waits {
    all: BTreeMap<u64, Wait>,
    issued: u64,
    by_age: BTreeSet<u64>,
    by_deadline: BTreeSet<(Instant, u64)>,
    by_clock: BTreeSet<(u64, u64)>,
    /// When a wait last ran out.
    pub(super) last_timeout: Option<Instant>,
}

impl Waits {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut Wait> {
        self.all.get_mut(&number)
    }

    pub(super) fn has_run_out(&self, number: u64) -> bool {
        self.all.get(&number).is_some_and(|wait| wait.has_run_out)
    }

    pub(super) fn is_any_for_a_completion(&self) -> bool {
        self.all.values().any(|wait| matches!(wait.awaited, Awaited::Completion))
    }

    pub(super) fn oldest_timed(&self) -> Option<u64> {
        self.by_age.first().copied()
    }

    /// The earliest deadline, and its wait.
    pub(super) fn earliest(&self) -> Option<(Instant, u64)> {
        self.by_deadline.first().copied()
    }

    pub(super) fn take_wakers(&mut self) -> Vec<Waker> {
        self.all.values_mut().filter_map(|wait| wait.waker.take()).collect()
    }

    /// Returns the wait, to be dropped once the lock is free.
    pub(super) fn remove(&mut self, number: u64) -> Option<Wait> {
        self.stop_timing(number);
        self.all.remove(&number)
    }

    fn stop_timing(&mut self, number: u64) {
        let Some(wait) = self.all.get(&number) else { return };
        self.by_age.remove(&number);
        wait.deadline.map(|deadline| self.by_deadline.remove(&(deadline, number)));
        wait.stalls_at.map(|clock| self.by_clock.remove(&(clock, number)));
    }
}

impl State {
    pub(super) fn begin_wait(&mut self, awaited: Awaited, deadline: Option<Instant>) -> u64 {
        let stalls = self.stalls.as_mut().filter(|_| deadline.is_some());
        let stall = stalls.and_then(|stalls| stalls.decide(&awaited, &self.world));
        let stalls_at = if let Some(Stall::Before(clock)) = stall { Some(clock) } else { None };
        let waits = &mut self.waits;
        waits.issued += 1;
        let (number, timer) = (waits.issued, StallTimer::new());
        waits.by_age.extend(deadline.map(|_| number));
        waits.by_deadline.extend(deadline.map(|deadline| (deadline, number)));
        waits.by_clock.extend(stalls_at.map(|clock| (clock, number)));
        let wait =
            Wait { awaited, deadline, stalls_at, has_run_out: false, waker: None, polls: 0, timer };
        waits.all.insert(number, wait);
        if matches!(stall, Some(Stall::AtOnce)) {
            self.time_out(number);
        }
        number
    }

    /// Makes a wait run out, and queues a job that wakes its task.
    pub(super) fn time_out(&mut self, number: u64) {
        self.waits.stop_timing(number);
        self.waits.last_timeout = Some(Instant::now());
        if let Some(wait) = self.waits.get_mut(number) {
            wait.has_run_out = true;
            if let Some(waker) = wait.waker.take() {
                self.jobs.push(None, Box::new(|| waker.wake()));
            }
        }
    }

    /// Makes one wait run out whose stall is due before the next piece, and says if there was one.
    pub(super) fn stall_if_due(&mut self) -> bool {
        let first = self.waits.by_clock.first().copied();
        let due = first.filter(|&(clock, _)| clock <= self.world.clock());
        due.inspect(|&(_, number)| self.time_out(number)).is_some()
    }
}
