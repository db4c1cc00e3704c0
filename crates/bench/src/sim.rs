//! How fast the simulator goes through schedules.

use std::hint::black_box;

use device_sync::{DeviceType, Event, Stream};
use device_sync_sim::Sim;

use crate::Result;
use crate::measure::{OURS, contender, time};
use crate::report::{Bar, Report, Row};

const SEEDS: u64 = 500;

/// 49 pieces of host work, 25 records, 25 waits and a synchronize, on three streams.
fn program(ty: DeviceType) -> device_sync::Result<()> {
    let (device, mut event) = (ty.device(0)?, Event::new(ty));
    let streams = [Stream::new(device)?, Stream::new(device)?, Stream::new(device)?];
    for step in 0..49_usize {
        streams[step % 3].enqueue(move || _ = black_box(step))?;
        if step.is_multiple_of(2) {
            event.record(&streams[step % 3])?;
            event.block(&streams[(step + 1) % 3])?;
        }
    }
    device.synchronize()
}

pub(crate) fn run(report: &mut Report) -> Result {
    report.table("the simulator", &[OURS]);
    let sample =
        || Ok(time(SEEDS as usize, || Sim::new().seeds(SEEDS).try_run(program).is_ok())? / 1e3);
    let row = Row {
        name: "a schedule of 100 operations",
        unit: "µs",
        rounds: 5,
        bars: &[Bar::Under(200.0)],
    };
    report.row(row, &|| Ok(()), [contender(OURS, sample)])
}
