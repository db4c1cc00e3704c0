//! Running one test in a process of its own.

use std::ffi::OsStr;
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, fs, panic, thread};

const CHILD: &str = "DEVICE_SYNC_TEST_CHILD";
const DEADLINE: Duration = Duration::from_secs(120);
const BEGIN: &str = "<body>";
const END: &str = "</body>";

/// Runs the calling test again in a new process, where `body` must finish and print nothing.
///
/// A panic that reaches the hook there aborts, as under `panic = "abort"`, so the library cannot
/// pass by catching one of its own.
pub fn in_own_process(body: impl FnOnce()) {
    in_own_process_with(&[], body);
}

/// As [`in_own_process`], with these environment variables.
pub fn in_own_process_with(variables: &[(&str, &OsStr)], body: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            report(info);
            process::abort();
        }));
        thread::spawn(|| {
            thread::sleep(DEADLINE);
            panic!("still running after {DEADLINE:?}");
        });
        print!("{BEGIN}");
        body();
        return leave_test();
    }
    let me = thread::current();
    let output = Command::new(env::current_exe().expect("the test binary"))
        .args(["--exact", me.name().expect("the test's name"), "--nocapture", "--include-ignored"])
        .env(CHILD, "1")
        .env_remove("DEVICE_SYNC_DEVICE")
        .env_remove("CUDA_VISIBLE_DEVICES")
        .env_remove("HIP_VISIBLE_DEVICES")
        .env_remove("ROCR_VISIBLE_DEVICES")
        .env(crate::HIP_LIBRARY, "/no/hip")
        .envs(variables.iter().copied())
        .output()
        .expect("the test binary starts");
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let silent = out.contains(&format!("{BEGIN}{END}")) && err.is_empty();
    assert!(output.status.success() && silent, "{}\n{out}\n{err}", output.status);
}

/// Runs `body` in a forked child, where a failed assertion aborts.
pub fn in_child(body: impl FnOnce()) {
    let mut status = -1;
    // SAFETY: the child runs `body` and exits, with an alarm in case it hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            body();
            libc::_exit(0);
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}

/// Marks the end of a body in its own process, for one that exits and does not return.
pub fn leave_test() {
    println!("{END}");
}

/// Waits for something that a helper thread does.
#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < DEADLINE / 4, "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

/// The names of the library's threads in this process.
pub fn thread_names() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").expect("Linux lists threads").flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| name.starts_with("dsync")).map(|name| name.trim().into()).collect()
}
