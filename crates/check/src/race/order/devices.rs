//! A device's streams as a whole, for its default stream and for waits on all of it.

use std::collections::BTreeSet;

use device_sync_core::{Stream, StreamId};

use super::{Clock, Order, SharedPoint, Track};
use crate::hash::HashMap;

/// Streams that are waited for together. Only those with new operations cost a wait anything.
#[derive(Default)]
pub(super) struct Group {
    /// What the other streams have done, also those that are gone.
    settled: Clock,
    active: BTreeSet<StreamId>,
}

#[derive(Default)]
pub(super) struct DeviceStreams {
    pub(super) all: Group,
    /// The blocking streams, which the default stream is one of.
    pub(super) blocking: Group,
    pub(super) defaults: Vec<StreamId>,
}

impl Group {
    /// Adds what its streams have done to `known`, and returns the ends of those with more to do.
    pub(super) fn ends(
        &mut self,
        tracks: &mut HashMap<StreamId, Track>,
        known: &mut Clock,
    ) -> Vec<SharedPoint> {
        let mut ends = Vec::new();
        self.active.retain(|&id| {
            let Some(track) = tracks.get_mut(&id) else { return false };
            ends.extend(track.end(id));
            if track.queue.is_empty() {
                self.settled.join(&track.line.clock);
                track.is_listed = false;
            }
            !track.queue.is_empty()
        });
        known.join(&self.settled);
        ends
    }

    fn retire(&mut self, id: StreamId, track: &Track) {
        if self.active.remove(&id) {
            self.settled.join(&track.line.clock);
        }
    }
}

impl DeviceStreams {
    /// Takes out a stream that is gone.
    pub(super) fn retire(&mut self, id: StreamId, track: &Track) {
        self.all.retire(id, track);
        self.blocking.retire(id, track);
        if track.is_default {
            self.defaults.retain(|default| *default != id);
        }
    }
}

impl Order {
    pub(super) fn list_as_active(&mut self, stream: &Stream) {
        let device = self.devices.entry(stream.device()).or_default();
        device.all.active.insert(stream.id());
        device.blocking.active.extend(stream.is_blocking().then(|| stream.id()));
    }

    /// What the next operation of a blocking or default stream waits for. The part that has been
    /// taken in goes to `past`.
    pub(super) fn implied_waits(&mut self, stream: &Stream, past: &mut Clock) -> Vec<SharedPoint> {
        let device = self.devices.entry(stream.device()).or_default();
        if stream.is_default() {
            let group = &mut device.blocking;
            group.active.remove(&stream.id());
            let ends = group.ends(&mut self.tracks, past);
            // From now on the default stream stands for these.
            for id in std::mem::replace(&mut group.active, [stream.id()].into()) {
                self.tracks.entry(id).and_modify(|track| track.is_listed = false);
            }
            return ends;
        }
        let end_of = |&id: &StreamId| {
            let track = self.tracks.get_mut(&id)?;
            let end = track.end(id);
            if end.is_none() {
                past.join(&track.line.clock);
            }
            end
        };
        device.defaults.iter().filter_map(end_of).collect()
    }
}
