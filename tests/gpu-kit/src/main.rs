//! The conformance kit for several backends. Most of a kit's code is the same for every backend, so
//! one program is much smaller than each backend's own test program would be together.

#[path = "../../../backends/opencl/tests/cases/mod.rs"]
mod opencl;

use std::env;
use std::error::Error;
use std::process::ExitCode;

use device_sync_conformance::Subject;
use device_sync_core::Device;
use device_sync_cpu::Cpu;
use device_sync_opencl::cl3::device::{CL_DEVICE_VENDOR, get_device_info};
use device_sync_opencl::context;

const USAGE: &str =
    "usage: kit cpu|cuda|hip|opencl|nvidia-opencl [FILTER] [--list] [--exact] [--skip FILTER]";

/// The loader decides which platform comes first, and a pass on another one must not count.
fn the_device_is_nvidias(device: Device) -> Result<(), Box<dyn Error>> {
    let vendor = get_device_info(context(device)?.1, CL_DEVICE_VENDOR).map(String::from);
    assert!(vendor.as_ref().is_ok_and(|name| name.contains("NVIDIA")), "the vendor is {vendor:?}");
    Ok(())
}

fn main() -> ExitCode {
    let mut arguments: Vec<_> = env::args_os().collect();
    let subject = match arguments.get(1).and_then(|backend| backend.to_str()) {
        Some("cpu") => Subject::new("cpu", Cpu::with_devices(2)),
        // SAFETY: the process has one thread.
        Some("cuda") => unsafe { device_sync_gpu_cases::cuda() },
        // SAFETY: as above.
        Some("hip") => unsafe { device_sync_gpu_cases::hip() },
        Some("opencl") => opencl::subject(),
        Some("nvidia-opencl") => {
            opencl::subject().case("platform::the_device_is_nvidias", the_device_is_nvidias)
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    arguments.remove(1);
    subject.required().main_with(arguments)
}
