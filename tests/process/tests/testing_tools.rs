//! The simulator, the checker and the observer hook, where a test needs the process to itself.

#![cfg(target_os = "linux")]

use std::sync::{Arc, mpsc};

use device_sync::observe::{self, Observation};
use device_sync::{Device, Event, Result, Stream, select};
use device_sync_check::Checker;
use device_sync_process_tests::{Counting, in_own_process, in_own_process_with};
use device_sync_sim::Sim;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Holds the heap after `total` rounds to that after a tenth of them, within a byte a round.
struct Flat {
    total: isize,
    rounds: isize,
    early: isize,
}

impl Flat {
    fn over(total: isize) -> Self {
        Self { total, rounds: 0, early: 0 }
    }

    fn round(&mut self) {
        let now = ALLOCATOR.bytes();
        self.rounds += 1;
        if self.rounds <= self.total / 10 {
            self.early = self.early.max(now);
        } else if self.rounds == self.total {
            assert!(
                now < self.early + self.total,
                "the heap grew from {} to {now} bytes",
                self.early
            );
        }
    }
}

#[test]
fn the_simulators_memory_is_flat_over_100_000_seeds_with_faults() {
    in_own_process(|| {
        let mut flat = Flat::over(100_000);
        Sim::new().seeds(100_000).fault_after(2).run(|ty| {
            flat.round();
            let (a, b) = (Stream::new(ty.device(0)?)?, ty.device(0)?.default_stream()?);
            a.enqueue(|| ()).and(b.wait_stream(&a))?;
            b.enqueue(|| ()).and_then(|()| b.synchronize()).unwrap_err();
            Ok(())
        });
        assert_eq!(flat.rounds, 100_000);
    });
}

#[test]
fn the_checkers_memory_follows_what_is_live() {
    in_own_process(|| {
        let (checker, device, mut flat) =
            (Checker::new(), select("cpu").unwrap(), Flat::over(20_000));
        let (lasting, weights, mut event) = (
            Stream::new(device).unwrap(),
            checker.buffer("weights"),
            Event::new(device.device_type()),
        );
        let mut request = |round: usize| -> Result<()> {
            let (stream, input) = (
                Stream::builder(device).blocking(round.is_multiple_of(2)).build()?,
                checker.buffer("input"),
            );
            input.write(&stream);
            weights.range(round..round + 1).read(&stream);
            event.record(&stream).and(event.block(&lasting))?;
            let theirs = input.clone();
            lasting.enqueue(move || theirs.read_here()).and(lasting.keep_alive(input))?;
            lasting.wait_callbacks()
        };
        for round in 0..20_000 {
            request(round).unwrap();
            flat.round();
        }
        checker.finish().unwrap();
    });
}

fn seeds_run() -> Result<usize, device_sync_sim::Failure> {
    let mut runs = 0;
    Sim::new().try_run(|_| runs += 1).map(|()| runs)
}

#[test]
fn the_variable_picks_one_seed() {
    in_own_process_with(&[("DEVICE_SYNC_SEED", " 12345 ".as_ref())], || {
        assert_eq!(seeds_run(), Ok(1));
        assert_eq!(
            Sim::new().try_run(|_| Err(device_sync::Error::NotTimed)).unwrap_err().seed,
            Some(12345)
        );
    });
}

#[test]
fn a_variable_that_is_no_seed_is_refused() {
    in_own_process_with(&[("DEVICE_SYNC_SEED", "-1".as_ref())], || {
        assert!(
            seeds_run().unwrap_err().to_string().ends_with("DEVICE_SYNC_SEED=\"-1\" is not a seed")
        );
    });
}

/// The kinds of observation that `body` gives on this thread.
fn observed(body: impl FnOnce() -> Result<()>) -> String {
    let ((sender, seen), me) = (mpsc::channel(), std::thread::current().id());
    let subscription = observe::subscribe(Arc::new(move |observation: &Observation<'_>| {
        let kind = format!("{observation:?}").split(' ').next().map(String::from);
        kind.filter(|_| std::thread::current().id() == me)
            .into_iter()
            .for_each(|kind| sender.send(kind).unwrap());
    }));
    body().unwrap();
    drop(subscription);
    seen.try_iter().collect::<Vec<_>>().join(" ")
}

#[test]
fn observers_hear_of_what_the_fast_paths_skip() {
    in_own_process(|| {
        let device: Device = select("cpu").unwrap();
        let (a, b, mut event) = (
            Stream::new(device).unwrap(),
            Stream::new(device).unwrap(),
            Event::new(device.device_type()),
        );
        assert_eq!(observed(|| event.block(&a)), "WaitedForNothing");
        event.record(&a).and_then(|()| event.synchronize()).unwrap();
        assert_eq!(observed(|| event.record(&a)), "Forgotten Recorded");
        let marker = event.marker().unwrap();
        (0..2).for_each(|_| event.synchronize().unwrap());
        assert_eq!(
            observed(|| event.query().and(marker.status()).and(marker.wait())),
            "Seen Seen Seen"
        );
        assert_eq!(
            observed(|| event.block(&b).and(b.wait(&marker)).and(event.block(&a))),
            "Waited Waited Waited"
        );
        assert_eq!(observed(|| a.wait_stream(&a)), "Recorded Waited Forgotten");
        assert_eq!(
            observed(|| a.hold().map(|gate| (a.query(), gate.open())).map(drop)),
            "Held StreamAsked Forgotten Signalled Forgotten"
        );
        assert_eq!(
            observed(|| a.enqueue(|| ()).and(a.synchronize()).and(device.synchronize())),
            "Queued StreamAsked Seen Forgotten DeviceAsked Seen Forgotten"
        );
        assert_eq!(observed(|| a.wait_callbacks()), "CallbacksAsked Seen Forgotten");
        assert_eq!(observed(|| observe::unobserved(|| a.synchronize())), "");
    });
}
