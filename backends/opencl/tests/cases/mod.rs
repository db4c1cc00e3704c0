//! The OpenCL backend as a subject of the kit, with kernels and with cases of its own. The GPU
//! bundle's kit includes this module too.

/// Lists a module's cases.
macro_rules! cases {
    ($($name:ident),* $(,)?) => {
        pub(super) const CASES: &[(&str, fn(Device) -> Outcome)] =
            &[$((stringify!($name), $name)),*];
    };
}

mod device;
mod interop;
mod kernels;
mod memory;

use device_sync_conformance::Subject;
use device_sync_opencl::OpenCl;

pub(crate) type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Everything that is checked of the backend, on the first platform that has a device.
pub(crate) fn subject() -> Subject {
    let mut subject = Subject::new("opencl", OpenCl::new()).native_work(kernels::stamps);
    let groups = [
        ("buffers", memory::CASES),
        ("device", device::CASES),
        ("interop", interop::CASES),
        ("kernels", kernels::CASES),
    ];
    for (group, cases) in groups {
        for (name, body) in cases {
            subject = subject.case(&format!("{group}::{name}"), *body);
        }
    }
    subject
}
