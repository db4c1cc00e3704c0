//! What a device tells of itself.

use device_sync_core::{Device, Priority, Stream};
use device_sync_opencl::cl3::device::{CL_DEVICE_UUID_KHR, get_device_data};
use device_sync_opencl::context;

use super::Outcome;

cases![the_uuid_is_the_runtimes_if_it_has_one, a_refused_priority_says_why];

fn the_uuid_is_the_runtimes_if_it_has_one(device: Device) -> Outcome {
    let told = get_device_data(context(device)?.1, CL_DEVICE_UUID_KHR).ok();
    assert_eq!(device.uuid()?.map(|uuid| uuid.to_bytes().to_vec()), told);
    Ok(())
}

fn a_refused_priority_says_why(device: Device) -> Outcome {
    let error = Stream::builder(device).priority(Priority::High).build().unwrap_err().to_string();
    assert!(error.contains("OpenCL 1.2 has no priorities"), "{error}");
    Ok(())
}
