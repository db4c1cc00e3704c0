//! The pipeline example on a gibibyte in memory, beside each of its stages alone and the same
//! pipeline made by hand.

mod by_hand;

use std::cell::RefCell;

use by_hand::ByHand;
use device_sync::{Stream, StreamDataExt};

use super::bare::Bare;
use super::{DRIVER, Lane, kernel};
use crate::measure::{OURS, contender, time};
use crate::report::{Bar, Report, Row};
use crate::schedule::{self, CHUNK, Mode, Pipeline, SLOTS, Slot};
use crate::source::read_full;
use crate::{Counts, Result};

const NAME: &str = "pipeline on 1 GiB in memory";
const SLOWEST: &str = "slowest stage alone";
const IN_TURN: &str = "stages in turn";

pub(super) fn run(report: &mut Report, bare: &Bare, lanes: &[Lane]) -> Result {
    if !report.wants(NAME) {
        return Ok(());
    }
    let device = lanes[0].ours[0].device();
    let mut data = vec![0; 1 << 30];
    fastrand::Rng::with_seed(1).fill(&mut data);
    let pipeline = RefCell::new(Pipeline::new(device, Some(kernel::load(device)?))?);
    let millis = |work: &dyn Fn(&mut Pipeline) -> Result| {
        let pipeline = &mut pipeline.borrow_mut();
        Ok(time(1, || work(pipeline).is_ok() && device.synchronize().is_ok())? / 1e6)
    };
    let (kernel, stream) = (kernel::load(device)?, Stream::new(device)?);
    let alone = |stage: &dyn Fn(&mut Slot, &[u8]) -> Result| {
        millis(&|pipeline| {
            data.chunks(CHUNK)
                .zip((0..SLOTS).cycle())
                .try_for_each(|(bytes, index)| stage(&mut pipeline.slots[index], bytes))
        })
    };
    let slowest = || {
        let times: [Result<f64>; 4] = [
            alone(
                &|slot, mut bytes| Ok(read_full(&mut bytes, &mut slot.input.write()?).map(drop)?),
            ),
            alone(&|slot, _| Ok(stream.copy(&slot.input, &mut slot.chunk)?)),
            alone(&|slot, _| {
                schedule::count(&stream, Some(&kernel), slot.chunk.slice(..)?, &mut slot.histogram)
            }),
            alone(&|slot, _| Ok(stream.copy(&slot.histogram, &mut slot.output)?)),
        ];
        // The pipeline would take what is left in a slot for a chunk of its own.
        for slot in &mut pipeline.borrow_mut().slots {
            slot.output.write()?.fill(0);
        }
        times.into_iter().try_fold(0.0, |slowest, time| Ok(time?.max(slowest)))
    };
    let all_counted = |counts: Counts| match counts.iter().sum::<u64>() {
        total if total == data.len() as u64 => Ok(()),
        _ => Err("bytes were lost".into()),
    };
    let whole = |mode| millis(&|pipeline| all_counted(pipeline.run(&mut &data[..], mode, None)?));
    let by_hand = RefCell::new(ByHand::new(bare, [0, 1, 2].map(|at| lanes[at].raw[0]))?);
    let by_hand = |mode| millis(&|_| all_counted(by_hand.borrow_mut().run(&mut &data[..], mode)?));
    let contenders = [
        contender(SLOWEST, slowest),
        contender(IN_TURN, || whole(Mode::Serial)).via(OURS),
        contender(IN_TURN, || by_hand(Mode::Serial)).via(DRIVER),
        contender(DRIVER, || by_hand(Mode::Overlapped)),
        contender(OURS, || whole(Mode::Overlapped)),
    ];
    report.row(
        Row { name: NAME, unit: "ms", rounds: 3, bars: &[Bar::Within(1.1, SLOWEST)] },
        &|| Ok(()),
        contenders,
    )
}
