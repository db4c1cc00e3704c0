//! Tracked data under the simulator.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use device_sync_core::{Result, Stream};
use device_sync_data::{DeviceBuffer, HostBuffer, StreamDataExt};
use device_sync_sim::{Sim, queue_fault};

#[test]
fn fresh_and_reused_blocks_hold_junk() {
    Sim::new().run(|ty| -> Result<()> {
        let stream = Stream::new(ty.device(0)?)?;
        for _ in 0..3 {
            let mut buffer = DeviceBuffer::<f32>::new(&stream, 4)?;
            assert!(buffer.to_vec(&stream)?.iter().all(|it| it.is_nan()));
            stream.fill(&mut buffer, 1.0)?;
        }
        stream.synchronize()
    });
}

/// A fault ends the second write while the first still runs, so the third must wait for both.
#[test]
fn another_device_waits_for_host_work_that_a_fault_leaves_running() {
    let (sender, seen) = mpsc::channel();
    for seed in 0..3 {
        let _ = Sim::new().devices(2).seed(seed).try_run(|ty| -> Result<()> {
            let (doomed, healthy) = (ty.device(0)?, ty.device(1)?);
            let [first, second, faulting] = [(); 3].map(|()| Stream::new(doomed).unwrap());
            let (third, mut buffer) =
                (Stream::new(healthy)?, HostBuffer::<u64>::zeroed(healthy, 1)?);
            let (has_begun, (end, ended)) =
                (Arc::new(AtomicBool::new(false)), mpsc::channel::<()>());
            let (begun, sender) = (Arc::clone(&has_begun), sender.clone());
            first.access(&mut buffer).run(move |it| {
                it[0] = 1;
                begun.store(true, Ordering::SeqCst);
                let _ = ended.recv_timeout(Duration::from_millis(600));
                sender.send(std::hint::black_box(it)[0]).unwrap();
            })?;
            second.fill(&mut buffer, 2)?;
            third.fill(&mut buffer, 3)?;
            while !has_begun.load(Ordering::SeqCst) {
                third.query()?;
            }
            queue_fault(&faulting)?;
            let _ = (faulting.query(), third.mark()?.wait_timeout(Duration::from_millis(300)));
            drop(end);
            buffer.write().map(drop)
        });
    }
    assert_eq!(Vec::from_iter(seen.try_iter()), [1; 3]);
}
