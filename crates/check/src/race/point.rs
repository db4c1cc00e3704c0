//! Something that can be waited for.

use std::sync::Arc;

use device_sync_core::StreamId;
use device_sync_core::sync::Mutex;

use super::clock::Clock;
use super::finding::Site;
use super::hints::MovedEvent;

/// The clock at a point, once that has been taken in, and until then the streams that wait for it.
#[derive(Default)]
pub(super) struct Point {
    pub(super) clock: Option<Clock>,
    pub(super) waiting: Vec<StreamId>,
    /// The stream that it is on, unless a thread signals it.
    pub(super) stream: Option<StreamId>,
    /// Its record, if it has one.
    pub(super) site: Option<Site>,
    /// It is taken away when the event is recorded again, so that records do not form a chain.
    pub(super) moved: Option<Arc<MovedEvent>>,
}

/// A point is shared by its name and by the waits for it, and is gone with the last of them.
pub(super) type SharedPoint = Arc<Mutex<Point>>;

impl Point {
    pub(super) fn on(stream: StreamId) -> SharedPoint {
        Self { stream: Some(stream), ..Self::default() }.shared()
    }

    pub(super) fn shared(self) -> SharedPoint {
        Arc::new(Mutex::new(self))
    }

    /// Gives it its clock, and returns the streams that waited for it.
    pub(super) fn reach(&mut self, clock: &Clock) -> Vec<StreamId> {
        self.clock = Some(clock.clone());
        std::mem::take(&mut self.waiting)
    }
}
