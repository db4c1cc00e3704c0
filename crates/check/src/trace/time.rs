//! When things happened on a device, on the host's clock.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use device_sync_core::{Capabilities, Device, Event, EventFlags, Result, Stream};

/// An event of a device that was reached at a known time.
pub(super) struct Origin {
    event: Event,
    /// Microseconds into the trace.
    at: f64,
}

impl Origin {
    /// `None` for a device without timing.
    pub(super) fn of(device: Device, start: Instant) -> Result<Option<Arc<Self>>> {
        if !device.capabilities().contains(Capabilities::TIMING) {
            return Ok(None);
        }
        let (stream, mut event) = (Stream::new(device)?, Event::on(device, EventFlags::TIMING)?);
        event.record(&stream)?;
        let at = micros(start);
        Ok(Some(Arc::new(Self { event, at })))
    }
}

pub(super) fn micros(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e6
}

/// Microseconds into the trace, which may not be known yet.
#[derive(Clone, Default)]
pub(super) struct Moment(Arc<OnceLock<f64>>);

impl Moment {
    pub(super) fn get(&self) -> Option<f64> {
        self.0.get().copied()
    }

    pub(super) fn set(&self, micros: f64) {
        self.0.get_or_init(|| micros);
    }
}

/// A timed event that is on its way through a stream.
pub(super) struct Stamp {
    event: Event,
    origin: Arc<Origin>,
    moment: Moment,
}

impl Stamp {
    pub(super) fn queue(stream: &Stream, origin: Arc<Origin>, moment: Moment) -> Result<Self> {
        let mut event = Event::with_flags(stream.device().device_type(), EventFlags::TIMING);
        event.record(stream)?;
        Ok(Self { event, origin, moment })
    }

    /// Reads its time if it has one, and says whether it is still to come.
    pub(super) fn is_pending(&self) -> bool {
        match self.origin.event.elapsed_ms(&self.event) {
            Ok(ms) => self.moment.set((self.origin.at + ms * 1e3).max(0.0)),
            Err(error) => return error == device_sync_core::Error::NotFinished,
        }
        false
    }
}
