//! The examples, run as a user runs them.

#![cfg(target_os = "linux")]

use std::io::Write;
use std::process::{Command, Output, Stdio};

use device_sync_process_tests::{Fake, HIP_LIBRARY, no_driver};
use tempfile::NamedTempFile;

const CHUNK: usize = 8 << 20;

fn example(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).env("LD_PRELOAD", Fake::path()).env_remove("DEVICE_SYNC_DEVICE");
    command.env(HIP_LIBRARY, Fake::path());
    command
}

fn pipeline(arguments: &[&str]) -> Command {
    example(env!("CARGO_BIN_EXE_pipeline-under-test"), arguments)
}

fn stdout(output: Output) -> String {
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn counts_of(bytes: &[u8]) -> String {
    let mut counts = [0; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    counts.iter().enumerate().map(|(value, count)| format!("{value} {count}\n")).collect()
}

#[test]
fn counts_are_exact_at_every_chunk_boundary() {
    let mut data = vec![0; 4 * CHUNK + 7];
    fastrand::Rng::with_seed(3).fill(&mut data);
    for len in [0, 1, CHUNK, CHUNK + 1, data.len()] {
        let (file, expected) = (file_of(&data[..len]), counts_of(&data[..len]));
        for device in ["cpu", "cuda:1", "hip:1"] {
            let output = pipeline(&["--counts", "--device", device]).arg(file.path()).output();
            assert_eq!(stdout(output.unwrap()), expected, "{len} bytes on {device}");
        }
    }
}

#[test]
fn a_pipe_can_be_counted() {
    let mut command = pipeline(&["--counts", "/dev/stdin"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"hello").unwrap();
    assert_eq!(stdout(child.wait_with_output().unwrap()), counts_of(b"hello"));
}

#[test]
fn the_report_names_the_device_and_both_times() {
    let file = file_of(b"hello");
    let report = stdout(
        pipeline(&[]).env("DEVICE_SYNC_DEVICE", "cuda:1").arg(file.path()).output().unwrap(),
    );
    let labels: Vec<_> = report.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(labels, ["device", "counted", "overlapped", "serial"]);
    assert!(report.contains("cuda:1 (Fake GPU)") && report.contains("5 bytes"), "{report}");
}

#[test]
fn without_hiprtc_the_count_is_host_work_and_the_report_says_so() {
    let (file, older) =
        (file_of(&vec![7; CHUNK + 5]), Fake::copy_without(&["hiprtcCreateProgram"], "hip.so"));
    let run = |library| {
        let mut command = pipeline(&["--device", "rocm"]);
        stdout(
            command
                .env_remove("LD_PRELOAD")
                .env(HIP_LIBRARY, library)
                .arg(file.path())
                .output()
                .unwrap(),
        )
    };
    assert!(run(Fake::path()).contains("equal to a direct count, by a kernel"));
    assert!(
        run(older.path().join("hip.so"))
            .contains("equal to a direct count, by host work, since hiprtc")
    );
}

#[test]
fn the_checker_passes_the_pipeline_and_finds_a_dropped_wait() {
    let file = file_of(&vec![7; 3 * CHUNK + 5]);
    for device in ["cpu", "cuda"] {
        let run = |extra: &[&str]| {
            pipeline(&["--check", "--device", device])
                .args(extra)
                .arg(file.path())
                .output()
                .unwrap()
        };
        assert!(stdout(run(&["--counts"])).contains("\n7 25165829\n"));
        let careless = run(&["--drop-a-wait"]);
        let said = String::from_utf8(careless.stderr).unwrap();
        assert!(
            careless.status.code() == Some(1) && said.contains("`compute.wait_stream(&upload)`"),
            "{said}"
        );
    }
}

#[test]
fn a_trace_has_three_tracks_and_each_chunks_spans_and_arrows() {
    let (file, trace) = (file_of(&vec![7; CHUNK + 5]), NamedTempFile::new().unwrap());
    stdout(pipeline(&["--counts", "--trace"]).arg(trace.path()).arg(file.path()).output().unwrap());
    let trace: serde_json::Value = serde_json::from_reader(trace).unwrap();
    let count = |key: &str, value: &str| {
        trace["traceEvents"].as_array().unwrap().iter().filter(|it| it[key] == value).count()
    };
    assert_eq!((count("name", "thread_name"), count("cat", "span"), count("ph", "f")), (3, 6, 4));
}

#[test]
fn a_bad_device_or_file_gets_one_line_and_a_failing_exit() {
    let cases: [(&[&str], &str); 6] = [
        (&["--trace", "/no/such/trace", "/dev/null"], "cannot write \"/no/such/trace\""),
        (&["--device", "cdua"], "no backend is named \"cdua\""),
        (&["--device", "cuda:9"], "cuda:9 does not exist"),
        (&["--device", "cuda:x"], "is not a device name"),
        (&["/no/such/file"], "cannot read \"/no/such/file\""),
        (&["/"], "cannot read \"/\""),
    ];
    for (arguments, expected) in cases {
        let output = pipeline(arguments).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), output.stdout.len(), error.lines().count()),
            (Some(1), 0, 1)
        );
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn devices_lists_each_backend_or_why_it_has_none() {
    let run = |name, value: &std::path::Path| {
        stdout(
            Command::new(env!("CARGO_BIN_EXE_devices-under-test"))
                .env(name, value)
                .env(HIP_LIBRARY, Fake::path())
                .env("ROCR_VISIBLE_DEVICES", "0,1")
                .output()
                .unwrap(),
        )
    };
    let with = run("LD_PRELOAD", &Fake::path());
    assert!(
        with.starts_with("cuda (CUDA 12.8)\n  cuda:0  Fake GPU")
            && with.ends_with("selects cuda:0\n")
    );
    assert!(with.contains("hip (HIP 7.0), ROCR_VISIBLE_DEVICES=\"0,1\"\n  hip:0"), "{with}");
    let without = run("LD_LIBRARY_PATH", no_driver().path());
    assert!(
        without.starts_with("cuda: the driver library") && without.contains("  cpu:0"),
        "{without}"
    );
}

fn decode(arguments: &[&str]) -> Output {
    example(env!("CARGO_BIN_EXE_decode-under-test"), arguments).output().unwrap()
}

#[test]
fn decode_equals_a_plain_loop_eagerly_and_as_a_graph() {
    for device in ["cpu:0", "cuda:1"] {
        let report = stdout(decode(&["--device", device, "--steps", "5"]));
        let labels: Vec<_> = report.lines().filter_map(|line| line.split(' ').next()).collect();
        assert_eq!(labels, ["device", "model", "eager", "graph", "checked"]);
        assert!(report.contains(device) && report.contains("5 outputs are exactly"), "{report}");
        assert_eq!(report.matches("steps a second").count(), 2);
    }
}

#[test]
fn decodes_graph_names_the_line_of_each_kernel_and_copy() {
    for device in ["cpu", "cuda"] {
        let dot = stdout(decode(&["--device", device, "--dot"]));
        assert!(dot.starts_with("digraph") && dot.trim_end().ends_with('}'), "{dot}");
        assert_eq!(dot.matches("decoder.rs:").count(), 301 + 2, "{dot}");
    }
}

#[test]
fn decode_refuses_bad_arguments_and_a_device_without_kernels() {
    let cases = [
        (["--device", "hip"], 1, "no kernels for hip:0; try --device cpu"),
        (["--device", "cuda:9"], 1, "cuda:9 does not exist"),
        (["--device", "cdua"], 1, "no backend is named \"cdua\""),
        (["--steps", "0"], 2, "invalid value '0'"),
        (["--steps", "many"], 2, "invalid value 'many'"),
    ];
    for (arguments, code, expected) in cases {
        let output = decode(&arguments);
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(code), 0), "{error}");
        assert!(error.lines().next().is_some_and(|line| line.contains(expected)), "{error}");
    }
}

fn on_both_backends(example: &str, check: impl Fn(String)) {
    for device in ["cpu", "cuda", "hip"] {
        let mut command = Command::new(example);
        check(stdout(
            command
                .env("LD_PRELOAD", Fake::path())
                .env(HIP_LIBRARY, Fake::path())
                .env("DEVICE_SYNC_DEVICE", device)
                .output()
                .unwrap(),
        ));
    }
}

#[test]
fn the_server_answers_every_request_and_explains_the_late_one() {
    on_both_backends(env!("CARGO_BIN_EXE_server-under-test"), |replies| {
        let late = replies.lines().find(|line| line.starts_with("request 2: ")).unwrap();
        assert!(late.contains("\"request 2\"") && late.contains("held by the gate"), "{late}");
        assert_eq!(replies.lines().count(), 4);
    });
}

#[test]
fn the_buffer_pool_stays_within_its_limit() {
    on_both_backends(env!("CARGO_BIN_EXE_buffer-pool-under-test"), |summary| {
        assert!(
            (1..=4).any(|count| summary.ends_with(&format!("shared {count} buffers\n"))),
            "{summary}"
        );
    });
}
