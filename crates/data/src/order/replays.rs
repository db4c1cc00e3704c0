//! A replay as one use of all of a graph's data.
//!
//! A graph may hold thousands of buffers, and most are touched by nothing else between two replays.
//! So a replay does not enter itself in their histories. It leaves a [`Link`] in each, which stands
//! for whichever replay is the latest. Whoever next conflicts with a link *revokes* it: that enters
//! the latest replay in the history, and puts the data on the graph's list of unlinked data.
//!
//! A replay waits for the one before it, which orders it for all linked data. It visits only the
//! unlinked. It links either all of those or none, so that it never waits while it keeps others
//! waiting.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use device_sync_core::sync::{Mutex, MutexGuard};
use device_sync_core::{Error, Result, Stream};

use super::shared_history::{self, pause};
use super::{History, Link, Mode, Needs, SharedHistory, StreamOrder, Use, Uses};

/// Data that stays alive for as long as a graph holds it.
pub(crate) trait Held: Send + Sync {
    fn history(&self) -> &SharedHistory;

    /// How many bytes observers are told of.
    fn size(&self) -> usize {
        usize::MAX
    }
}

/// A piece of a graph's data, and what a replay does to it.
pub(crate) type GraphItem = (Arc<dyn Held>, Mode);

/// The part of a graph that its links point to. It is locked while a replay is being queued.
#[derive(Default)]
pub(super) struct Replays {
    /// Everyone takes this on the way to `state`, so that a loop of replays starves nobody.
    turn: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// Each replay is a write here.
    history: History,
    unlinked: Vec<usize>,
}

impl Replays {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        let _turn = self.turn.lock();
        self.state.lock()
    }

    /// `None` if a replay is still being queued at `deadline`.
    pub(super) fn lock_until(&self, deadline: Instant) -> Option<MutexGuard<'_, State>> {
        let mut turn = None;
        loop {
            turn = turn.or_else(|| self.turn.try_lock());
            let state = turn.as_ref().and_then(|_| self.state.try_lock());
            if state.is_some() || Instant::now() >= deadline {
                return state;
            }
            pause(Duration::from_micros(50));
        }
    }

    /// Revokes this graph's link to `data`, if it has one.
    pub(super) fn revoke(
        &self,
        state: &mut State,
        data: &mut shared_history::State,
        displaced: &mut Vec<Use>,
    ) {
        if let Some(Link { index, mode, .. }) = data.claims.unlink(self) {
            if let Some(latest) = state.history.last_write() {
                data.history.add(latest, mode, displaced);
            }
            state.unlinked.push(index);
        }
    }
}

/// All the data of one graph, each piece once.
pub(crate) struct GraphData {
    items: Vec<GraphItem>,
    /// How many of them have `Mode::Write`, and so carry one replay's failure to the next.
    updated: usize,
    replays: Arc<Replays>,
}

/// Why a replay cannot have a piece of data now.
enum Conflict {
    Guard,
    Use,
    Graph,
}

impl GraphData {
    pub(crate) fn new(items: Vec<GraphItem>) -> Self {
        let replays = Arc::<Replays>::default();
        replays.lock().unlinked = (0..items.len()).collect();
        let updated = items.iter().filter(|(_, mode)| *mode == Mode::Write).count();
        Self { items, updated, replays }
    }

    pub(crate) fn items(&self) -> &[GraphItem] {
        &self.items
    }

    /// Claims all the data for a replay on `stream`, and adds to `needs` what that must wait for.
    /// Unless `may_wait`, a use that is being queued may be the caller's own, and is an error.
    pub(crate) fn begin_replay(
        &self,
        stream: &Stream,
        may_wait: bool,
        needs: &mut Needs,
    ) -> Result<OpenReplay<'_>> {
        loop {
            let state = self.replays.lock();
            let mut replay = OpenReplay { data: self, state, linked: 0, doubtful: Vec::new() };
            let Err((index, conflict)) = replay.link_all(stream, needs) else { return Ok(replay) };
            let unlinked = replay.state.unlinked.clone();
            drop(replay);
            needs.clear();
            let made_at = self.items[index].0.history().made_at;
            let in_use = |problem| Err(Error::InUse { made_at, problem });
            match conflict {
                Conflict::Guard => {
                    return in_use(
                        "a guard from read() or write() is live; drop it before a replay",
                    );
                }
                Conflict::Use if !may_wait => {
                    return in_use("a launch has it open; replay the graph outside its closure");
                }
                Conflict::Use => pause(Duration::from_micros(20)),
                Conflict::Graph => {
                    for (data, mode) in unlinked.into_iter().map(|index| &self.items[index]) {
                        data.history().with_replays(*mode, |_| ());
                    }
                }
            }
        }
    }

    fn revoke(&self, state: &mut State, indices: impl IntoIterator<Item = usize>) {
        let mut displaced = Vec::new();
        for index in indices {
            let data = &mut self.items[index].0.history().state.lock();
            self.replays.revoke(state, data, &mut displaced);
        }
    }

    /// Enters the latest replay in every history. Call it before the data is let go.
    pub(crate) fn unlink(&self) {
        self.revoke(&mut self.replays.lock(), 0..self.items.len());
    }
}

/// A replay that has claimed its data. Dropping it before `end` leaves all as it was.
pub(crate) struct OpenReplay<'a> {
    data: &'a GraphData,
    state: MutexGuard<'a, State>,
    /// How many of the unlinked items it has linked.
    linked: usize,
    /// Inputs whose writer may fail. Each replay must inherit that, so they do not stay linked.
    doubtful: Vec<usize>,
}

impl OpenReplay<'_> {
    fn link_all(&mut self, stream: &Stream, needs: &mut Needs) -> Result<(), (usize, Conflict)> {
        let (order, mut still_updated) = (StreamOrder::of(stream), self.data.updated);
        for &index in &self.state.unlinked {
            let (data, mode) = (&self.data.items[index].0, self.data.items[index].1);
            let shared_history::State { history, claims, .. } = &mut *data.history().state.lock();
            if claims.guards.conflicts_with(mode) {
                return Err((index, Conflict::Guard));
            } else if claims.uses.conflicts_with(mode) {
                claims.ask_for_turn();
                return Err((index, Conflict::Use));
            } else if claims.rival(mode).is_some() {
                return Err((index, Conflict::Graph));
            }
            claims.link(Link { replays: Arc::clone(&self.data.replays), index, mode });
            self.linked += 1;
            history.collect_needs(stream, order, mode, needs);
            if mode == Mode::Read && history.may_pass_failure_to(stream.device()) {
                self.doubtful.push(index);
            }
            still_updated -= usize::from(mode == Mode::Write);
        }
        let mode = if still_updated > 0 { Mode::Write } else { Mode::Overwrite };
        self.state.history.collect_needs(stream, order, mode, needs);
        Ok(())
    }

    /// Makes `new` the latest replay. `unjoined` is its work that `new` does not come after, which
    /// there is only if a call has failed.
    pub(crate) fn end(mut self, new: &Use, unjoined: Vec<Use>) {
        let (data, mut displaced) = (self.data, Vec::new());
        self.state.history.add(new, Mode::Write, &mut displaced);
        self.state.unlinked.clear();
        self.linked = 0;
        if unjoined.is_empty() {
            return data.revoke(&mut self.state, mem::take(&mut self.doubtful));
        }
        let mut uses = Uses::default();
        unjoined.into_iter().for_each(|it| uses.add_owned(it, &mut displaced));
        for (item, _) in &data.items {
            let item = &mut item.history().state.lock();
            data.replays.revoke(&mut self.state, item, &mut displaced);
            item.history.inherit(uses.clone(), &mut displaced);
        }
    }
}

impl Drop for OpenReplay<'_> {
    fn drop(&mut self) {
        for &index in &self.state.unlinked[..self.linked] {
            self.data.items[index].0.history().state.lock().claims.unlink(&self.data.replays);
        }
    }
}
