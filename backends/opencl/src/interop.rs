//! Native handles, out and in.

use cl3::command_queue::{
    CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROPERTIES,
    get_command_queue_info, retain_command_queue,
};
use cl3::types::{cl_command_queue, cl_context, cl_device_id};
use device_sync_core::backend::{StreamImport, StreamOptions};
use device_sync_core::{Device, DeviceType, Error, Result, Stream, registry};

use crate::driver::check;
use crate::stream::share;
use crate::{OpenCl, OpenClQueue};

/// The backend named `opencl`, which this registers if nobody has. Loads nothing.
pub fn device_type() -> Result<DeviceType> {
    registry::find_or_register("opencl", OpenCl::new())
}

/// The context in which to make buffers, programs and queues for `device`, and the device's own
/// handle. Both are valid for good.
pub fn context(device: Device) -> Result<(cl_context, cl_device_id)> {
    let backend = device.device_type().downcast::<OpenCl>()?;
    device.device_type().device_count()?;
    Ok((backend.platform()?.context()?, backend.platform()?.device(device.index())?.id))
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for device_sync_core::Stream {}
}

/// The way from a [`Stream`] to OpenCL.
pub trait OpenClStreamExt: sealed::Sealed {
    /// The queue, valid while any clone of this stream lives, or [`Error::WrongBackend`].
    ///
    /// From now on [`Stream::query`] must look for your commands, which can take 2 ms.
    fn opencl_queue(&self) -> Result<cl_command_queue>;
}

impl OpenClStreamExt for Stream {
    fn opencl_queue(&self) -> Result<cl_command_queue> {
        share(self.device().device_type().downcast::<OpenCl>()?.native_stream(self)?)
    }
}

/// Another library's queue as a non-blocking [`Stream`], which keeps a reference to it.
///
/// One that is out of order, or not of `device` and its [`context`], is [`Error::InvalidHandle`].
/// A queue that already has a [`Stream`] gives that one. Timed events need `CL_QUEUE_PROFILING_ENABLE`.
///
/// # Safety
///
/// `raw` is null or a live queue.
pub unsafe fn import_stream(device: Device, raw: cl_command_queue) -> Result<Stream> {
    let (backend, (context, id)) = (device.device_type().downcast::<OpenCl>()?, context(device)?);
    let ask = |what| check("clGetCommandQueueInfo", get_command_queue_info(raw, what));
    if raw.is_null()
        || [ask(CL_QUEUE_CONTEXT)?.to_ptr(), ask(CL_QUEUE_DEVICE)?.to_ptr()]
            != [context as isize, id as isize]
        || ask(CL_QUEUE_PROPERTIES)?.to_ulong() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0
    {
        let problem = format!("it is not an in-order queue of {device} in opencl::context").into();
        return Err(Error::InvalidHandle { problem });
    }
    // Core knows a default stream by its kind, and OpenCL cannot tell that of a queue.
    let default = device.default_stream()?;
    if backend.native_stream(&default)?.identity() == raw.addr() as u64 {
        return Ok(default);
    }
    let import = StreamImport::owned_by::<OpenClQueue>(StreamOptions::default());
    // SAFETY: the queue is what was checked above, and the new reference is ours.
    unsafe {
        check("clRetainCommandQueue", retain_command_queue(raw))?;
        let streams = &backend.platform()?.device(device.index())?.streams;
        backend.import_stream(
            device,
            streams
                .add(OpenClQueue::new(raw, context, &backend.releases, true), import.options.kind),
            import,
        )
    }
}
