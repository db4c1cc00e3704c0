//! Uses on the timeline. It is the one test here, since a trace takes in the whole process.

use std::thread;
use std::time::Duration;

use device_sync_check::{Checker, Trace};
use device_sync_core::{Capabilities, Device, Result, Stream, registry};
use device_sync_cpu::Cpu;
use device_sync_data::{HostBuffer, StreamDataExt};
use minimal_backend::Minimal;
use serde_json::Value;

const NAP: Duration = Duration::from_millis(5);

#[test]
fn each_use_is_one_slice_with_the_users_line_and_the_time_that_it_took() -> Result<()> {
    check_slices(registry::register("timed", Cpu::new())?.device(0)?)?;
    check_slices(registry::register("untimed", Minimal::default())?.device(0)?)
}

fn check_slices(device: Device) -> Result<()> {
    let (a, b) = (Stream::new(device)?, Stream::new(device)?);
    let (mut x, mut out) = (HostBuffer::<u32>::zeroed(device, 4)?, HostBuffer::zeroed(device, 4)?);
    let (trace, checker, gate) = (Trace::start(), Checker::new(), a.hold()?);
    let line = line!();
    a.fill(&mut x, 1)?;
    a.access(&mut x).run(|_| thread::sleep(NAP))?;
    // To the trace, this work is as hidden as a kernel.
    let kernel = || device_sync_core::observe::unobserved(|| b.enqueue(|| thread::sleep(NAP)));
    b.access(&mut x).launch(|_| kernel())??;
    b.access(&x).launch(|_| b.enqueue(|| ()))??;
    a.copy(&x, &mut out)?;
    gate.open();
    device.synchronize()?;
    checker.finish().unwrap();

    let mut bytes = Vec::new();
    trace.write(&mut bytes).unwrap();
    let file: Value = serde_json::from_slice(&bytes).unwrap();
    let events = file["traceEvents"].as_array().unwrap();
    let slices = Vec::from_iter(events.iter().filter(|it| it["ph"] == "X" && it["cat"] != "order"));
    let expected = [
        ("fill", &a, 1),
        ("run", &a, 2),
        ("launch", &b, 5),
        ("launch", &b, 6),
        ("host work", &b, 6),
        ("copy", &a, 7),
    ];
    assert_eq!(slices.len(), expected.len(), "{slices:?}");
    for (slice, (name, stream, offset)) in slices.iter().zip(expected) {
        assert!(slice["name"] == name && slice["tid"] == stream.id().get(), "{slice}");
        let at = slice["args"]["at"].as_str().unwrap();
        assert!(at.starts_with(&format!("{}:{}:", file!(), line + offset)), "{slice}");
    }
    let micros = |index: usize, key: &str| slices[index][key].as_f64().unwrap();
    assert!(micros(1, "dur") >= 5000.0 && micros(5, "ts") >= micros(1, "ts") + 10_000.0);
    if device.capabilities().contains(Capabilities::TIMING) {
        assert!(micros(2, "dur") >= 5000.0 && micros(2, "ts") >= micros(1, "ts") + 5000.0);
    }
    assert!(
        events.iter().filter_map(|it| it["args"]["at"].as_str()).all(|at| at.starts_with(file!()))
    );
    assert_eq!(file["otherData"]["leftOut"], 0);
    Ok(())
}
