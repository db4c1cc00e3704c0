//! A tokio server with a pool of slots, deadlines and cancellation, under both tools.
//!
//! The cases take turns, since a checker watches the whole process.

mod by_hand;
mod server;
mod tracked;

use std::sync::{Mutex, MutexGuard};

use by_hand::ByHand;
use device_sync_check::{Checker, Finding, Report};
use device_sync_core::registry;
use device_sync_cpu::Cpu;
use device_sync_sim::{Failure, Sim};
use server::{Pace, Slot, Tally, serve};
use tokio::runtime::Builder;
use tracked::TrackedSlot;

const RUNS: u64 = 1000;

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn simulate<S: Slot>(reuses_early: bool) -> Result<Tally, Failure> {
    let (_turn, mut tally) = (alone(), Tally::default());
    let outcome = Sim::new().stalls().seeds(RUNS).try_run(|ty| {
        let runtime = Builder::new_current_thread().build().unwrap();
        let served = serve::<S>(ty.device(0)?, None, Pace::Simulated, reuses_early);
        runtime.block_on(served).map(|run| tally.add(run))
    });
    outcome.map(|()| tally)
}

fn check<S: Slot>(backend: &str, reuses_early: bool) -> Result<Tally, Report> {
    let (_turn, mut tally) = (alone(), Tally::default());
    let device = registry::register(backend, Cpu::new()).unwrap().device(0).unwrap();
    let runtime = Builder::new_multi_thread().worker_threads(2).build().unwrap();
    for seed in 0..RUNS {
        let checker = Checker::new();
        let served = serve::<S>(device, Some(&checker), Pace::Threads { seed }, reuses_early);
        tally.add(runtime.block_on(served).unwrap());
        checker.finish()?;
    }
    Ok(tally)
}

/// Every way for a request to end has been taken often.
fn assert_varied(tally: Tally) {
    let Tally { answered, late, cancelled } = tally;
    assert!([answered, late, cancelled].iter().all(|&count| count > RUNS / 20), "{tally:?}");
}

#[test]
fn the_hand_ordered_server_passes_every_seed() {
    assert_varied(simulate::<ByHand>(false).unwrap());
}

#[test]
fn the_tracked_server_passes_every_seed() {
    assert_varied(simulate::<TrackedSlot>(false).unwrap());
}

#[test]
fn the_hand_ordered_server_raises_no_alarm() {
    assert_varied(check::<ByHand>("by_hand", false).unwrap());
}

#[test]
fn the_tracked_server_raises_no_alarm() {
    assert_varied(check::<TrackedSlot>("tracked", false).unwrap());
}

#[test]
fn the_simulator_catches_a_slot_that_is_reused_after_a_timeout() {
    let failure = simulate::<ByHand>(true).unwrap_err();
    assert!(failure.cause.contains("another request's"), "{failure}");
}

#[test]
fn the_checker_catches_a_slot_that_is_reused_after_a_timeout() {
    let report = check::<ByHand>("reused", true).unwrap_err();
    let is_on_a_slot =
        |it: &Finding| matches!(it, Finding::Race { buffer, .. } if **buffer == *"slot");
    assert!(report.findings.iter().any(is_on_a_slot), "{report}");
}
