//! One stream's waits for another.

use std::sync::Arc;

use super::Stream;
use crate::version::Version;
use crate::{EventFlags, Marker, Result, Status};

impl Stream {
    /// Makes later work on this stream wait for `marker`, which may be of any device.
    ///
    /// Returns at once, unless the marker is pending on *another backend*: then it blocks the
    /// caller until the marker has ended. If the marker fails, this stream fails from here on; that
    /// is reported by the stream, not by this call.
    #[inline]
    pub fn wait(&self, marker: &Marker) -> Result<()> {
        marker.version().map_or_else(|| self.enter(), |version| self.wait_version(version))
    }

    /// Makes later work on this stream wait for all work now queued on `other`. It behaves as
    /// `self.wait(&other.mark()?)`, and within one backend creates and allocates nothing.
    #[doc(alias = "join")]
    pub fn wait_stream(&self, other: &Stream) -> Result<()> {
        self.enter()?;
        other.enter()?;
        if self == other && !self.is_default() {
            return Ok(());
        }
        let source = other.device();
        if source.device_type() != self.device().device_type() {
            return self.wait(&other.mark()?);
        }
        let (life, awaited) = (other.0.life(), other.0.track.peek());
        let mut own = other.0.scratch.try_lock();
        let mut spare = None;
        let scratch = match own.as_deref_mut().unwrap_or(&mut spare) {
            Some(scratch) => scratch,
            empty => empty.insert(Version::pooled(source, EventFlags::empty())?),
        };
        other.0.call(|table, stream| table.record_event(scratch.native(), stream))?;
        self.0.call(|table, stream| table.block_event(scratch.native(), stream))?;
        if life.is_troubled() {
            self.0.life().follow(&life, awaited);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn wait_version(&self, version: &Version) -> Result<()> {
        self.enter()?;
        version.native().enter()?;
        // On a default stream a wait is also a barrier between the blocking streams.
        if version.has_finished() && !self.is_default() {
            return Ok(());
        }
        self.wait_unfinished(version)
    }

    fn wait_unfinished(&self, version: &Version) -> Result<()> {
        let (here, source) = (self.device(), version.device());
        // A faulted device's events cannot be handed to the driver, but their status is known.
        if source.device_type() != here.device_type()
            || (source != here && source.fault().is_some())
        {
            return self.wait_on_host(version);
        }
        let life = self.0.life();
        let own = version.own_record().is_some_and(|record| Arc::ptr_eq(&record.timeline, &life));
        if own && !self.is_default() {
            return Ok(());
        }
        self.0.call(|table, stream| table.block_event(version.native(), stream))?;
        if let Some(record) = version.record() {
            life.follow(&record.timeline, record.position);
        }
        Ok(())
    }

    fn wait_on_host(&self, version: &Version) -> Result<()> {
        if let Status::Failed(error) = version.wait(None)? {
            self.0.life().fail(error);
        }
        if self.is_default() {
            // Stands in for the barrier that a native wait would have been.
            self.0.mark()?;
        }
        Ok(())
    }
}
