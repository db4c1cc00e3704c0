//! The pipeline example on a gibibyte in memory, beside each of its stages alone.

use std::cell::RefCell;

use device_sync::{Device, Stream};

use super::stages::CudaStages;
use crate::Result;
use crate::measure::{OURS, contender, time};
use crate::report::{Bar, Report, Row};
use crate::schedule::{self, CHUNK, Mode, SLOTS, Stages};

const NAME: &str = "pipeline on 1 GiB in memory";
const SLOWEST: &str = "slowest stage alone";

pub(super) fn run(report: &mut Report, device: Device) -> Result {
    if !report.wants(NAME) {
        return Ok(());
    }
    let mut data = vec![0; 1 << 30];
    fastrand::Rng::with_seed(1).fill(&mut data);
    let (stages, stream) = (RefCell::new(CudaStages::new(device)?), Stream::new(device)?);
    let millis = |work: &dyn Fn(&mut CudaStages) -> Result| {
        Ok(time(1, || work(&mut stages.borrow_mut()).is_ok() && stream.synchronize().is_ok())?
            / 1e6)
    };
    let alone = |stage: &dyn Fn(&mut CudaStages, usize, &[u8]) -> Result| {
        millis(&|stages| {
            data.chunks(CHUNK)
                .zip((0..SLOTS).cycle())
                .try_for_each(|(chunk, slot)| stage(stages, slot, chunk))
        })
    };
    let slowest = || {
        let times: [Result<f64>; 4] = [
            alone(&|stages, slot, mut chunk| stages.fill(slot, &mut chunk).map(drop)),
            alone(&|stages, slot, _| stages.upload(slot, CHUNK, &stream)),
            alone(&|stages, slot, _| stages.count(slot, CHUNK, &stream)),
            alone(&|stages, slot, _| stages.download(slot, &stream)),
        ];
        times.into_iter().try_fold(0.0, |slowest, time| Ok(time?.max(slowest)))
    };
    let whole = |mode| {
        millis(&|stages| match schedule::run(device, stages, &mut &data[..], mode)?
            .iter()
            .sum::<u64>()
        {
            total if total == data.len() as u64 => Ok(()),
            _ => Err("bytes were lost".into()),
        })
    };
    report.table("a whole job on the GPU", &[SLOWEST, "stages in turn", OURS]);
    let contenders = [
        contender(SLOWEST, slowest),
        contender("stages in turn", || whole(Mode::Serial)),
        contender(OURS, || whole(Mode::Overlapped)),
    ];
    report.row(
        Row { name: NAME, unit: "ms", rounds: 5, bars: &[Bar::Within(1.1, SLOWEST)] },
        &|| Ok(()),
        contenders,
    )
}
