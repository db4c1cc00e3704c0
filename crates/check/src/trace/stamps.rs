//! Timed events that say when a stream got to a moment.
//!
//! A driver gives the time between two events as an `f32` of milliseconds, which loses microseconds
//! beyond a few seconds. So each stamp is measured from an *anchor*: an earlier stamp that is near
//! it in time, and whose own time is known.

use std::collections::VecDeque;
use std::sync::Arc;

use device_sync_core::extension::has_shut_gate;
use device_sync_core::{Capabilities, Device, Error, Event, EventFlags, Result, Stream, StreamId};

use super::log::{Log, State};
use super::moments::Time;
use crate::hash::HashMap;

/// The most stamps that a stream has on their way while its queue may not drain.
const MOST_WHILE_HELD: usize = 16;
/// Stamps are read once this many are on their way, so that their events are used again.
const READ_AT_ONCE: usize = 256;
/// A stamp that is more microseconds than this from every anchor becomes one.
const ANCHOR_REACH: f64 = 1e6;
const MOST_ANCHORS: usize = 64;

/// A device's anchors with their times, oldest first. There are none without timing.
type Anchors = VecDeque<(Arc<Event>, f64)>;

#[derive(Default)]
pub(super) struct Stamps {
    anchors: HashMap<Device, Arc<Anchors>>,
    /// Each stream's events that have not been read, with their moments, oldest first.
    pending: HashMap<StreamId, VecDeque<(Arc<Event>, usize)>>,
    count: usize,
    /// How many were still pending when all were last read.
    left: usize,
}

impl Log {
    /// Gets the moment its time, which is when the stream gets to its present end.
    pub(super) fn stamp(&self, stream: &Stream, moment: usize) {
        let event = match stream.is_capturing() {
            Ok(true) => Err(Time::Never),
            Ok(false) if self.is_timed(stream.device()) && self.has_room(stream) => {
                record(stream).map_err(|_| Time::Estimated)
            }
            _ => Err(Time::Estimated),
        };
        let mut state = self.lock();
        let State { stamps, contents, .. } = &mut *state;
        match event {
            Ok(event) => {
                stamps.pending.entry(stream.id()).or_default().push_back((event, moment));
                stamps.count += 1;
            }
            Err(time) => contents.moments[moment].time = time,
        }
        if stamps.count >= READ_AT_ONCE + 2 * stamps.left {
            drop(state);
            self.read_all_stamps();
        }
    }

    /// Gives the device its first anchor, from a stream that is sure to be idle.
    fn is_timed(&self, device: Device) -> bool {
        if let Some(anchors) = self.lock().stamps.anchors.get(&device) {
            return !anchors.is_empty();
        }
        let has_timing = device.capabilities().contains(Capabilities::TIMING);
        let stream = has_timing.then(|| Stream::new(device).ok()).flatten();
        let first = stream.as_ref().and_then(|stream| Some((record(stream).ok()?, self.now())));
        let anchors = Arc::new(Anchors::from_iter(first));
        !self.lock().stamps.anchors.entry(device).or_insert_with(|| anchors.clone()).is_empty()
    }

    /// Whether one more event cannot block the caller for good. A gate or host work may be waiting
    /// for the caller, and may hold any stream through a chain of waits.
    fn has_room(&self, stream: &Stream) -> bool {
        let has_room = || {
            let pending = self.lock().stamps.pending.get(&stream.id()).map_or(0, VecDeque::len);
            pending < MOST_WHILE_HELD
        };
        let has_host_work = !self.lock().tasks.is_empty();
        if !has_host_work && !has_shut_gate(stream.device().device_type()) {
            return true;
        }
        !stream.is_blocking()
            && (has_room() || {
                self.read_stamps(stream.id());
                has_room()
            })
    }

    pub(super) fn read_all_stamps(&self) {
        let streams = Vec::from_iter(self.lock().stamps.pending.keys().copied());
        streams.into_iter().for_each(|stream| self.read_stamps(stream));
        let stamps = &mut self.lock().stamps;
        stamps.left = stamps.count;
        stamps.pending.shrink_to(READ_AT_ONCE + 4 * stamps.left);
    }

    /// Reads the stream's stamps, up to the first that it has not got to.
    fn read_stamps(&self, stream: StreamId) {
        let oldest = || self.lock().stamps.pending.get(&stream)?.front().cloned();
        while let Some((event, moment)) = oldest() {
            let time = match self.measure(&event) {
                Ok(micros) => Time::Device(micros),
                Err(Error::NotFinished) => return,
                Err(_) => Time::Estimated,
            };
            let State { stamps, contents, .. } = &mut *self.lock();
            let Some(pending) = stamps.pending.get_mut(&stream) else { return };
            // Another thread may have read it meanwhile.
            if pending.pop_front_if(|(_, it)| *it == moment).is_some() {
                contents.moments[moment].time = time;
                stamps.count -= 1;
            }
            if pending.is_empty() {
                stamps.pending.remove(&stream);
            }
        }
    }

    /// The event's time, in microseconds into the trace.
    fn measure(&self, event: &Arc<Event>) -> Result<f64> {
        let device = event.device().ok_or(Error::NotRecorded)?;
        let anchors = self.lock().stamps.anchors.get(&device).cloned().unwrap_or_default();
        let from = |(anchor, at): &(Arc<Event>, f64)| Ok(at + anchor.elapsed_ms(event)? * 1e3);
        let newest = anchors.back().ok_or(Error::NotTimed)?;
        let rough = from(newest)?;
        let distance = |anchor: &(_, f64)| (anchor.1 - rough).abs();
        if distance(newest) <= ANCHOR_REACH {
            return Ok(rough);
        }
        let nearest = anchors.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)));
        let nearest = nearest.unwrap_or(newest);
        let micros = from(nearest)?;
        if distance(nearest) > ANCHOR_REACH {
            let kept = anchors.iter().skip((anchors.len() + 1).saturating_sub(MOST_ANCHORS));
            let more = kept.cloned().chain([(Arc::clone(event), micros)]).collect();
            let _dropped_unlocked = self.lock().stamps.anchors.insert(device, Arc::new(more));
        }
        Ok(micros)
    }
}

fn record(stream: &Stream) -> Result<Arc<Event>> {
    let mut event = Event::with_flags(stream.device().device_type(), EventFlags::TIMING);
    event.record(stream)?;
    Ok(Arc::new(event))
}
