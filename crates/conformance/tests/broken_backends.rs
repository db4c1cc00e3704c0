//! The kit can fail: each flaw below, planted in the CPU backend, is caught by the cases named.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use device_sync_conformance::{Subject, Verdict};
use device_sync_core::backend::*;
use device_sync_core::{Result, registry};
use device_sync_cpu::{Cpu, CpuEvent, CpuStream};
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    BlockDoesNothing,
    BlockTakesTheNewestVersion,
    BlockHoldsTheCaller,
    IdleTooEarly,
    EventAlwaysDone,
    RecordKeepsTheFirstVersion,
    SynchronizeDoesNothing,
    DeviceSynchronizeDoesNothing,
    HostWorkRunsInline,
    GateDoesNothing,
    StreamsAlias,
    BlockingFlagIgnored,
    EveryStreamBlocks,
    RestoreDoesNothing,
    DropWaits,
    TimeIsUnsigned,
}

struct Broken {
    cpu: Arc<Cpu>,
    flaw: Flaw,
    aliased: Mutex<HashMap<usize, Arc<CpuStream>>>,
}

struct BrokenStream(Arc<CpuStream>, Option<Arc<Cpu>>);

impl Drop for BrokenStream {
    fn drop(&mut self) {
        if let Some(cpu) = &self.1 {
            cpu.synchronize_device(0).unwrap();
        }
    }
}

struct BrokenEvent {
    native: Arc<CpuEvent>,
    recorded: Mutex<bool>,
}

struct OpenGate;

impl NativeGate for OpenGate {
    fn open(self: Box<Self>) {}
}

impl Broken {
    /// Holds `stream` until it gets here and the event, as it is *then*, has finished.
    fn block_late(&self, event: &BrokenEvent, stream: &CpuStream) -> Result<()> {
        let arrived = self.cpu.create_event(0, &EventOptions::default())?;
        self.cpu.record_event(&arrived, stream)?;
        let (gate, cpu, event) = (self.cpu.hold(stream)?, self.cpu.clone(), event.native.clone());
        std::thread::spawn(move || {
            cpu.wait_event(&arrived, None).unwrap();
            cpu.wait_event(&event, None).unwrap();
            gate.open();
        });
        Ok(())
    }
}

// SAFETY: it is not sound, on purpose. The kit's cases share no memory on the strength of it.
unsafe impl DeviceGuardImpl for Broken {
    type Stream = BrokenStream;
    type Event = BrokenEvent;

    fn name(&self) -> &str {
        "broken"
    }

    fn device_count(&self) -> Result<usize> {
        self.cpu.device_count()
    }

    fn capabilities(&self, _: usize) -> Capabilities {
        Capabilities::GATES | Capabilities::TIMING
    }

    fn current_device(&self) -> Result<Option<usize>> {
        self.cpu.current_device()
    }

    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        self.cpu.exchange_device(device)
    }

    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
        match self.flaw {
            Flaw::RestoreDoesNothing => Ok(()),
            // SAFETY: passed on from the caller.
            _ => unsafe { self.cpu.restore_device(saved) },
        }
    }

    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<BrokenStream> {
        let mut options = options.clone();
        options.kind = match (self.flaw, options.kind) {
            (Flaw::BlockingFlagIgnored, StreamKind::Blocking) => StreamKind::NonBlocking,
            (Flaw::EveryStreamBlocks, StreamKind::NonBlocking) => StreamKind::Blocking,
            (_, kind) => kind,
        };
        let mut stream = Arc::new(self.cpu.create_stream(device, &options)?);
        if self.flaw == Flaw::StreamsAlias {
            stream = self.aliased.lock().entry(device).or_insert(stream).clone();
        }
        Ok(BrokenStream(stream, (self.flaw == Flaw::DropWaits).then(|| self.cpu.clone())))
    }

    fn query_stream(&self, stream: &BrokenStream) -> Result<Progress> {
        match self.flaw {
            Flaw::IdleTooEarly => Ok(Progress::Done),
            _ => self.cpu.query_stream(&stream.0),
        }
    }

    fn synchronize_stream(&self, stream: &BrokenStream) -> Result<()> {
        match self.flaw {
            Flaw::SynchronizeDoesNothing => Ok(()),
            _ => self.cpu.synchronize_stream(&stream.0),
        }
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        match self.flaw {
            Flaw::DeviceSynchronizeDoesNothing => Ok(()),
            _ => self.cpu.synchronize_device(device),
        }
    }

    fn launch_host_fn(&self, stream: &BrokenStream, work: HostFn) -> Result<()> {
        if self.flaw == Flaw::HostWorkRunsInline {
            work.run(Ok(()));
            return Ok(());
        }
        self.cpu.launch_host_fn(&stream.0, work)
    }

    fn hold(&self, stream: &BrokenStream) -> Result<Box<dyn NativeGate>> {
        match self.flaw {
            Flaw::GateDoesNothing => Ok(Box::new(OpenGate)),
            _ => self.cpu.hold(&stream.0),
        }
    }

    fn create_event(&self, device: usize, options: &EventOptions) -> Result<BrokenEvent> {
        let native = Arc::new(self.cpu.create_event(device, options)?);
        Ok(BrokenEvent { native, recorded: Mutex::new(false) })
    }

    fn record_event(&self, event: &BrokenEvent, stream: &BrokenStream) -> Result<RecordOutcome> {
        let again = std::mem::replace(&mut *event.recorded.lock(), true);
        if again && self.flaw == Flaw::RecordKeepsTheFirstVersion {
            return Ok(RecordOutcome::default());
        }
        self.cpu.record_event(&event.native, &stream.0)
    }

    fn block_event(&self, event: &BrokenEvent, stream: &BrokenStream) -> Result<()> {
        match self.flaw {
            Flaw::BlockDoesNothing => Ok(()),
            Flaw::BlockTakesTheNewestVersion => self.block_late(event, &stream.0),
            Flaw::BlockHoldsTheCaller => self.cpu.wait_event(&event.native, None).map(drop),
            _ => self.cpu.block_event(&event.native, &stream.0),
        }
    }

    fn query_event(&self, event: &BrokenEvent) -> Result<Progress> {
        match self.flaw {
            Flaw::EventAlwaysDone => Ok(Progress::Done),
            _ => self.cpu.query_event(&event.native),
        }
    }

    fn elapsed_ms(&self, start: &BrokenEvent, end: &BrokenEvent) -> Result<f64> {
        let ms = self.cpu.elapsed_ms(&start.native, &end.native)?;
        Ok(if self.flaw == Flaw::TimeIsUnsigned { ms.abs() } else { ms })
    }
}

/// A backend of its own for each run, since a hung case leaves its streams held.
fn subject(flaw: Flaw) -> Subject {
    let name = format!("broken-{}", fastrand::u64(..));
    let cpu = Arc::new(Cpu::with_devices(2));
    Subject::new(&name, Broken { cpu, flaw, aliased: Mutex::default() })
}

fn assert_caught(flaw: Flaw, cases: &[&str]) {
    for case in cases {
        assert_eq!(subject(Flaw::None).run(case), Some(Verdict::Passed), "{case} with no flaw");
        // A check that something does not happen can miss on a stalled machine, but not thrice.
        let caught = (0..3).any(|_| {
            let verdict = subject(flaw).deadline(Duration::from_secs(2)).run(case);
            matches!(verdict, Some(Verdict::Failed(_)))
        });
        assert!(caught, "{case} misses {flaw:?}");
    }
}

const RANDOM: &str = "random::programs_on_non_blocking_streams_match_the_model";
const RANDOM_LEGACY: &str = "random::programs_with_the_default_stream_match_the_model";

macro_rules! caught {
    ($($test:ident: $flaw:ident by $($case:expr),+;)*) => {$(
        #[test]
        fn $test() {
            assert_caught(Flaw::$flaw, &[$($case),+]);
        }
    )*};
}

caught! {
    a_block_that_does_nothing: BlockDoesNothing
        by "ordering::block_wait_and_wait_stream_each_hold_the_consumer", RANDOM;
    a_block_that_takes_the_newest_version: BlockTakesTheNewestVersion
        by "ordering::a_block_keeps_its_version_when_a_newer_one_finishes",
        "ordering::re_recording_on_the_blocked_stream_does_not_deadlock", RANDOM;
    a_block_that_holds_the_caller: BlockHoldsTheCaller
        by "ordering::waits_chain_through_a_stream_with_no_work";
    a_stream_that_is_idle_too_early: IdleTooEarly
        by "streams::a_stream_is_busy_until_its_last_task_returns";
    an_event_that_is_always_done: EventAlwaysDone
        by "events::query_speaks_of_the_newest_version", RANDOM;
    a_record_that_keeps_the_first_version: RecordKeepsTheFirstVersion
        by "events::query_speaks_of_the_newest_version", RANDOM;
    a_synchronize_that_does_nothing: SynchronizeDoesNothing
        by "legacy::synchronizing_a_blocking_stream_waits_for_its_work";
    a_device_synchronize_that_does_nothing: DeviceSynchronizeDoesNothing
        by "ordering::work_is_visible_after_every_kind_of_host_wait";
    host_work_that_runs_inline: HostWorkRunsInline
        by "streams::host_work_runs_on_another_thread", RANDOM;
    a_gate_that_does_nothing: GateDoesNothing by "ordering::a_gate_holds_its_own_stream_only", RANDOM;
    streams_that_alias: StreamsAlias by "ordering::a_gate_holds_its_own_stream_only";
    an_ignored_blocking_flag: BlockingFlagIgnored
        by "legacy::blocking_and_default_streams_wait_for_each_other", RANDOM_LEGACY;
    streams_that_all_block: EveryStreamBlocks
        by "legacy::non_blocking_streams_ignore_the_default_stream", RANDOM_LEGACY;
    a_guard_that_restores_nothing: RestoreDoesNothing
        by "guards::a_device_guard_restores_what_it_found", "guards::handles_leave_the_thread_as_it_was";
    a_drop_that_waits_for_the_device: DropWaits
        by "streams::dropping_an_idle_stream_does_not_wait_for_others";
    a_time_without_a_sign: TimeIsUnsigned by "timing::a_reversed_span_is_negative_or_an_error";
}

#[test]
fn a_case_that_cannot_run_is_ignored_with_its_reason() {
    let verdict = Subject::new("one", Cpu::new()).run("events::waits_cross_devices");
    assert_eq!(verdict, Some(Verdict::Ignored("needs two devices".into())));
    let verdict = Subject::new("zero", Cpu::with_devices(0)).run("events::waits_cross_devices");
    assert_eq!(verdict, Some(Verdict::Ignored("zero sees no device".into())));
}

#[test]
fn a_backend_that_cannot_be_registered_fails() {
    registry::register("taken", Cpu::new()).unwrap();
    let verdict = Subject::new("taken", Cpu::new()).run("events::each_record_makes_a_version");
    assert!(matches!(verdict, Some(Verdict::Failed(_))), "{verdict:?}");
}
