//! The simulator and the checker against wrong programs and their corrected twins.

mod lab;
mod programs;

use std::sync::atomic::{AtomicU32, Ordering};

use device_sync_check::{Checker, Finding, Report};
use device_sync_core::{DeviceType, Result, registry};
use device_sync_cpu::Cpu;
use device_sync_sim::{Failure, Sim};
use lab::Lab;

type Program = fn(&Lab<'_>) -> Result<()>;

/// A backend that no other test has.
fn cpu() -> DeviceType {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    registry::register(
        &format!("cpu{}", COUNT.fetch_add(1, Ordering::Relaxed)),
        Cpu::with_devices(2),
    )
    .unwrap()
}

fn simulate(sim: Sim, program: Program, fixed: bool) -> Result<(), Failure> {
    let abroad = cpu().device(0).unwrap();
    sim.devices(2).try_run(|ty| program(&Lab { ty, abroad, fixed, checker: None, inside: false }))
}

fn simulator_catches(program: Program) {
    let failure = simulate(Sim::new(), program, false).unwrap_err();
    assert!(failure.cause.contains("panicked"), "{failure}");
    let replay = Sim::new().seed(failure.seed.unwrap() as u32);
    assert!(simulate(replay, program, false).unwrap_err().cause.contains("panicked"));
    simulate(Sim::new(), program, true).unwrap();
}

/// On threads, and under schedules from laziest to most eager, with both ways to declare.
fn checker_catches(program: Program, is_expected: fn(&Finding) -> bool) {
    let abroad = cpu().device(0).unwrap();
    let check = |ty| {
        for (fixed, inside) in [(false, false), (false, true), (true, false), (true, true)] {
            let checker = Checker::new();
            program(&Lab { ty, abroad, fixed, checker: Some(&checker), inside }).unwrap();
            match checker.finish() {
                Err(Report { findings, .. }) if !fixed && findings.iter().any(is_expected) => {}
                outcome => assert!(
                    fixed && outcome.is_ok(),
                    "fixed: {fixed}, inside: {inside}: {outcome:?}"
                ),
            }
        }
    };
    check(cpu());
    Sim::new().devices(2).seeds(8).run(check);
}

macro_rules! corpus {
    ($($name:ident: $finding:ident, $($tool:ident)+;)*) => {$(
        mod $name {
            $(corpus!(@$tool $name $finding);)+
        }
    )*};
    (@simulator $name:ident $finding:ident) => {
        #[test]
        fn simulator() {
            crate::simulator_catches(crate::programs::$name);
        }
    };
    (@checker $name:ident $finding:ident) => {
        #[test]
        fn checker() {
            crate::checker_catches(crate::programs::$name, |it| matches!(it, crate::Finding::$finding { .. }));
        }
    };
}

corpus! {
    a_consumer_with_no_wait: Race, simulator checker;
    a_host_read_before_synchronize: Race, simulator checker;
    a_buffer_reused_while_another_stream_reads_it: Race, simulator checker;
    block_before_record: NeverRecorded, simulator checker;
    record_before_the_work: Race, simulator checker;
    record_once_in_a_loop: Race, simulator checker;
    a_double_buffer_overwritten_while_it_is_read: Race, simulator checker;
    a_join_that_waits_for_only_the_last_stream: Race, simulator checker;
    a_wait_left_out_in_one_round_of_forty: Race, simulator checker;
    a_wait_the_wrong_way_round: Race, simulator checker;
    a_wait_after_the_launch: Race, simulator checker;
    a_record_on_the_wrong_stream: Race, simulator checker;
    synchronizing_the_wrong_stream: Race, simulator checker;
    a_host_write_while_a_copy_reads: Race, simulator checker;
    two_writers: Race, simulator checker;
    trusting_the_default_stream_with_a_non_blocking_one: Race, simulator checker;
    trusting_two_blocking_streams_to_order_each_other: Race, simulator checker;
    synchronizing_the_wrong_device: Race, simulator checker;
    a_reset_that_loses_the_record: NeverRecorded, simulator checker;
    polling_an_older_marker: Race, simulator checker;
    taking_wait_any_for_all: Race, simulator checker;
    a_future_that_is_never_awaited: Race, simulator checker;
    a_completion_finished_by_the_host_and_not_the_work: Race, simulator checker;
    a_gate_opened_before_the_input_is_written: Race, simulator checker;
    a_buffer_freed_under_a_kernel: FreedInUse, simulator checker;
    a_buffer_kept_alive_on_the_wrong_stream: FreedInUse, simulator checker;
    a_callback_on_an_earlier_marker: Race, simulator checker;
    halves_that_overlap: Race, simulator checker;
    no_wait_across_backends: Race, simulator checker;
    // Out of the simulator's reach: it does not schedule callbacks, and it needs a wrong value.
    reading_a_callbacks_result_after_synchronize: Race, checker;
    a_wait_for_nothing_that_no_data_shows: NeverRecorded, checker;
}
