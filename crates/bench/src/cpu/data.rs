//! Host work that names its buffers, beside host work that locks them.

use std::sync::{Arc, Mutex};

use device_sync::{Device, DeviceBuffer, Stream, StreamDataExt};

use super::rest;
use crate::Result;
use crate::measure::{OURS, contender, time};
use crate::report::{Bar, Report, Row};

const LOCKS: &str = "enqueue with locks";
const TASKS: usize = 50_000;

fn add(x: &[u32], y: &[u32], sum: &mut [u32]) {
    sum[0] += x[0] + y[0];
}

pub(super) fn run(report: &mut Report, device: Device) -> Result {
    report.table("data on the CPU", &[LOCKS, OURS]);
    let stream = Stream::new(device)?;
    // Each task adds 1 + 2, so the sum shows whether all of them ran.
    let (inputs, expected) = ([[1], [2], [0]], [3 * TASKS as u32]);
    let locks = contender(LOCKS, || {
        let all = inputs.map(|it| Arc::new(Mutex::new(it.to_vec())));
        let task = |_| {
            let [x, y, sum] = all.clone();
            let work = move || {
                if let (Ok(x), Ok(y), Ok(mut sum)) = (x.lock(), y.lock(), sum.lock()) {
                    add(&x, &y, &mut sum);
                }
            };
            stream.enqueue(work).is_ok()
        };
        time(TASKS, || {
            (0..TASKS).all(task)
                && stream.synchronize().is_ok()
                && all[2].lock().is_ok_and(|sum| *sum == expected)
        })
    });
    let one_lock = contender(LOCKS, || {
        let all = Arc::new(Mutex::new(inputs.map(|it| it.to_vec())));
        let task = |_| {
            let all = Arc::clone(&all);
            let work = move || {
                if let Ok([x, y, sum]) = all.lock().as_deref_mut() {
                    add(x, y, sum);
                }
            };
            stream.enqueue(work).is_ok()
        };
        time(TASKS, || {
            (0..TASKS).all(task)
                && stream.synchronize().is_ok()
                && all.lock().is_ok_and(|all| all[2] == expected)
        })
    });
    let ours = contender(OURS, || {
        let [x, y, sum] = inputs.map(|it| DeviceBuffer::from_slice(&stream, &it));
        let (x, y, mut sum) = (x?, y?, sum?);
        stream.synchronize()?;
        time(TASKS, || {
            let task = |_| stream.access((&x, &y, &mut sum)).run(|(x, y, sum)| add(x, y, sum));
            (0..TASKS).try_for_each(task).is_ok()
                && sum.to_vec(&stream).is_ok_and(|sum| sum == expected)
        })
    });
    let name = "data: host work with three buffers, submitted and run";
    let row = Row { name, unit: "ns", rounds: 41, bars: &[Bar::Within(1.25, LOCKS)] };
    report.row(
        row,
        &rest,
        [locks.via("a lock for each buffer"), one_lock.via("one lock for all"), ours],
    )
}
