//! The kernel on an AMD GPU, if hiprtc is there to compile it.

use std::ffi::{c_char, c_void};
use std::ptr;

use device_sync::hip::{self, HipStreamExt, RawStream};
use device_sync::{Device, DeviceGuard};

use crate::schedule::Kernel;
use crate::{Result, hiprtc};

type Pointer = *mut c_void;

/// Calls a function of the runtime, with each argument's type beside it.
macro_rules! call {
    ($name:ident($($argument:expr => $ty:ty),*)) => {{
        let name = stringify!($name);
        match hip::symbol::<unsafe extern "C" fn($($ty),*) -> u32>(name)?($($argument),*) {
            0 => Result::Ok(()),
            code => Err(format!("{name} gave error {code}").into()),
        }
    }};
}

/// The kernel, or why it could not be compiled.
pub(crate) fn load(device: Device) -> Result<std::result::Result<Kernel, String>> {
    let _current = DeviceGuard::new(device)?;
    let image = match hiprtc::compile(include_str!("count.hip")) {
        Ok(image) => image,
        Err(why) => return Ok(Err(why)),
    };
    let (mut module, mut kernel, name) = (ptr::null_mut(), ptr::null_mut(), c"count".as_ptr());
    // SAFETY: the declared types, and the image is a whole code object.
    unsafe {
        call!(hipModuleLoadData(&mut module => &mut Pointer, image.as_ptr() => *const u8))?;
        call!(hipModuleGetFunction(
            &mut kernel => &mut Pointer, module => Pointer, name => *const c_char
        ))?;
    }
    Ok(Ok(Box::new(move |chunk, histogram| {
        assert_eq!(histogram.len(), 256);
        let (mut data, mut len) = (chunk.as_ptr()?, u32::try_from(chunk.len())?);
        let (mut bins, stream) = (histogram.as_mut_ptr()?, chunk.stream().hip_stream()?);
        let mut parameters: [Pointer; 3] =
            [(&raw mut data).cast(), (&raw mut len).cast(), (&raw mut bins).cast()];
        // SAFETY: the declared types and the kernel's parameters. It stays inside the two buffers.
        unsafe {
            call!(hipModuleLaunchKernel(
                kernel => Pointer, 512 => u32, 1 => u32, 1 => u32, 256 => u32, 1 => u32, 1 => u32,
                0 => u32, stream => RawStream, parameters.as_mut_ptr() => *mut Pointer,
                ptr::null_mut() => Pointer
            ))
        }
    })))
}
