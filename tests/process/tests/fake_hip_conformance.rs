//! The contract, on the real HIP backend over the fake driver's HIP face, with two devices.
//!
//! The kit runs once for each runtime that the fake acts as. The runs mostly wait, so they go side by
//! side, each in a process of its own. Set `FAKE_HIP_RELEASE` to make one run alone.

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    use device_sync_process_tests::{Fake, HIP_LIBRARY};
    if std::env::var_os(Fake::HIP_RELEASE).is_none() {
        return releases::run_all();
    }
    let fake = Fake::install();
    // SAFETY: loading the fake driver starts no thread.
    let subject = unsafe {
        std::env::set_var(HIP_LIBRARY, Fake::path());
        device_sync_gpu_cases::hip()
    };
    let code = subject.main();
    assert_eq!(fake.violations(), 0, "calls from a host function, or with a dead handle");
    code
}

#[cfg(target_os = "linux")]
mod releases {
    use std::process::{Command, ExitCode};
    use std::{env, thread};

    use device_sync_process_tests::Fake;

    const AMD: [&str; 3] = ["5.7", "6.2", "7.0"];
    /// Only on the layer over CUDA are there interprocess events, and faults of one device.
    const ON_THE_LAYER: [&str; 3] = ["ipc::", "a_fault", "a_trap"];
    /// This case measures processor time, which busy neighbours inflate.
    const QUIET: &str = "a_long_wait_takes";

    pub(crate) fn run_all() -> ExitCode {
        let passed = if env::args().skip(1).all(|argument| argument.starts_with('-')) {
            let mut runs = AMD.map(|release| (release, vec!["--skip", QUIET])).to_vec();
            runs.extend(ON_THE_LAYER.map(|filter| ("layer", vec![filter])));
            side_by_side(&runs) & side_by_side(&AMD.map(|release| (release, vec![QUIET])))
        } else {
            side_by_side(&AMD.map(|release| (release, Vec::new())))
        };
        if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    /// Runs the kit as each runtime, with its arguments after this program's own.
    fn side_by_side(runs: &[(&str, Vec<&str>)]) -> bool {
        let run = |(release, arguments): &(&str, Vec<&str>)| {
            let mut kit = Command::new(env::current_exe().expect("the test binary"));
            kit.args(env::args_os().skip(1)).args(arguments).env(Fake::HIP_RELEASE, release);
            let output = kit.output().expect("the test binary starts");
            let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
            println!("{}={release}: {}\n{out}{err}", Fake::HIP_RELEASE, output.status);
            output.status.success()
        };
        thread::scope(|scope| {
            let threads: Vec<_> = runs.iter().map(|it| scope.spawn(|| run(it))).collect();
            threads.into_iter().all(|thread| thread.join().unwrap_or(false))
        })
    }
}

#[cfg(not(target_os = "linux"))]
fn main() {}
