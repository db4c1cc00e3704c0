//! The timeline under strain. The cases run one at a time, since a trace takes in the whole process.

mod hours;
mod perfetto;
mod queues;
mod tracks;

use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use device_sync_check::Trace;
use device_sync_core::{Device, Result, registry};
use device_sync_cpu::Cpu;
use libtest_mimic::{Arguments, Trial};
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(120);

fn cpu(name: &str) -> Device {
    registry::register(name, Cpu::new()).unwrap().device(0).unwrap()
}

fn read(trace: &Trace) -> Value {
    let mut bytes = Vec::new();
    trace.write(&mut bytes).unwrap();
    serde_json::from_slice(&bytes).unwrap()
}

fn events<'a>(file: &'a Value, key: &str, value: &str) -> Vec<&'a Value> {
    file["traceEvents"].as_array().unwrap().iter().filter(|event| event[key] == value).collect()
}

fn trial(name: &str, case: fn() -> Result<()>) -> Trial {
    Trial::test(name, move || {
        let (sender, outcome) = mpsc::channel();
        thread::spawn(move || sender.send(case()));
        Ok(outcome.recv_timeout(DEADLINE)??)
    })
}

fn main() -> ExitCode {
    macro_rules! trials {
        ($($case:path,)*) => { vec![$(trial(stringify!($case), $case)),*] };
    }
    let mut trials = trials![
        hours::lengths_keep_microseconds_for_hours,
        queues::a_queue_that_is_nearly_full_behind_a_gate_does_not_block,
        queues::a_queue_that_is_nearly_full_behind_host_work_does_not_block,
        queues::a_span_on_the_default_stream_orders_no_other_streams,
        queues::uses_behind_a_gate_do_not_block_and_raise_no_alarm,
        tracks::slices_on_one_track_never_cross,
        tracks::each_pool_has_counters_that_follow_its_statistics,
        tracks::both_tools_see_a_replay_as_one_use,
    ];
    trials.push(Trial::ignorable_test(
        "perfetto::loses_no_slice_arrow_or_sample",
        perfetto::loses_no_slice_arrow_or_sample,
    ));
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}
