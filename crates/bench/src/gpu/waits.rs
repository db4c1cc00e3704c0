//! From a kernel's launch to the host hearing that it has ended.

use std::ffi::c_void;
use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

use device_sync::Event;

use super::Lane;
use super::bare::{Bare, Handle};
use crate::measure::{Contender, OURS, contender, time};
use crate::report::Bar::{Faster, Under, Within};
use crate::report::{Report, Row};
use crate::{Result, system};

const SPINNING: &str = "spinning";
const SLEEPING: &str = "sleeping";
const HOST_FUNCTION: &str = "host function";

/// A contender whose sample is the microseconds of a call, in a batch of `calls`.
fn micros<'a>(
    name: &'static str,
    calls: usize,
    mut call: impl FnMut() -> bool + 'a,
) -> Contender<'a> {
    contender(name, move || Ok(time(calls, || (0..calls).all(|_| call()))? / 1e3))
}

pub(super) fn run(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    report.table("hearing from the GPU", &["beside it", OURS]);
    let (stream, raw) = (&lane.ours[0], lane.raw[0]);
    // The pause lets helper threads, ours and the driver's, stop spinning.
    let drain =
        &|| Ok(stream.device().synchronize().map(|()| thread::sleep(Duration::from_millis(1)))?);
    let row = |name, bars| Row { name, unit: "µs", rounds: 61, bars };
    let (tiny, mut event) = (|| bare.launch(raw, 0), Event::new(stream.device().device_type()));
    let by_hand = |event| (bare.record)(event, raw) == 0 && (bare.synchronize)(event) == 0;

    let contenders = [
        micros(SPINNING, 100, || tiny() && by_hand(lane.event)),
        micros(OURS, 100, || tiny() && event.record(stream).is_ok() && event.synchronize().is_ok()),
    ];
    report.row(
        row("tiny kernel, then a wait for an event", &[Within(1.1, SPINNING)]),
        drain,
        contenders,
    )?;

    let contenders = [
        micros(SPINNING, 100, || tiny() && (bare.drain)(raw) == 0),
        micros(OURS, 100, || tiny() && stream.synchronize().is_ok()),
    ];
    report.row(
        row("tiny kernel, then a wait for the stream", &[Within(1.1, SPINNING)]),
        drain,
        contenders,
    )?;

    let contenders = [
        micros(HOST_FUNCTION, 100, || {
            tiny() && pollster::block_on(woken_by_host_function(bare, raw))
        }),
        micros(SPINNING, 100, || tiny() && by_hand(lane.event)),
        micros(OURS, 100, || tiny() && stream.mark().and_then(pollster::block_on).is_ok()),
    ];
    report.row(
        row("tiny kernel, then `.await`", &[Within(1.15, SPINNING), Faster(2.0, HOST_FUNCTION)]),
        drain,
        contenders,
    )?;

    const KERNELS: usize = 200;
    static HEARD: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn hear(_: *const c_void) {
        HEARD.fetch_add(1, Ordering::Release);
    }
    let all_heard = |ask: &dyn Fn() -> bool| {
        HEARD.store(0, Ordering::Relaxed);
        let asked = (0..KERNELS).all(|_| tiny() && ask());
        while asked && HEARD.load(Ordering::Acquire) < KERNELS {
            hint::spin_loop();
        }
        asked
    };
    let count = |_| _ = HEARD.fetch_add(1, Ordering::Release);
    let contenders = [
        micros(HOST_FUNCTION, 1, || {
            // SAFETY: `hear` ignores its argument.
            all_heard(&|| unsafe { (bare.host_function)(raw, hear, ptr::null()) } == 0)
        }),
        micros(OURS, 1, || {
            all_heard(&|| stream.mark().and_then(|marker| marker.on_complete(count)).is_ok())
        }),
        micros("the kernels and records alone", 1, || {
            (0..KERNELS).all(|_| tiny() && (bare.record)(lane.event, raw) == 0)
                && (bare.drain)(raw) == 0
        }),
        micros("the kernels alone", 1, || (0..KERNELS).all(|_| tiny()) && (bare.drain)(raw) == 0),
    ];
    report.row(row("200 tiny kernels, each with a callback", &[]), drain, contenders)?;

    // The length varies a little, so that no schedule of sleeps hits the end by luck.
    let long = |raw, wait: &dyn Fn() -> bool| {
        let (ns, used, start) =
            (fastrand::u64(19_500_000..20_500_000), system::cpu_time(), Instant::now());
        time(1, || bare.launch(raw, ns) && wait())?;
        let (waited, used) = (start.elapsed(), system::cpu_time() - used);
        Result::Ok([
            100.0 * used.div_duration_f64(waited),
            waited.as_secs_f64() * 1e6 - ns as f64 / 1e3,
        ])
    };
    let sleeping = Bare::event(true)?;
    for (index, (unit, limit)) in [("% of a core", 5.0), ("µs late", 200.0)].into_iter().enumerate()
    {
        let contenders = [
            contender(SPINNING, || Ok(long(raw, &|| by_hand(lane.event))?[index])),
            contender(SLEEPING, || Ok(long(raw, &|| by_hand(sleeping))?[index])),
            contender(OURS, || Ok(long(raw, &|| stream.synchronize().is_ok())?[index])),
        ];
        report.row(
            Row { name: "waiting for a 20 ms kernel", unit, rounds: 25, bars: &[Under(limit)] },
            drain,
            contenders,
        )?;
    }
    Ok(())
}

/// The usual way to await a stream.
async fn woken_by_host_function(bare: &Bare, stream: Handle) -> bool {
    type State = Mutex<(bool, Option<Waker>)>;
    unsafe extern "C" fn wake(state: *const c_void) {
        // SAFETY: it is the reference from below.
        let state = unsafe { Arc::from_raw(state.cast::<State>()) };
        let (_, waker) = std::mem::replace(
            &mut *state.lock().unwrap_or_else(PoisonError::into_inner),
            (true, None),
        );
        waker.into_iter().for_each(Waker::wake);
    }
    let state = Arc::<State>::default();
    // SAFETY: `wake` takes the reference back.
    let queued =
        unsafe { (bare.host_function)(stream, wake, Arc::into_raw(Arc::clone(&state)).cast()) }
            == 0;
    poll_fn(|context| match &mut *state.lock().unwrap_or_else(PoisonError::into_inner) {
        (false, waker) if queued => {
            *waker = Some(context.waker().clone());
            Poll::Pending
        }
        _ => Poll::Ready(queued),
    })
    .await
}
