//! A trace of hours, on a device whose clock the test sets and whose driver answers in `f32`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use device_sync_check::Trace;
use device_sync_core::backend::{
    CurrentDevice, EventOptions, HostFn, Progress, RecordOutcome, SavedDevice, StreamOptions,
};
use device_sync_core::{Capabilities, DeviceGuardImpl, Error, Result, Stream, registry};

use crate::{events, read};

static MICROS: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
struct Clocked(CurrentDevice);

// SAFETY: it accepts no work, so every stream is idle and every event has been reached.
unsafe impl DeviceGuardImpl for Clocked {
    type Stream = ();
    type Event = AtomicU64;

    fn name(&self) -> &str {
        "clocked"
    }

    fn capabilities(&self, _device: usize) -> Capabilities {
        Capabilities::TIMING
    }

    fn device_count(&self) -> Result<usize> {
        Ok(1)
    }

    fn current_device(&self) -> Result<Option<usize>> {
        Ok(self.0.get())
    }

    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        Ok(self.0.exchange(device))
    }

    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
        self.0.restore(saved);
        Ok(())
    }

    fn create_stream(&self, _device: usize, _options: &StreamOptions) -> Result<()> {
        Ok(())
    }

    fn query_stream(&self, (): &()) -> Result<Progress> {
        Ok(Progress::Done)
    }

    fn synchronize_stream(&self, (): &()) -> Result<()> {
        Ok(())
    }

    fn synchronize_device(&self, _device: usize) -> Result<()> {
        Ok(())
    }

    fn launch_host_fn(&self, (): &(), _work: HostFn) -> Result<()> {
        Err(Error::driver("launch_host_fn", 1, "this device runs nothing"))
    }

    fn create_event(&self, _device: usize, _options: &EventOptions) -> Result<AtomicU64> {
        Ok(AtomicU64::new(0))
    }

    fn record_event(&self, event: &AtomicU64, (): &()) -> Result<RecordOutcome> {
        event.store(MICROS.load(Relaxed), Relaxed);
        Ok(RecordOutcome::default())
    }

    fn block_event(&self, _event: &AtomicU64, (): &()) -> Result<()> {
        Ok(())
    }

    fn query_event(&self, _event: &AtomicU64) -> Result<Progress> {
        Ok(Progress::Done)
    }

    fn elapsed_ms(&self, start: &AtomicU64, end: &AtomicU64) -> Result<f64> {
        let micros = end.load(Relaxed) as f64 - start.load(Relaxed) as f64;
        Ok(((micros / 1e3) as f32).into())
    }
}

pub(crate) fn lengths_keep_microseconds_for_hours() -> Result<()> {
    let device = registry::register("clocked", Clocked::default())?.device(0)?;
    let (trace, streams) = (Trace::start(), [Stream::new(device)?, Stream::new(device)?]);
    let mut rng = fastrand::Rng::with_seed(0);
    let lengths = Vec::from_iter((0..1000).map(|_| rng.u64(1..2000)));
    for &length in &lengths {
        let spans = streams.each_ref().map(|stream| trace.span(stream, "short"));
        MICROS.fetch_add(length, Relaxed);
        drop(spans);
        // The pauses go from nothing to half an hour.
        let longest = 1 << rng.u32(..32);
        MICROS.fetch_add(rng.u64(..longest), Relaxed);
    }
    assert!(MICROS.load(Relaxed) > 10 * 3_600_000_000);
    let file = read(&trace);
    let (spans, micros) =
        (events(&file, "name", "short"), |it: &serde_json::Value| it.as_f64().unwrap());
    assert_eq!(spans.len(), 2 * lengths.len());
    for (both, &length) in spans.chunks(2).zip(&lengths) {
        assert!(
            both.iter().all(|it| (micros(&it["dur"]) - length as f64).abs() < 0.5),
            "{length}: {both:?}"
        );
        assert!((micros(&both[0]["ts"]) - micros(&both[1]["ts"])).abs() < 0.5, "{both:?}");
    }
    Ok(())
}
