//! Rules of the specification that no runtime enforces, checked by counting the backend's calls.
//! Each case has a process of its own, so that the counts are its own.

use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{env, thread};

use device_sync_conformance::Subject;
use device_sync_core::{Device, Stream};
use device_sync_data::{DeviceBuffer, DeviceMemoryExt};
use libloading::Library;

use crate::cases::Outcome;

const LIBRARY: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/libopencl-spy.so");

/// The libraries that `cl3` tries before the system's loader.
const OVERRIDE: &str = "OPENCL_DYLIB_PATH";

cases![
    a_query_that_says_done_has_waited,
    host_work_begins_after_a_wait,
    nothing_is_released_while_a_gate_is_shut,
    freeing_a_buffer_waits_for_host_work,
    freeing_a_buffer_gives_up_on_host_work_that_does_not_end,
    host_work_that_always_overlaps_does_not_put_releases_off_for_ever,
    a_wait_behind_a_gate_queues_no_command,
];

/// Puts the spy between the backend and the system's loader, and adds the cases.
///
/// # Safety
///
/// The process has no other thread, and has not loaded OpenCL.
pub(crate) unsafe fn install(subject: Subject) -> Subject {
    // A case's own process inherits the spy. Without a loader to link to, there is no device either.
    if env::var_os(OVERRIDE).is_none() && build() {
        // SAFETY: the caller's promise.
        unsafe { env::set_var(OVERRIDE, LIBRARY) };
    }
    if env::var_os(OVERRIDE).is_some_and(|library| library != LIBRARY) {
        return subject;
    }
    CASES.iter().fold(subject, |subject, (name, body)| {
        subject.case(&format!("isolated::specification::{name}"), *body)
    })
}

fn build() -> bool {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/spy/spy.c");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o", LIBRARY]).arg(source);
    cc.args(["-ldl", "-Wl,--no-as-needed", "-l:libOpenCL.so.1"]);
    cc.output().is_ok_and(|output| output.status.success())
}

fn count(what: &str) -> i32 {
    // SAFETY: the spy runs no code of its own when it is loaded.
    static SPY: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new(LIBRARY) }.unwrap());
    // SAFETY: all of the spy's counters have this type.
    unsafe { SPY.get::<extern "C" fn() -> i32>(format!("spy_{what}").as_bytes()).unwrap()() }
}

/// The case's deadline ends this if the releases never come.
fn wait_for_releases(releases: i32) {
    while count("releases") < releases {
        thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(count("early_releases"), 0);
}

/// Queues host work that ends when the result is dropped.
fn block(stream: &Stream) -> device_sync_core::Result<mpsc::Sender<()>> {
    let (sender, dropped) = mpsc::channel();
    stream.enqueue(move || dropped.recv().unwrap_or_default()).map(|()| sender)
}

fn leave_a_buffer_in_the_cache(stream: &Stream) -> Outcome {
    drop(DeviceBuffer::<u8>::new(stream, 1000)?);
    Ok(stream.synchronize()?)
}

fn a_query_that_says_done_has_waited(device: Device) -> Outcome {
    let stream = Stream::new(device)?;
    for by_marker in [true, false] {
        let (gate, marker) = (stream.hold()?, stream.mark()?);
        let before = count("waits_on_this_thread");
        gate.open();
        while !if by_marker { marker.query() } else { stream.query() }? {}
        assert!(count("waits_on_this_thread") > before);
    }
    Ok(())
}

fn host_work_begins_after_a_wait(device: Device) -> Outcome {
    let (stream, (sender, heard)) = (Stream::new(device)?, mpsc::channel());
    let gate = stream.hold()?;
    stream.enqueue(move || sender.send(count("waits_on_this_thread")).unwrap())?;
    gate.open();
    assert_eq!(heard.recv()?, 1);
    Ok(stream.synchronize()?)
}

fn nothing_is_released_while_a_gate_is_shut(device: Device) -> Outcome {
    let (held, other) = (Stream::new(device)?, Stream::new(device)?);
    let gate = held.hold()?;
    drop(Stream::new(device)?);
    let _new = DeviceBuffer::<u8>::new(&other, 1000)?;
    assert_eq!(count("releases"), 0);
    gate.open();
    wait_for_releases(1);
    Ok(())
}

fn freeing_a_buffer_waits_for_host_work(device: Device) -> Outcome {
    let stream = Stream::new(device)?;
    leave_a_buffer_in_the_cache(&stream)?;
    stream.enqueue(|| thread::sleep(Duration::from_millis(30)))?;
    device.empty_cache()?;
    assert_eq!([count("releases"), count("early_releases")], [1, 0]);
    Ok(())
}

fn freeing_a_buffer_gives_up_on_host_work_that_does_not_end(device: Device) -> Outcome {
    let stream = Stream::new(device)?;
    leave_a_buffer_in_the_cache(&stream)?;
    let work = block(&stream)?;
    device.empty_cache()?;
    assert_eq!(count("releases"), 0);
    drop(work);
    wait_for_releases(1);
    Ok(())
}

fn host_work_that_always_overlaps_does_not_put_releases_off_for_ever(device: Device) -> Outcome {
    let stream = Stream::new(device)?;
    let step = || {
        stream.enqueue(|| thread::sleep(Duration::from_millis(2)))?;
        stream.mark()
    };
    let (mut earlier, mut dropped) = (step()?, 0);
    while count("releases") == 0 {
        let later = step()?;
        drop(Stream::new(device)?);
        dropped += 1;
        std::mem::replace(&mut earlier, later).wait()?;
        assert!(dropped < 1000);
    }
    wait_for_releases(dropped);
    Ok(())
}

fn a_wait_behind_a_gate_queues_no_command(device: Device) -> Outcome {
    let stream = Stream::new(device)?;
    let (_gate, before) = (stream.hold()?, count("markers"));
    assert!(stream.mark()?.wait_timeout(Duration::from_millis(5)).is_err());
    assert_eq!(count("markers"), before);
    Ok(())
}
