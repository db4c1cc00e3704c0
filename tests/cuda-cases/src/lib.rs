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
pub fn subject() -> Subject {
    let subject =
        Subject::new("cuda", Cuda::new()).native_work(kernels::stamps).fault(kernels::trap);
    let groups = [("interop", interop::CASES), ("isolated::capture", capture::CASES)];
    let cases =
        groups.iter().flat_map(|(group, cases)| cases.iter().map(move |case| (group, case)));
    cases.fold(subject, |subject, (group, (name, body))| {
        subject.case(&format!("{group}::{name}"), *body)
    })
}
