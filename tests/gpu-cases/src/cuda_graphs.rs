//! Graphs with cudarc's slices and its cuBLAS wrapper.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{self, CudaBlas, Gemm, GemmConfig};
use cudarc::driver::CudaContext;
use device_sync_conformance::ignored;
use device_sync_core::{Device, Error, Result, Stream};
use device_sync_cuda::{CudaStreamExt, CudaViewExt, from_cudarc};
use device_sync_data::{DeviceBuffer, Graph, HostBuffer, StreamDataExt, Tracked};

use crate::Outcome;

cases![cublas_multiplies_in_each_replay, a_tracked_slice_may_be_dropped_in_a_capture];

/// Waits until `shared` has `count` owners. The case's deadline ends a wait that never does.
fn until_owners<T>(shared: &Arc<T>, count: usize) {
    while Arc::strong_count(shared) != count {
        thread::sleep(Duration::from_millis(1));
    }
}

fn cublas_multiplies_in_each_replay(device: Device) -> Outcome {
    const N: usize = 256;
    // SAFETY: NVIDIA's library is sound to load.
    if !unsafe { cublas::sys::is_culib_present() } {
        return Err(ignored("cuBLAS is not installed"));
    }
    let (upload, compute) = (Stream::new(device)?, Stream::new(device)?);
    let (blas, n) = (Arc::new(CudaBlas::new(compute.to_cudarc()?)?), N as i32);
    let (transa, transb) = (CUBLAS_OP_N, CUBLAS_OP_N);
    let add_product =
        GemmConfig { transa, transb, m: n, n, k: n, alpha: 1.0, lda: n, ldb: n, beta: 1.0, ldc: n };
    let ones = DeviceBuffer::from_slice(&upload, &vec![1.0_f32; N * N])?;
    let mut input = HostBuffer::from_slice(device, &vec![1.0_f32; N * N])?;
    let mut sum = DeviceBuffer::<f32>::zeroed(&upload, N * N)?;
    let mut step = || -> Result<()> {
        for _ in 0..4 {
            let mut batch = DeviceBuffer::new(&upload, N * N)?;
            upload.copy(&input, &mut batch)?;
            compute.access((&ones, &batch, &mut sum)).launch(|(a, b, c)| {
                // SAFETY: each matrix is N by N.
                unsafe { blas.gemm(add_product, &a.cuda()?, &b.cuda()?, &mut c.cuda()?) }
                    .map_err(Error::other)
            })??;
        }
        Ok(())
    };
    // The eager run lets cuBLAS load its kernels and take its workspace.
    step()?;
    let mut graph = Graph::capture(&compute, step)?;
    graph.keep(Arc::clone(&blas));
    drop(ones);
    for value in 2..=10 {
        input.write()?.fill(value as f32);
        graph.launch(if value % 2 == 0 { &compute } else { &upload })?;
    }
    let expected = (4 * N * (1..=10).sum::<usize>()) as f32;
    assert!(sum.to_vec(&upload)?.iter().all(|&it| it == expected));
    drop(graph);
    until_owners(&blas, 1);
    Ok(())
}

/// cudarc frees a slice on its stream, and a capture of that stream would refuse or take in the free.
fn a_tracked_slice_may_be_dropped_in_a_capture(device: Device) -> Outcome {
    let context = CudaContext::new(device.index())?;
    // SAFETY: every use of a slice below is ordered by its `Tracked`.
    unsafe { context.disable_event_tracking() };
    let (native, alive) = (context.new_stream()?, Arc::new(()));
    let stream = from_cudarc(&native)?;
    let slice = |value| -> Outcome<_> {
        let slice = native.clone_htod(&[value; 64])?;
        native.synchronize()?;
        Ok(Tracked::new((slice, Arc::clone(&alive))))
    };
    let (unused, source, mut copy) = (slice(1_u32)?, slice(7)?, slice(0)?);
    stream.access(&unused).launch(|_| ())?;
    let mut graph = Graph::capture(&stream, || {
        stream.access((&source, &mut copy)).launch(|(from, mut to)| {
            // SAFETY: the call only queues work.
            native.memcpy_dtod(&from.0, &mut unsafe { to.get_mut() }.0).map_err(Error::other)
        })??;
        drop((unused, source));
        // A slow machine can only make this miss an early drop, never report one.
        thread::sleep(Duration::from_millis(20));
        assert_eq!(Arc::strong_count(&alive), 4);
        Ok(())
    })?;
    until_owners(&alive, 3);
    let others = [slice(9)?, slice(9)?];
    graph.launch(&stream).and(graph.launch(&stream))?;
    let words = native.clone_dtoh(&copy.read()?.0)?;
    native.synchronize()?;
    assert_eq!(words, [7; 64]);
    drop((graph, copy, others));
    until_owners(&alive, 1);
    Ok(context.check_err()?)
}
