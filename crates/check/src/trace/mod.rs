//! The timeline.

mod json;
mod lanes;
mod log;
mod moments;
mod stamps;
mod uses;

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

use device_sync_core::Stream;
use device_sync_core::observe::{self, Subscription, unobserved};
use log::Log;

type Site = &'static Location<'static>;

/// Records what streams do, as a Chrome trace that [Perfetto](https://ui.perfetto.dev) opens.
///
/// Each stream is a track, with its [spans](Self::span), its host work, its uses of tracked
/// data, and an arrow from each record to the waits for it. A slice that crosses another goes to a
/// further track of the stream. Each memory pool has counters of its allocated and reserved bytes.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let (trace, stream) = (device_sync_check::Trace::start(), Stream::new(device)?);
/// let span = trace.span(&stream, "upload");
/// stream.enqueue(|| { /* or launch a kernel */ })?;
/// drop(span);
/// stream.synchronize()?;
/// trace.write(std::io::sink())?; // or `trace.save("trace.json")`
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Times are the device's own, from a timed event at each record, wait and end of a span, which on
/// a GPU costs a microsecond or two. They keep a microsecond's resolution however long the trace
/// runs, and start within some tens of microseconds of the host's clock.
///
/// # Estimated times
///
/// Those events take room in a stream's queue. While a gate is shut or host work is pending, the
/// queue may not drain until the caller goes on. So a stream then gets at most 16 at a time, and a
/// blocking or default stream gets none, since there they would also order other streams. The
/// other slices, and all on a device without timing, are marked `estimated`: they get the earliest
/// times that the calls, gates, waits and host work allow.
#[must_use = "nothing is written until `save` or `write` is called"]
pub struct Trace {
    log: Arc<Log>,
    _subscription: Subscription,
}

impl Trace {
    /// The most spans, records and waits that a trace keeps. Later ones are counted and left out.
    /// It keeps as many changes of the pools.
    pub const MAX_ENTRIES: usize = 250_000;

    /// Starts to record every stream of every backend.
    pub fn start() -> Self {
        let log = Arc::new(Log::new());
        Self { _subscription: observe::subscribe(Arc::clone(&log) as _), log }
    }

    /// Names the work that is queued on `stream` from now until the result is dropped.
    #[track_caller]
    pub fn span(&self, stream: &Stream, name: impl AsRef<str>) -> Span {
        let (name, site) = (name.as_ref().into(), Location::caller());
        let entry = unobserved(|| self.log.begin_span(stream, name, "span", site));
        Span { log: Arc::clone(&self.log), stream: stream.clone(), entry }
    }

    /// Writes all that has ended so far. It waits for no device, so synchronize first: the rest is
    /// only counted, as `otherData.leftOut`. The trace goes on, and can be written again.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        unobserved(|| self.log.read_all_stamps());
        let contents = self.log.lock().contents.clone();
        json::write(out, &contents)
    }

    /// As [`write`](Self::write), to a file.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.write(BufWriter::new(File::create(path)?))
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").finish_non_exhaustive()
    }
}

/// An open span, from [`Trace::span`]. Dropping it ends it at the stream's present end.
#[must_use = "dropping a span ends it"]
pub struct Span {
    log: Arc<Log>,
    stream: Stream,
    /// `None` if the trace was full.
    entry: Option<usize>,
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some(entry) = self.entry {
            unobserved(|| self.log.end_span(&self.stream, entry));
        }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Span").field(&self.stream).finish()
    }
}
