//! What the kit says, and what it does next, when a case cannot run, fails or hangs.

use device_sync_conformance::{Subject, Verdict};
use device_sync_core::registry;
use device_sync_cpu::Cpu;

use crate::kit;

macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        pub(crate) const TESTS: &[(&str, fn())] = &[$((stringify!($name), $name)),*];
    };
}

tests![
    a_hang_lists_what_is_pending_and_fails_no_later_case,
    cases_with_gates_are_ignored_once_a_held_stream_has_stalled_another,
    a_wrong_unit_of_time_is_reported_with_the_expected_range,
    a_case_that_cannot_run_is_ignored_with_its_reason,
    a_backend_that_cannot_be_registered_fails,
];

#[track_caller]
fn assert_says(output: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(output.contains(phrase), "{phrase:?} is not in:\n{output}");
    }
}

/// Runs these cases alone, in the kit's own order.
fn run_only(flaw: &str, may_hang: bool, cases: &[&str]) -> String {
    let listed = kit::run(flaw, false, &["--list"]).output;
    let all = listed.lines().filter_map(|line| line.strip_suffix(": test"));
    let skips = all.filter(|name| !cases.contains(name)).flat_map(|name| ["--skip", name]);
    kit::run(flaw, may_hang, &Vec::from_iter(skips.chain(["--exact"]))).output
}

/// The first case leaves a gate shut for good, and the second waits for the whole device.
fn a_hang_lists_what_is_pending_and_fails_no_later_case() {
    let cases = [
        "ordering::a_block_keeps_its_version_when_a_newer_one_finishes",
        "graphs::capture::after_an_error_or_a_panic_in_the_body_all_is_as_it_was",
    ];
    // The second case has the same short deadline, which a stalled machine can miss, but not thrice.
    let run = |_| run_only("RecordWaitsForTheOlderVersion", true, &cases);
    let output = (0..3).map(run).find(|output| output.contains("1 passed; 1 failed"));
    let output = output.expect("the second case passes");
    assert_says(&output, &["still running", "Pending:", "held by the gate made at", "rule 1 "]);
}

fn cases_with_gates_are_ignored_once_a_held_stream_has_stalled_another() {
    let cases = [
        "held_streams::a_held_stream_leaves_the_others_running",
        "ordering::a_gate_holds_its_own_stream_only",
    ];
    let output = run_only("StreamsShareOneHardwareQueue", true, &cases);
    assert_says(&output, &["share a hardware queue", "0 passed; 1 failed; 1 ignored"]);
}

fn a_wrong_unit_of_time_is_reported_with_the_expected_range() {
    let arguments = ["--exact", "timing::a_span_covers_the_work_between"];
    let output = kit::run("TimeIsInSeconds", false, &arguments).output;
    assert_says(&output, &["`elapsed_ms` gave ", "and 9 to ", "millisecond", "rule 4 "]);
}

fn a_case_that_cannot_run_is_ignored_with_its_reason() {
    let verdict = Subject::new("one", Cpu::new()).run("events::waits_cross_devices");
    assert_eq!(verdict, Some(Verdict::Ignored("needs two devices".into())));
    let verdict = Subject::new("zero", Cpu::with_devices(0)).run("events::waits_cross_devices");
    assert_eq!(verdict, Some(Verdict::Ignored("zero sees no device".into())));
}

fn a_backend_that_cannot_be_registered_fails() {
    registry::register("taken", Cpu::new()).unwrap();
    let verdict = Subject::new("taken", Cpu::new()).run("events::each_record_makes_a_version");
    assert!(matches!(verdict, Some(Verdict::Failed(_))), "{verdict:?}");
}
