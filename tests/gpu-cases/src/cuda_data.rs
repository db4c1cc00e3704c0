//! Tracked data with cudarc's launches, its slices and its cuBLAS wrapper.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{self, CudaBlas, Gemm, GemmConfig};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use device_sync_conformance::ignored;
use device_sync_core::{Capabilities, Device, Stream};
use device_sync_cuda::{CudaStreamExt, CudaViewExt, from_cudarc};
use device_sync_data::{DeviceBuffer, StreamDataExt, Tracked};

use crate::{Outcome, need};

cases![
    views_are_arguments_of_cudarcs_launch_builder,
    a_view_refuses_another_stream,
    cublas_multiplies_what_other_streams_write,
    a_tracked_slice_is_ordered_with_cudarcs_tracking_off,
];

fn views_are_arguments_of_cudarcs_launch_builder(device: Device) -> Outcome {
    const ONE_THREAD: LaunchConfig =
        LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    let streams = [Stream::new(device)?, Stream::new(device)?];
    let ptx = Ptx::from_src(include_str!("kernels.ptx"));
    // Unloading would wait for the whole device.
    let module = ManuallyDrop::new(streams[0].to_cudarc()?.context().load_module(ptx)?);
    let stamp = module.load_function("stamp")?;
    let mut counter = DeviceBuffer::<u32>::zeroed(&streams[0], 1)?;
    let mut slots = DeviceBuffer::<u32>::new(&streams[0], 200)?;
    for (turn, stream) in streams.iter().cycle().take(200).enumerate() {
        let (native, work) =
            (stream.to_cudarc()?, stream.access((&mut counter, slots.slice_mut(turn..)?)));
        work.launch(|(counter, slot)| -> Outcome {
            let (mut counter, mut slot) = (counter.cuda()?, slot.cuda()?);
            // SAFETY: the kernel takes two addresses, and writes one word at each.
            unsafe {
                native.launch_builder(&stamp).arg(&mut counter).arg(&mut slot).launch(ONE_THREAD)
            }?;
            Ok(())
        })??;
    }
    assert!(slots.to_vec(&streams[0])?.into_iter().eq(1..=200));
    Ok(())
}

fn a_view_refuses_another_stream(device: Device) -> Outcome {
    let (ours, other) = (Stream::new(device)?, Stream::new(device)?.to_cudarc()?);
    let mut x = DeviceBuffer::from_slice(&ours, &[1_u32, 2])?;
    let wrong = || ours.access(&mut x).launch(|x| x.cuda().map(|mut x| other.memset_zeros(&mut x)));
    assert!(catch_unwind(AssertUnwindSafe(wrong)).is_err());
    assert_eq!(x.to_vec(&ours)?, [1, 2]);
    let native = ours.to_cudarc()?;
    ours.access(&mut x).launch(|x| x.cuda().map(|mut x| native.memset_zeros(&mut x)))???;
    assert_eq!(x.to_vec(&ours)?, [0, 0]);
    Ok(())
}

fn cublas_multiplies_what_other_streams_write(device: Device) -> Outcome {
    const N: usize = 512;
    // SAFETY: NVIDIA's library is sound to load.
    if !unsafe { cublas::sys::is_culib_present() } {
        return Err(ignored("cuBLAS is not installed"));
    }
    let (upload, compute) = (Stream::new(device)?, Stream::new(device)?);
    let (blas, n) = (CudaBlas::new(compute.to_cudarc()?)?, N as i32);
    let (transa, transb) = (CUBLAS_OP_N, CUBLAS_OP_N);
    let add_product =
        GemmConfig { transa, transb, m: n, n, k: n, alpha: 1.0, lda: n, ldb: n, beta: 1.0, ldc: n };
    let ones = DeviceBuffer::from_slice(&upload, &vec![1.0_f32; N * N])?;
    let mut sum = DeviceBuffer::<f32>::zeroed(&upload, N * N)?;
    for step in 1..=50 {
        let mut batch = DeviceBuffer::new(&upload, N * N)?;
        upload.fill(&mut batch, step as f32)?;
        compute.access((&ones, &batch, &mut sum)).launch(|(a, b, c)| -> Outcome {
            // SAFETY: each matrix is N by N.
            Ok(unsafe { blas.gemm(add_product, &a.cuda()?, &b.cuda()?, &mut c.cuda()?) }?)
        })??;
    }
    let expected = (N * (1..=50).sum::<usize>()) as f32;
    assert!(sum.to_vec(&upload)?.iter().all(|&it| it == expected));
    Ok(())
}

fn a_tracked_slice_is_ordered_with_cudarcs_tracking_off(device: Device) -> Outcome {
    need(device, Capabilities::GATES)?;
    let context = CudaContext::new(device.index())?;
    // SAFETY: every use of a slice below is ordered by its `Tracked`.
    unsafe { context.disable_event_tracking() };
    let (a, b) = (context.new_stream()?, context.new_stream()?);
    let (slow, writer) = (from_cudarc(&a)?, from_cudarc(&b)?);
    let (source, mut copy) = (a.clone_htod(&[7_u32; 64])?, a.alloc_zeros::<u32>(64)?);
    // The first of each kind of work may not be queued behind a gate.
    a.memcpy_dtod(&source, &mut copy)?;
    a.memset_zeros(&mut copy)?;
    a.synchronize()?;
    let (mut source, mut copy) = (Tracked::new(source), Tracked::new(copy));
    let gate = slow.hold()?;
    slow.access((&source, &mut copy)).launch(|(from, mut to)| {
        // SAFETY: the call only queues work.
        a.memcpy_dtod(from, unsafe { to.get_mut() })
    })??;
    // SAFETY: as above.
    writer.access(&mut source).launch(|mut it| b.memset_zeros(unsafe { it.get_mut() }))??;
    assert!(!writer.query()?);
    gate.open();
    let (copy, source) = (b.clone_dtoh(copy.read()?)?, b.clone_dtoh(source.read()?)?);
    b.synchronize()?;
    assert_eq!((copy, source), (vec![7; 64], vec![0; 64]));
    Ok(())
}
