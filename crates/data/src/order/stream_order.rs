//! What a stream has yet to record, and what it already waits for.

use std::cmp::Reverse;
use std::iter;
use std::sync::{Arc, Weak};
use std::time::Duration;

use device_sync_core::extension::{self, StreamExtension, StreamTimeline, report};
use device_sync_core::sync::SpinMutex;
use device_sync_core::{Marker, Result, Stream};

use smallvec::SmallVec;

use super::{Clock, HotSites, LazyRecord, Need, Needs, Recorded, Site, Use};

#[derive(Default)]
pub(crate) struct StreamOrder(SpinMutex<State>);

#[derive(Default)]
struct State {
    /// The records that have no event yet, by rising number. They are weak, so that one which no
    /// data refers to any more is never made.
    unrecorded: Vec<(u64, Weak<LazyRecord>)>,
    /// New uses may join the last of them. That ends as soon as a record is under way.
    is_open: bool,
    /// The position of the newest use.
    last_position: u64,
    after: Clock,
    /// How many observed uses in a row have found a gate shut.
    gated_uses: u8,
}

impl StreamOrder {
    #[inline]
    pub(crate) fn of(stream: &Stream) -> &Self {
        extension::of_stream(stream)
    }

    /// Whether the stream's next work comes after `earlier` already.
    #[inline]
    pub(super) fn comes_after(&self, earlier: &Use) -> bool {
        self.0.lock().after.covers(earlier.stream_id(), earlier.record.number)
    }

    /// Makes `stream` wait for the uses that it needs, at most once for each other stream.
    pub(crate) fn wait_for(&self, stream: &Stream, needs: &mut Needs, site: Site) -> Result<()> {
        // A stream's latest use stands for its others, except in passing on a failure.
        needs.sort_unstable_by_key(|it| {
            (it.earlier.stream_id(), Reverse(it.earlier.point.position))
        });
        needs.dedup_by(|older, newer| {
            older.earlier.stream_id() == newer.earlier.stream_id() && !older.passes_failure
        });
        // The newest goes first, because a wait for it may imply the others.
        needs.sort_unstable_by_key(|need| Reverse(need.earlier.record.number));
        for Need { earlier, .. } in needs.iter() {
            if earlier.stream_id() == stream.id() || self.comes_after(earlier) {
                continue;
            }
            let Some(Recorded { marker, after }) = earlier.recorded(Duration::MAX)? else {
                continue;
            };
            extension::wait_for_order(stream, marker, site)?;
            // A device that faults drops its waits, so another device's clock proves nothing here.
            let implied = if earlier.device() == stream.device() { after.entries() } else { &[] };
            let clock = &mut self.0.lock().after;
            clock.join(implied.iter().copied().filter(|&(other, _)| other != stream.id()));
            clock.join(iter::once((earlier.stream_id(), earlier.record.number)));
        }
        for Need { earlier, .. } in needs.iter().filter(|need| need.passes_failure) {
            earlier.record.timeline.pass_failure(earlier.point, stream);
        }
        Ok(())
    }

    /// The use for the work that has just been queued on `stream`.
    #[inline]
    pub(crate) fn add_use(&self, stream: &Stream, site: Site, hot_sites: &'static HotSites) -> Use {
        let mut state = self.0.lock();
        let open =
            state.unrecorded.last().filter(|_| state.is_open).and_then(|(_, it)| it.upgrade());
        let record = match open {
            Some(open) if open.timeline.is_current_on(stream) => open,
            _ => state.open_new(LazyRecord::new(StreamTimeline::of(stream), hot_sites)),
        };
        let point = record.timeline.take_point();
        state.last_position = point.position;
        drop(state);

        let is_hot = hot_sites.is_hot(site);
        if is_hot || !extension::may_record_late(stream) || self.records_for_observers(stream) {
            if is_hot {
                let _ = record.guessed_for.set(site);
            }
            // The work is queued whatever this gives. If it fails, whoever needs the record tries
            // again.
            let _ = self.record(stream, site);
        }
        Use { record, point, site }
    }

    /// Whether a use is recorded only so that observers hear of the waits for it. Few are while a
    /// gate is shut, since the program has left no room for them in the stream's queue.
    #[inline]
    fn records_for_observers(&self, stream: &Stream) -> bool {
        const MOST_BEHIND_GATES: u8 = 16;
        if !report::is_observed() {
            return false;
        }
        let is_gated = extension::has_shut_gate(stream.device().device_type());
        let mut state = self.0.lock();
        state.gated_uses = if is_gated { state.gated_uses.saturating_add(1) } else { 0 };
        let has_room = state.gated_uses <= MOST_BEHIND_GATES;
        drop(state);
        if !has_room {
            report::use_left_unrecorded(stream);
        }
        has_room
    }

    /// Records an event for all uses that have none.
    pub(super) fn record(&self, stream: &Stream, site: Site) -> Result<()> {
        self.record_uses(0, &|| extension::mark(stream, site))
    }
}

impl State {
    #[inline(never)]
    fn open_new(&mut self, record: LazyRecord) -> Arc<LazyRecord> {
        let record = Arc::new(record);
        while self.unrecorded.pop_if(|(_, last)| last.strong_count() == 0).is_some() {}
        self.unrecorded.push((record.number, Arc::downgrade(&record)));
        self.is_open = true;
        record
    }
}

impl StreamExtension for StreamOrder {
    fn record_uses(&self, ended: u64, mark: &dyn Fn() -> Result<Marker>) -> Result<()> {
        let mut state = self.0.lock();
        let Some(&(newest, _)) = state.unrecorded.last().filter(|_| state.last_position > ended)
        else {
            return Ok(());
        };
        state.is_open = false;
        // They stay in the list meanwhile, so that a thread which needs one now makes a record too.
        let mut records = SmallVec::<[_; 2]>::new();
        state.unrecorded.iter().filter_map(|(_, it)| it.upgrade()).for_each(|it| records.push(it));
        let after = state.after.clone();
        drop(state);
        if !records.is_empty() {
            let recorded = iter::repeat_n(Recorded { marker: mark()?, after }, records.len());
            for (record, recorded) in records.iter().zip(recorded) {
                let _ = record.recorded.set(recorded);
            }
        }
        self.0.lock().unrecorded.retain(|&(number, _)| number > newest);
        Ok(())
    }
}
