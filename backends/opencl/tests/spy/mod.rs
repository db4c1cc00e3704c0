//! Rules of the specification that no runtime enforces, checked by counting the backend's calls.
//! Each case has a process of its own, so that the counts are its own.

use std::ffi::{c_char, c_int, c_void};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{env, mem, ptr, thread};

use device_sync_conformance::Subject;
use device_sync_core::{Device, Error, Stream};
use device_sync_data::{DeviceBuffer, DeviceMemoryExt, HostBuffer, StreamDataExt};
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
    an_allocation_waits_for_the_release_that_makes_room,
    release_all_leaves_no_release_to_come,
    an_upload_goes_on_while_threads_are_refused,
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

// SAFETY: the spy runs no code of its own when it is loaded.
static SPY: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new(LIBRARY) }.unwrap());

static REFUSES_THREADS: AtomicBool = AtomicBool::new(false);

/// Takes the place of the system's function in this program, so that a case can refuse threads.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut c_void,
    attributes: *mut c_void,
    start: *mut c_void,
    argument: *mut c_void,
) -> c_int {
    type Create = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void, *mut c_void) -> c_int;
    const EAGAIN: c_int = 11;
    const RTLD_NEXT: *mut c_void = ptr::without_provenance_mut(usize::MAX);
    unsafe extern "C" {
        fn dlsym(library: *mut c_void, name: *const c_char) -> Option<Create>;
    }
    if REFUSES_THREADS.load(Ordering::SeqCst) {
        return EAGAIN;
    }
    // SAFETY: the system's function gets the arguments that were meant for it.
    unsafe {
        dlsym(RTLD_NEXT, c"pthread_create".as_ptr()).unwrap()(thread, attributes, start, argument)
    }
}

fn set(what: &str, value: i32) {
    // SAFETY: all of the spy's setters have this type.
    unsafe { SPY.get::<extern "C" fn(i32)>(format!("spy_set_{what}").as_bytes()).unwrap()(value) }
}

fn count(what: &str) -> i32 {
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
        mem::replace(&mut earlier, later).wait()?;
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

fn an_allocation_waits_for_the_release_that_makes_room(device: Device) -> Outcome {
    const MIB: usize = 1 << 20;
    set("memory_size", 16 << 20);
    let (stream, busy) = (Stream::new(device)?, Stream::new(device)?);
    let allocate = |size| DeviceBuffer::<u8>::new(&stream, size * MIB).map(drop);
    allocate(8).and(stream.synchronize())?;
    let work = block(&busy)?;
    device.empty_cache()?;
    // Nothing waits for room that the release would not make, nor behind a gate.
    assert!(matches!(allocate(20), Err(Error::OutOfMemory(_))));
    let gate = busy.hold()?;
    assert!(matches!(allocate(12), Err(Error::OutOfMemory(_))));
    gate.open();
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(100));
        drop(work);
    });
    allocate(12)?;
    assert_eq!([count("releases"), count("early_releases")], [1, 0]);
    Ok(())
}

fn release_all_leaves_no_release_to_come(device: Device) -> Outcome {
    set("release_micros", 50_000);
    let held = Stream::new(device)?;
    let gate = held.hold()?;
    drop(Stream::new(device)?);
    gate.open();
    // By now a worker is in the first release, and the second will be left to it.
    thread::sleep(Duration::from_millis(10));
    // SAFETY: no other thread uses the backend.
    unsafe { device.device_type().release_all() }?;
    assert_eq!([count("releases"), count("early_releases")], [2, 0]);
    Ok(())
}

fn an_upload_goes_on_while_threads_are_refused(device: Device) -> Outcome {
    let (stream, from) = (Stream::new(device)?, HostBuffer::from_slice(device, &[7_u32])?);
    let (mut x, gate) = (DeviceBuffer::<u32>::new(&stream, 1)?, stream.hold()?);
    stream.copy(&from, &mut x)?;
    REFUSES_THREADS.store(true, Ordering::SeqCst);
    gate.open();
    while !stream.query()? {
        thread::yield_now();
    }
    REFUSES_THREADS.store(false, Ordering::SeqCst);
    assert_eq!(x.to_vec(&stream)?, [7]);
    Ok(())
}
