//! The platform, its context, and return codes.

use std::ptr;
use std::sync::Arc;

use cl3::device::{
    CL_DEVICE_EXTENSIONS, CL_DEVICE_TYPE_ALL, CL_DEVICE_UUID_KHR, get_device_data, get_device_ids,
    get_device_info,
};
use cl3::error_codes::{
    CL_DEVICE_NOT_FOUND, CL_PLATFORM_NOT_FOUND_KHR, DLOPEN_FUNCTION_NOT_AVAILABLE, error_text,
};
use cl3::types::{cl_context, cl_device_id, cl_int, cl_platform_id};
use device_sync_core::backend::StreamSet;
use device_sync_core::{DeviceUuid, Error, Result};

use crate::OpenClQueue;
use crate::memory::DeviceMemory;

/// One of a platform's devices.
#[derive(Debug)]
pub(crate) struct PlatformDevice {
    pub(crate) id: cl_device_id,
    pub(crate) streams: StreamSet<OpenClQueue>,
    pub(crate) memory: Arc<DeviceMemory>,
}

impl PlatformDevice {
    /// `None` if the device lacks the extension that tells it.
    pub(crate) fn uuid(&self) -> Result<Option<DeviceUuid>> {
        let extensions = check("clGetDeviceInfo", get_device_info(self.id, CL_DEVICE_EXTENSIONS))?;
        if !String::from(extensions).split(' ').any(|name| name == "cl_khr_device_uuid") {
            return Ok(None);
        }
        let bytes = check("clGetDeviceInfo", get_device_data(self.id, CL_DEVICE_UUID_KHR))?;
        Ok(bytes.try_into().ok().map(DeviceUuid::from_bytes))
    }
}

/// A platform's devices. The context is made with the first stream, and never released.
#[derive(Debug)]
pub(crate) struct Platform {
    pub(crate) id: cl_platform_id,
    pub(crate) devices: Vec<PlatformDevice>,
    context: std::sync::OnceLock<Result<usize>>,
}

// SAFETY: OpenCL's handles may be used from any thread.
unsafe impl Send for Platform {}
// SAFETY: as above.
unsafe impl Sync for Platform {}

impl Platform {
    /// The one at `index`, or else the first with a device. With none, it has no devices.
    pub(crate) fn find(index: Option<usize>) -> Result<Self> {
        if let Err(why) = cl3::load_library() {
            let detail = format!("{why}; is an OpenCL loader installed?").into();
            return Err(Error::DriverNotFound { library: "OpenCL".into(), detail });
        }
        let none = |code| {
            [CL_PLATFORM_NOT_FOUND_KHR, CL_DEVICE_NOT_FOUND]
                .contains(&code)
                .then(Vec::new)
                .ok_or(code)
        };
        let ids = check("clGetPlatformIDs", cl3::platform::get_platform_ids().or_else(none))?;
        let mut found =
            Self { id: ptr::null_mut(), devices: Vec::new(), context: Default::default() };
        for (_, id) in
            ids.into_iter().enumerate().filter(|(at, _)| index.is_none_or(|index| index == *at))
        {
            let devices =
                check("clGetDeviceIDs", get_device_ids(id, CL_DEVICE_TYPE_ALL).or_else(none))?;
            found.id = id;
            let new =
                |id| PlatformDevice { id, streams: StreamSet::default(), memory: Arc::default() };
            found.devices = devices.into_iter().map(new).collect();
            if !found.devices.is_empty() {
                break;
            }
        }
        Ok(found)
    }

    pub(crate) fn device(&self, index: usize) -> Result<&PlatformDevice> {
        check("clGetDeviceIDs", self.devices.get(index).ok_or(CL_DEVICE_NOT_FOUND))
    }

    pub(crate) fn context(&self) -> Result<cl_context> {
        let create = || {
            let ids: Vec<_> = self.devices.iter().map(|device| device.id).collect();
            let context = cl3::context::create_context(&ids, ptr::null(), None, ptr::null_mut());
            check("clCreateContext", context).map(|context| context.expose_provenance())
        };
        self.context.get_or_init(create).clone().map(ptr::with_exposed_provenance_mut)
    }
}

pub(crate) fn check<T>(call: &str, outcome: Result<T, cl_int>) -> Result<T> {
    outcome.map_err(|code| match code {
        DLOPEN_FUNCTION_NOT_AVAILABLE => {
            Error::MissingSymbol { library: "OpenCL".into(), symbol: call.into() }
        }
        code => Error::driver(call, code.into(), error_text(code)),
    })
}
