//! What is wrong with each version of AMD's runtime. The tests of `the_fake` show by raw calls that
//! the fake driver has each fault, and those of `the_backend` that it does not reach users.

#![cfg(target_os = "linux")]

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{env, ptr, thread};

use device_sync::hip::{self, Hip, HipEventExt, HipStreamExt, RawEvent, RawStream};
use device_sync::{
    Capabilities, Device, DeviceBuffer, DeviceGuardImpl, Error, Event, EventFlags, Graph,
    HostBuffer, Priority, Stream, StreamDataExt, select,
};
use device_sync_gpu_cases::trap;
use device_sync_process_tests::{Fake, HIP_LIBRARY, in_own_process_with, until};

const MOMENT: Duration = Duration::from_millis(30);
const ALL: &[&str] = &["5.7", "6.2", "7.0"];
/// `hipEventDisableTiming`, and that with `hipEventInterprocess`.
const UNTIMED: u32 = 2;
const INTERPROCESS: u32 = 6;

macro_rules! raw {
    ($name:ident($($argument:expr => $ty:ty),*)) => {
        // SAFETY: the declared types, and the fake driver checks its handles.
        unsafe { hip::symbol::<unsafe extern "C" fn($($ty),*) -> u32>(stringify!($name)).unwrap()($($argument),*) }
    };
}

// These come after the macro, which they use.
mod the_backend;
mod the_fake;

/// Runs `body` once as each of these runtimes, in a process of its own. It is told which.
fn on(releases: &[&str], body: impl Fn(&Fake, Device, &str)) {
    on_with(releases, &[], body);
}

fn on_with(releases: &[&str], more: &[(&str, &OsStr)], body: impl Fn(&Fake, Device, &str)) {
    let (path, own) = (Fake::path(), env::var(Fake::HIP_RELEASE).ok());
    for release in releases.iter().filter(|it| own.as_deref().is_none_or(|own| own == **it)) {
        let variables = [(HIP_LIBRARY, path.as_os_str()), (Fake::HIP_RELEASE, release.as_ref())];
        in_own_process_with(&[&variables, more].concat(), || {
            let fake = Fake::install();
            fake.set_devices(3);
            body(&fake, select("hip").unwrap(), release);
        });
    }
}

fn streams<const N: usize>(device: Device) -> [Stream; N] {
    [(); N].map(|()| Stream::new(device).unwrap())
}

fn raw_stream() -> RawStream {
    let mut stream = RawStream(ptr::null_mut());
    assert_eq!(raw!(hipStreamCreateWithFlags(&mut stream => &mut RawStream, 1 => u32)), 0);
    stream
}

fn raw_event(flags: u32, stream: RawStream) -> RawEvent {
    let mut event = RawEvent(ptr::null_mut());
    assert_eq!(raw!(hipEventCreateWithFlags(&mut event => &mut RawEvent, flags => u32)), 0);
    assert_eq!(raw!(hipEventRecord(event => RawEvent, stream => RawStream)), 0);
    event
}

fn raw_wait(stream: RawStream, event: RawEvent) -> u32 {
    raw!(hipStreamWaitEvent(stream => RawStream, event => RawEvent, 0 => u32))
}

/// Whether another library's global capture of `stream` ends well after `body`.
fn capture_survives(stream: &Stream, body: impl FnOnce()) -> bool {
    let stream = stream.hip_stream().unwrap();
    assert_eq!(raw!(hipStreamBeginCapture(stream => RawStream, 0 => u32)), 0);
    body();
    raw!(hipStreamEndCapture(stream => RawStream, &mut 0 => &mut usize)) == 0
}
