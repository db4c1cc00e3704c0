//! A piece of data's history, as threads and graphs share it.

use std::mem;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use device_sync_core::extension::{self, report};
use device_sync_core::observe::Data;
use device_sync_core::sync::{HAS_CLOCK, SpinMutex, thread};
use device_sync_core::{DeviceType, Error, Result, Stream, StreamId};

use super::{Claims, History, Mode, Needs, Ready, Site, StreamOrder, Use, Uses};

pub(crate) struct SharedHistory {
    pub(super) state: SpinMutex<State>,
    /// The name of the data's type, and the call that made it.
    kind: &'static str,
    pub(crate) made_at: Site,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) history: History,
    pub(super) claims: Claims,
    /// How observers know the data, once one has been told of it.
    observed_as: Option<Data>,
}

impl SharedHistory {
    #[inline]
    pub(crate) fn new(history: History, kind: &'static str, made_at: Site) -> Self {
        Self { state: SpinMutex::new(State { history, ..State::default() }), kind, made_at }
    }

    /// Locks it for `change`, with every replay in the history that conflicts with `mode`. If such a
    /// replay is being queued, this waits for that call to return.
    pub(super) fn with_replays<T>(&self, mode: Mode, change: impl FnOnce(&mut State) -> T) -> T {
        self.with_replays_until(None, mode, change)
            .unwrap_or_else(|| unreachable!("it has no deadline"))
    }

    /// As `with_replays`, and `None` at `deadline`.
    fn with_replays_until<T>(
        &self,
        deadline: Option<Instant>,
        mode: Mode,
        change: impl FnOnce(&mut State) -> T,
    ) -> Option<T> {
        let mut displaced = Vec::new();
        loop {
            let mut state = self.state.lock();
            let Some(rival) = state.claims.rival(mode).map(Arc::clone) else {
                return Some(change(&mut state));
            };
            drop(state);
            let mut replays =
                deadline.map_or_else(|| Some(rival.lock()), |at| rival.lock_until(at))?;
            let mut state = self.state.lock();
            rival.revoke(&mut replays, &mut state, &mut displaced);
            if state.claims.rival(mode).is_none() {
                return Some(change(&mut state));
            }
        }
    }

    /// Claims the data for a new use on `stream`, until `end_use`. Adds to `needs` the uses that the
    /// new one must wait for.
    #[inline]
    pub(crate) fn begin_use(
        &self,
        stream: &Stream,
        order: &StreamOrder,
        mode: Mode,
        needs: &mut Needs,
    ) {
        let mut begin = |State { history, claims, .. }: &mut State| {
            *claims.uses.of(mode) += 1;
            if !history.is_ordered_for(stream.id(), mode) || extension::has_cleared_error(stream) {
                history.collect_needs(stream, order, mode, needs);
            }
        };
        let mut state = self.state.lock();
        if state.claims.lets_pass(mode) {
            return begin(&mut state);
        }
        let gives_turn = state.claims.give_turn();
        drop(state);
        self.after_replays(mode, gives_turn, &mut begin);
    }

    /// As `with_replays`, after a pause for a replay that is waiting for its turn.
    #[cold]
    fn after_replays(&self, mode: Mode, gives_turn: bool, change: &mut dyn FnMut(&mut State)) {
        if gives_turn {
            pause(Duration::from_micros(200));
        }
        self.with_replays(mode, change);
    }

    /// Ends the claim, and adds `new` unless no work was queued.
    #[inline]
    pub(crate) fn end_use(&self, new: Option<&Use>, mode: Mode, displaced: &mut Vec<Use>) {
        let State { history, claims, .. } = &mut *self.state.lock();
        *claims.uses.of(mode) -= 1;
        if let Some(new) = new {
            history.add(new, mode, displaced);
        }
    }

    /// Blocks until the host may access the data in `mode`, and keeps conflicting replays out until
    /// the result is dropped. A read gives the last writer's failure, and a write forgets it.
    ///
    /// `backend` is that of a pool which a fork or the exit can spoil. `bytes` and `site` are for
    /// observers.
    pub(crate) fn lend(
        &self,
        backend: Option<DeviceType>,
        mode: Mode,
        timeout: Duration,
        bytes: Range<usize>,
        site: Site,
    ) -> Result<Loan<'_>> {
        let start = Instant::now();
        let begin = |State { history, claims, .. }: &mut State| {
            if mode != Mode::Read {
                // The caller has `&mut`, so any guard that is still counted has been forgotten.
                claims.guards = Default::default();
            }
            *claims.guards.of(mode) += 1;
            history.conflicts(mode)
        };
        let problem = "another thread's replay was still being queued when the time ran out";
        let (pending, write) = self
            .with_replays_until(start.checked_add(timeout), mode, begin)
            .ok_or(Error::InUse { made_at: self.made_at, problem })?;
        let loan = Loan { history: self, mode, backend };
        for earlier in &pending {
            earlier
                .wait(timeout.saturating_sub(start.elapsed()))
                .map_err(|it| with_timeout(it, timeout))?;
        }
        if mode == Mode::Read {
            write.map_or(Ok(()), |write| write.outcome())?;
        } else {
            let _dropped_unlocked = mem::take(&mut self.state.lock().history);
        }
        self.report_touch(None, bytes, mode, site);
        Ok(loan)
    }

    /// Blocks until the last write has ended, and gives its failure. It keeps no replay out.
    pub(crate) fn wait_for_write(&self, site: Site) -> Result<()> {
        let (pending, write) = self.with_replays(Mode::Read, |it| it.history.conflicts(Mode::Read));
        pending.iter().try_for_each(|it| it.wait(Duration::MAX))?;
        write.map_or(Ok(()), |write| write.outcome())?;
        self.report_touch(None, 0..usize::MAX, Mode::Read, site);
        Ok(())
    }

    /// A future for the end of all its uses so far.
    pub(crate) fn ready(&self) -> Ready {
        Ready::new(Ok(self.with_replays(Mode::Write, |it| it.history.conflicts(Mode::Write))))
    }

    /// All its uses so far, but for the replays of graphs that still hold it.
    pub(crate) fn uses(&self) -> Vec<Use> {
        self.state.lock().history.iter().cloned().collect()
    }

    /// Makes all later uses wait for `uses` too.
    pub(crate) fn inherit(&self, uses: Uses) {
        let mut displaced = Vec::new();
        self.with_replays(Mode::Write, |it| it.history.inherit(uses, &mut displaced));
    }

    /// Keeps the order of the last write, and forgets that it gave the data its contents.
    pub(crate) fn forget_contents(&self) {
        self.state.lock().history.forget_contents();
    }

    #[inline]
    pub(crate) fn report_touch(
        &self,
        stream: Option<&Stream>,
        bytes: Range<usize>,
        mode: Mode,
        site: Site,
    ) {
        if report::is_observed() {
            let new = || Data::new(self.kind, self.made_at);
            let data = *self.state.lock().observed_as.get_or_insert_with(new);
            report::touched(stream, data, bytes, mode != Mode::Read, site);
        }
    }

    /// Tells observers that the data has gone.
    #[inline]
    pub(crate) fn report_drop(&mut self) {
        if let Some(data) = self.state.get_mut().observed_as.take() {
            report::dropped(data);
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut History {
        &mut self.state.get_mut().history
    }

    /// Makes it the history of new data in the same memory, which is free for `owner`.
    #[inline]
    pub(crate) fn pass_on(&mut self, owner: Option<StreamId>, made_at: Site) {
        let State { history, claims, .. } = self.state.get_mut();
        (self.made_at, *claims) = (made_at, Claims::default());
        history.pass_on(owner);
    }
}

/// The host's access to a piece of data. It refuses the replays that conflict with it.
pub(crate) struct Loan<'a> {
    history: &'a SharedHistory,
    mode: Mode,
    backend: Option<DeviceType>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if !self.backend.is_some_and(extension::is_forked_or_exiting) {
            *self.history.state.lock().claims.guards.of(self.mode) -= 1;
        }
    }
}

impl UnwindSafe for Loan<'_> {}
impl RefUnwindSafe for Loan<'_> {}

/// Lets other threads run for about `time`.
pub(super) fn pause(time: Duration) {
    if HAS_CLOCK { std::thread::sleep(time) } else { thread::yield_now() }
}

/// Makes a timeout of one wait among several name the time that the caller allowed for all of them.
pub(super) fn with_timeout(mut error: Error, timeout: Duration) -> Error {
    if let Error::Timeout { after, .. } = &mut error {
        *after = timeout;
    }
    error
}
