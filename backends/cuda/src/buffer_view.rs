//! The views of a `launch`, as cudarc's slices.

use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, LaunchArgs, PushKernelArg, SyncOnDrop,
};
use device_sync_core::Result;
use device_sync_data::{BufferView, BufferViewMut, Pod};

use crate::interop::cudarc_view;

mod sealed {
    pub trait Sealed {}
    impl<T> Sealed for device_sync_data::BufferView<'_, T> {}
    impl<T> Sealed for device_sync_data::BufferViewMut<'_, T> {}
}

/// The way from a view to cudarc's `launch_builder`, its copies and its cuBLAS wrapper.
///
/// ```no_run
/// # use device_sync_core::*;
/// # use device_sync_data::*;
/// use device_sync_cuda::cudarc::driver::{CudaFunction, LaunchConfig, PushKernelArg};
/// use device_sync_cuda::{CudaStreamExt, CudaViewExt};
///
/// type Outcome = Result<(), Box<dyn std::error::Error>>;
///
/// fn double(stream: &Stream, kernel: &CudaFunction, x: &mut DeviceBuffer<f32>) -> Outcome {
///     let (native, len) = (stream.to_cudarc()?, x.len() as u32);
///     stream.access(x).launch(|x| -> Outcome {
///         let (mut x, grid) = (x.cuda()?, LaunchConfig::for_num_elems(len));
///         // SAFETY: the kernel takes these two, and writes `len` floats.
///         unsafe { native.launch_builder(kernel).arg(&mut x).arg(&len).launch(grid) }?;
///         Ok(())
///     })?
/// }
/// ```
pub trait CudaViewExt: sealed::Sealed {
    /// [`CudaBufferView`] or [`CudaBufferViewMut`].
    type Adapted;

    /// The same memory for cudarc, which adds no tracking of its own. It is
    /// [`Error::WrongBackend`](device_sync_core::Error::WrongBackend) unless the use is on a CUDA
    /// stream.
    fn cuda(self) -> Result<Self::Adapted>;
}

/// A buffer that cudarc may read, on the stream of the use alone.
///
/// # Panics
///
/// cudarc's `DevicePtr` cannot fail, so it panics if it is given another stream. A `launch_builder`
/// does not show its stream, so there the choice is part of the promise of its unsafe `launch`.
#[derive(Clone, Copy, Debug)]
pub struct CudaBufferView<'v, T> {
    address: CUdeviceptr,
    len: usize,
    stream: &'v Arc<CudaStream>,
    /// It stays on its thread, because on another the per-thread handle is another stream.
    element: PhantomData<*const T>,
}

/// As [`CudaBufferView`], for a buffer that cudarc may also write.
#[derive(Debug)]
pub struct CudaBufferViewMut<'v, T>(CudaBufferView<'v, T>);

impl<'v, T: Pod> CudaViewExt for BufferView<'v, T> {
    type Adapted = CudaBufferView<'v, T>;

    #[inline]
    fn cuda(self) -> Result<Self::Adapted> {
        let stream = cudarc_view(self.stream())?;
        let address = self.as_ptr()?.expose_provenance() as CUdeviceptr;
        Ok(CudaBufferView { address, len: self.len(), stream, element: PhantomData })
    }
}

impl<'v, T: Pod> CudaViewExt for BufferViewMut<'v, T> {
    type Adapted = CudaBufferViewMut<'v, T>;

    #[inline]
    fn cuda(self) -> Result<Self::Adapted> {
        BufferView::cuda(*self).map(CudaBufferViewMut)
    }
}

impl<T> DeviceSlice<T> for CudaBufferView<'_, T> {
    fn len(&self) -> usize {
        self.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.stream
    }
}

impl<T> DeviceSlice<T> for CudaBufferViewMut<'_, T> {
    fn len(&self) -> usize {
        self.0.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.0.stream
    }
}

impl<T> DevicePtr<T> for CudaBufferView<'_, T> {
    #[inline]
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        let identity = |it: &CudaStream| (it.cu_stream(), it.context().cu_ctx());
        assert!(
            identity(stream) == identity(self.stream),
            "a view from `launch` was used on another stream than the one that `access` was called on"
        );
        (self.address, SyncOnDrop::Record(None))
    }
}

impl<T> DevicePtr<T> for CudaBufferViewMut<'_, T> {
    #[inline]
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}

impl<T> DevicePtrMut<T> for CudaBufferViewMut<'_, T> {
    #[inline]
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}

macro_rules! kernel_arguments {
    ($($argument:ty => |$view:ident| $address:expr,)*) => {$(
        // SAFETY: a kernel takes a buffer as its address, which is borrowed until the launch.
        unsafe impl<'a, 'b: 'a, T> PushKernelArg<$argument> for LaunchArgs<'a> {
            #[inline(always)]
            fn arg(&mut self, $view: $argument) -> &mut Self {
                self.arg(&$address)
            }
        }
    )*};
}

kernel_arguments! {
    &'b CudaBufferView<'_, T> => |view| view.address,
    &'b CudaBufferViewMut<'_, T> => |view| view.0.address,
    &'b mut CudaBufferViewMut<'_, T> => |view| view.0.address,
}
