//! Events, and waits for them.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use device_sync_core::backend::{RecordOutcome, signed_ms};
use device_sync_core::{Error, Result};
use parking_lot::Mutex;

use super::fence::Fence;
use super::graph::Frontier;
use super::stream::{BrokenStream, DeviceState, Kind};
use crate::flaws::Flaw::*;
use crate::flaws::has;

/// An event's newest record. A graph that records the event shares it.
pub(super) type Newest = Arc<Mutex<Record>>;

#[derive(Clone)]
pub(super) enum Record {
    Never,
    Queued { end: Fence, time: Arc<OnceLock<Instant>> },
    Captured(Frontier),
}

impl Record {
    /// A record that is reached after these fences, and its own fence.
    pub(super) fn after(after: Vec<Fence>) -> (Self, Fence) {
        let time = Arc::new(OnceLock::new());
        if has(TimeIsTakenAtTheCall) {
            time.get_or_init(Instant::now);
        }
        let stamp = Arc::clone(&time);
        let end = Fence::of_work(after, move || _ = stamp.get_or_init(Instant::now));
        (Self::Queued { end: end.clone(), time }, end)
    }

    pub(super) fn fence(&self) -> Result<Fence> {
        match self {
            Self::Never if has(NewEventIsPending) => Ok(Fence::default()),
            Self::Never => Ok(Fence::signalled()),
            Self::Queued { end, .. } => Ok(end.clone()),
            Self::Captured(_) => Err(Error::Capturing),
        }
    }

    fn time(&self) -> Result<Instant> {
        match self {
            Self::Queued { time, .. } => time.get().copied().ok_or(Error::NotFinished),
            _ => Err(Error::NotRecorded),
        }
    }
}

pub(crate) struct BrokenEvent {
    pub(super) device: Arc<DeviceState>,
    pub(super) newest: Newest,
    /// It is signalled when the event is dropped.
    pub(super) dropped: Fence,
    /// The drop of the stream that it was last recorded on.
    pub(super) stream_dropped: Mutex<Fence>,
}

impl BrokenEvent {
    pub(super) fn new(device: Arc<DeviceState>) -> Self {
        let newest = Arc::new(Mutex::new(Record::Never));
        Self { device, newest, dropped: Fence::default(), stream_dropped: Mutex::default() }
    }

    pub(super) fn fence(&self) -> Result<Fence> {
        self.device.health()?;
        if has(EventsDieWithTheirStream) && self.stream_dropped.lock().is_signalled() {
            return Err(Error::driver("an event", 400, "its stream has been destroyed"));
        }
        self.newest.lock().fence()
    }

    pub(super) fn record(&self, stream: &BrokenStream) -> Result<RecordOutcome> {
        stream.device.health()?;
        if !Arc::ptr_eq(&self.device, &stream.device) {
            return self.refuse_record(stream);
        }
        let mut newest = self.newest.lock();
        if let Some(frontier) = stream.queue.capture() {
            *newest = Record::Captured(frontier);
            return Ok(RecordOutcome::new(!has(CapturedRecordIsNotReported)));
        }
        *self.stream_dropped.lock() = stream.dropped.clone();
        let older = match &*newest {
            Record::Queued { .. } if has(RecordKeepsTheFirstVersion) => {
                return Ok(RecordOutcome::default());
            }
            Record::Queued { end, .. } if has(RecordWaitsForTheOlderVersion) => Some(end.clone()),
            _ => None,
        };
        stream.submit(Kind::Record, |mut after| {
            after.extend(older);
            let end;
            (*newest, end) = Record::after(after);
            end
        });
        Ok(RecordOutcome::default())
    }

    fn refuse_record(&self, stream: &BrokenStream) -> Result<RecordOutcome> {
        if has(FailedRecordQueuesAWait) {
            self.block(stream)?;
        }
        if has(FailedRecordResetsTheEvent) || has(PanickingRecordResetsTheEvent) {
            *self.newest.lock() = Record::Never;
        }
        assert!(!has(PanickingRecordResetsTheEvent), "the stream is of another device");
        Err(Error::driver("a record", 400, "the stream is of another device"))
    }

    pub(super) fn block(&self, stream: &BrokenStream) -> Result<()> {
        stream.device.health()?;
        let record = self.newest.lock().clone();
        if let Record::Captured(frontier) = &record {
            return stream.join_capture(frontier);
        }
        stream.check_live()?;
        let (mut fence, is_far) = (record.fence()?, !Arc::ptr_eq(&self.device, &stream.device));
        if has(BlockDoesNothing) || (is_far && has(BlockIgnoresOtherDevices)) {
            return Ok(());
        } else if has(BlockHoldsTheCaller) {
            fence.wait(None);
        } else if has(EventDropCancelsItsWaits) {
            let either = Fence::default();
            [&fence, &self.dropped].iter().for_each(|it| it.signals(&either));
            fence = either;
        }
        let newest = Arc::clone(&self.newest);
        stream.submit(Kind::Wait, |mut after| {
            if has(BlockTakesTheNewestVersion) {
                let late = move || newest.lock().clone().fence();
                return Fence::of_work(after, move || _ = late().map(|it| it.wait(None)));
            }
            after.push(fence);
            Fence::of_all(after)
        });
        Ok(())
    }

    pub(super) fn elapsed_ms(&self, end: &Self) -> Result<f64> {
        let start = self.newest.lock().time()?;
        let ms = signed_ms(start, end.newest.lock().time()?);
        Ok(match () {
            () if has(TimeIsUnsigned) => ms.abs(),
            () if has(TimeIsInSeconds) => ms / 1e3,
            () if has(TimeIsInMicroseconds) => ms * 1e3,
            () => ms,
        })
    }
}

impl Drop for BrokenEvent {
    fn drop(&mut self) {
        if has(EventDropWaits) {
            _ = self.fence().map(|fence| fence.wait(None));
        }
        self.dropped.signal();
    }
}
