//! The model's event.

use std::sync::Arc;

use device_sync::Result;
use parking_lot::Mutex;

use super::capture::Frontier;
use super::engine::{Point, State};
use super::panic_if_planned;

/// The model's event.
#[derive(Debug)]
pub struct ModelEvent {
    pub(super) device: usize,
    pub(super) record: Arc<EventRecord>,
}

/// An event's newest record. A graph that records the event shares it.
pub(super) type EventRecord = Mutex<Record>;

#[derive(Debug, Default)]
pub(super) enum Record {
    #[default]
    Never,
    /// `polls` is how often it has been found pending.
    Queued {
        point: Point,
        polls: u32,
    },
    Captured(Frontier),
}

impl ModelEvent {
    /// Where it was recorded, if it has been. A captured record is an error.
    pub(super) fn point(&self, state: &State) -> Result<Option<Point>> {
        match &*self.record.lock() {
            Record::Never => Ok(None),
            Record::Queued { point, .. } => Ok(Some(*point)),
            Record::Captured(frontier) => Err(state.captures.refuse_question(frontier)),
        }
    }

    /// Counts a poll if the record is pending, and gives the count so far. Otherwise it gives 0.
    pub(super) fn count_poll(&self, state: &State) -> u32 {
        match &mut *self.record.lock() {
            Record::Queued { point, polls } if !state.is_reached(*point) => {
                *polls += 1;
                *polls
            }
            _ => 0,
        }
    }
}

impl Drop for ModelEvent {
    fn drop(&mut self) {
        panic_if_planned();
    }
}
