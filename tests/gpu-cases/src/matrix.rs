//! HIP, CUDA and the CPU in one process, and waits between them in all six directions.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use device_sync_conformance::ignored;
use device_sync_core::{Capabilities, Device, Stream, registry};
use device_sync_cpu::Cpu;

use crate::{Outcome, kernels, need};

cases![
    cpu_waits_for_cuda,
    cpu_waits_for_hip,
    cuda_waits_for_cpu,
    cuda_waits_for_hip,
    hip_waits_for_cpu,
    hip_waits_for_cuda,
];

const MOMENT: Duration = Duration::from_millis(10);

/// The three devices, all of them started.
fn devices(hip: Device) -> Outcome<[Device; 3]> {
    let cuda = device_sync_cuda::device_type()?.device(0);
    let cuda = cuda.map_err(|why| ignored(format!("needs CUDA too: {why}")))?;
    let all = [registry::register("cpu", Cpu::new())?.device(0)?, cuda, hip];
    all.iter().try_for_each(|&device| need(device, Capabilities::GATES))?;
    Ok(all)
}

macro_rules! direction {
    ($($name:ident: $waiter:literal $source:literal,)*) => {$(
        fn $name(hip: Device) -> Outcome {
            let all = devices(hip)?;
            waits_for(all[$waiter], all[$source])
        }
    )*};
}

direction! {
    cpu_waits_for_cuda: 0 1,
    cpu_waits_for_hip: 0 2,
    cuda_waits_for_cpu: 1 0,
    cuda_waits_for_hip: 1 2,
    hip_waits_for_cpu: 2 0,
    hip_waits_for_cuda: 2 1,
}

/// Once with a wait that blocks the caller, and once with a gated one. On a GPU a kernel goes first.
fn waits_for(waiter: Device, source: Device) -> Outcome {
    let stamps = source.device_type().is_gpu().then(|| kernels::stamps(source)).transpose()?;
    let (waiter, source) = (Stream::new(waiter)?, Stream::new(source)?);
    for (slot, gated) in [false, true].into_iter().enumerate() {
        let (gate, (first, order)) = (source.hold()?, mpsc::channel());
        let second = first.clone();
        stamps.iter().try_for_each(|stamps| stamps.stamp(&source, slot))?;
        source.enqueue(move || first.send("source").unwrap_or_default())?;
        let marker = source.mark()?;
        let gate = if gated {
            waiter.wait_gated(&marker)?;
            Some(gate)
        } else {
            thread::spawn(move || (thread::sleep(MOMENT), gate.open()));
            waiter.wait(&marker)?;
            None
        };
        waiter.enqueue(move || second.send("waiter").unwrap_or_default())?;
        if let Some(gate) = gate {
            assert!(order.recv_timeout(MOMENT).is_err() && !waiter.query()?);
            gate.open();
        }
        waiter.synchronize()?;
        assert_eq!(order.try_iter().collect::<Vec<_>>(), ["source", "waiter"]);
        assert!(stamps.iter().all(|stamps| stamps.read(slot) > 0));
    }
    Ok(())
}
