//! Helper threads run wherever the process may, however the thread that started them was pinned.

#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::{fs, mem, thread};

use device_sync::{Stream, select};
use device_sync_process_tests::{Fake, in_own_process, until};

/// The CPUs that the task in this folder of `/proc` may use.
fn allowed(task: &str) -> Option<String> {
    let status = fs::read_to_string(format!("{task}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix("Cpus_allowed_list:")?.trim().into()))
}

/// What each kind of helper thread may use.
fn helpers() -> BTreeMap<String, Option<String>> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let named = tasks.filter_map(|task| {
        let name = fs::read_to_string(task.path().join("comm")).ok()?.trim().to_owned();
        name.starts_with("dsync").then(|| (name, allowed(task.path().to_str().unwrap())))
    });
    named.collect()
}

/// `thread` is 0 for the caller.
fn pin(thread: libc::pid_t) {
    // SAFETY: an empty set is all zeros, and the calls get its true size.
    unsafe {
        let mut one: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
        assert_eq!(libc::sched_setaffinity(thread, size_of_val(&one), &one), 0);
    }
}

#[test]
fn a_pinned_thread_confines_no_helper() {
    in_own_process(|| {
        Fake::install();
        let process = allowed("/proc/self");
        let start_helpers = || {
            pin(0);
            let pinned = allowed("/proc/thread-self");
            let [cpu, gpu] =
                ["cpu", "cuda"].map(|name| Stream::new(select(name).unwrap()).unwrap());
            let ((open, blocked), (open_too, blocked_too)) =
                (mpsc::channel::<()>(), mpsc::channel::<()>());
            cpu.enqueue(move || _ = blocked.recv()).unwrap();
            gpu.mark().unwrap().on_complete(move |_| _ = blocked_too.recv()).unwrap();
            let gate = gpu.hold().unwrap();
            gpu.keep_alive(()).unwrap();
            let expected = ["dsync-cpu", "dsync-poller", "dsync-worker", "dsync_timer"]
                .map(|name| (name.to_owned(), process.clone()));
            until(|| helpers() == expected.clone().into());
            assert_eq!(allowed("/proc/thread-self"), pinned);
            drop((open, open_too, gate));
        };
        thread::scope(|scope| scope.spawn(start_helpers).join().unwrap());
    });
}

#[test]
fn nor_does_a_pinned_main_thread() {
    in_own_process(|| {
        let (process, (sender, seen)) = (allowed("/proc/self"), mpsc::channel());
        let start_helper = || {
            pin(std::process::id() as libc::pid_t);
            let stream = Stream::new(select("cpu").unwrap()).unwrap();
            stream.enqueue(move || sender.send(allowed("/proc/thread-self")).unwrap()).unwrap();
        };
        thread::scope(|scope| scope.spawn(start_helper).join().unwrap());
        assert_eq!(seen.recv().unwrap(), process);
    });
}
