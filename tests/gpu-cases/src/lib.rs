//! The GPU backends as subjects of the conformance kit, with kernels and with cases of their own.
//! The same cases run on a real driver and on the fake one.
//!
//! The kit tells a wait too many by a stream that stops behind another's gate. A driver causes that
//! too when two streams share a hardware queue: CUDA, with its default of 8, about once in 600
//! random programs. So the subjects ask for more queues.

/// Lists a module's cases.
macro_rules! cases {
    ($($name:ident),* $(,)?) => {
        pub(crate) const CASES: $crate::Cases = &[$((stringify!($name), $name)),*];
    };
}

mod capture;
mod cuda;
mod cuda_data;
mod cuda_graphs;
mod data;
mod graphs;
mod green;
mod handles;
#[path = "../../../crates/device-sync/examples/pipeline/hiprtc.rs"]
mod hiprtc;
mod host_waits;
mod imports;
mod kernels;
mod matrix;
mod raw;

use std::env;

use device_sync_conformance::{Subject, ignored};
use device_sync_core::Device;
use device_sync_cuda::Cuda;
use device_sync_hip::{self as hip_backend, Hip};

pub use kernels::trap;
pub use raw::unseen_work;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;
type Cases = &'static [(&'static str, fn(Device) -> Outcome)];

/// Everything that is checked of the CUDA backend.
///
/// # Safety
///
/// The process has no other thread.
pub unsafe fn cuda() -> Subject {
    // SAFETY: the caller's promise.
    unsafe {
        gpu(
            Subject::new("cuda", Cuda::new()),
            &[
                ("cuda", cuda::CASES),
                ("cuda::data", cuda_data::CASES),
                ("isolated::cuda::green", green::CASES),
                ("isolated::cuda::graphs", cuda_graphs::CASES),
            ],
        )
    }
    .fault(trap)
}

/// Everything that is checked of the HIP backend. Faults are left out on AMD's own runtime, which
/// answers one by aborting the process.
///
/// # Safety
///
/// The process has no other thread.
pub unsafe fn hip() -> Subject {
    // SAFETY: the caller's promise.
    let subject =
        unsafe { gpu(Subject::new("hip", Hip::new()), &[("isolated::matrix", matrix::CASES)]) };
    if raw::hip_runs_on_cuda() { subject.fault(trap) } else { subject }
}

/// # Safety
///
/// The process has no other thread.
unsafe fn gpu(subject: Subject, own: &[(&str, Cases)]) -> Subject {
    // SAFETY: the caller's promise.
    unsafe {
        env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32");
        env::set_var("GPU_MAX_HW_QUEUES", "16");
    }
    let groups = [
        ("handles", handles::CASES),
        ("imports", imports::CASES),
        ("isolated::capture", capture::CASES),
        ("isolated::host_waits", host_waits::CASES),
        ("isolated::data::kernels", data::CASES),
        ("isolated::graphs::kernels", graphs::CASES),
    ];
    let cases = groups
        .iter()
        .chain(own)
        .flat_map(|(group, cases)| cases.iter().map(move |case| (group, case)));
    cases.fold(subject.native_work(kernels::stamps), |subject, (group, (name, body))| {
        subject.case(&format!("{group}::{name}"), *body)
    })
}

fn need(device: Device, abilities: device_sync_core::Capabilities) -> Outcome {
    match abilities - device.capabilities() {
        missing if missing.is_empty() => Ok(()),
        missing => Err(ignored(format!("the device does not offer {missing}"))),
    }
}
