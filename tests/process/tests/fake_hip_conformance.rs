//! The contract, on the real HIP backend over the fake driver's HIP face, with two devices.
//!
//! The kit runs once for each runtime that the fake acts as. The runs mostly wait, so they go side by
//! side, each in a process of its own. Set `FAKE_HIP_RELEASE` to make one run alone.

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    use std::process::{Command, ExitCode};
    use std::{env, thread};

    use device_sync_process_tests::{Fake, HIP_LIBRARY};

    if env::var_os(Fake::HIP_RELEASE).is_some() {
        let fake = Fake::install();
        // SAFETY: loading the fake driver starts no thread.
        let subject = unsafe {
            env::set_var(HIP_LIBRARY, Fake::path());
            device_sync_gpu_cases::hip()
        };
        let code = subject.main();
        assert_eq!(fake.violations(), 0, "calls from a host function, or with a dead handle");
        return code;
    }

    let given: Vec<_> = env::args().skip(1).collect();
    let mut runs = ["5.7", "6.2", "7.0"].map(|release| (release, given.clone())).to_vec();
    if given.iter().all(|argument| argument.starts_with('-')) {
        // Only on the layer over CUDA are there interprocess events, and faults of one device.
        for filter in ["ipc::", "a_fault", "a_trap"] {
            runs.push(("layer", [&given[..], &[filter.into()]].concat()));
        }
    }
    let start = |(release, arguments): (&'static str, Vec<String>)| {
        let mut kit = Command::new(env::current_exe().expect("the test binary"));
        kit.args(arguments).env(Fake::HIP_RELEASE, release);
        (release, thread::spawn(move || kit.output().expect("the test binary starts")))
    };
    let mut code = ExitCode::SUCCESS;
    for (release, run) in runs.into_iter().map(start).collect::<Vec<_>>() {
        let output = run.join().expect("the run is waited for");
        let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        println!("{}={release}: {}{out}{err}", Fake::HIP_RELEASE, output.status);
        if !output.status.success() {
            code = ExitCode::FAILURE;
        }
    }
    code
}

#[cfg(not(target_os = "linux"))]
fn main() {}
