//! The CUDA backend as a subject of the conformance kit, with kernels and with cases of its own.
//! The same cases run on a real driver and on the fake one.

/// Lists a module's cases for [`subject`].
macro_rules! cases {
    ($($name:ident),* $(,)?) => {
        pub(crate) const CASES: &[(&str, fn(device_sync_core::Device) -> $crate::Outcome)] =
            &[$((stringify!($name), $name)),*];
    };
}

mod capture;
mod interop;
mod kernels;

use device_sync_conformance::Subject;
use device_sync_cuda::Cuda;

pub use kernels::trap;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Everything that is checked of the CUDA backend.
///
/// The kit tells a wait too many by a stream that stops behind another's gate. With its default of
/// 8 hardware queues the driver causes that too, about once in 600 random programs, so this asks
/// for the most that it offers.
///
/// # Safety
///
/// The process has no other thread.
pub unsafe fn subject() -> Subject {
    // SAFETY: the caller's promise.
    unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
    let subject =
        Subject::new("cuda", Cuda::new()).native_work(kernels::stamps).fault(kernels::trap);
    let groups = [("interop", interop::CASES), ("isolated::capture", capture::CASES)];
    let cases =
        groups.iter().flat_map(|(group, cases)| cases.iter().map(move |case| (group, case)));
    cases.fold(subject, |subject, (group, (name, body))| {
        subject.case(&format!("{group}::{name}"), *body)
    })
}
