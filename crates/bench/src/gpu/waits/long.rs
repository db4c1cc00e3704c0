//! What a wait for a 20 ms kernel costs in processor time, and how late it ends.

use std::time::Instant;

use device_sync::Stream;
use device_sync::cuda::CudaStreamExt;
use pollster::block_on;

use super::host_function::ROUTES;
use super::{HOST_FUNCTION, SLEEPING, SPINNING, wait_for_event};
use crate::gpu::bare::{Bare, Handle};
use crate::gpu::{CUDA_ASYNC, Lane, check};
use crate::measure::{Contender, OURS};
use crate::report::Bar::Under;
use crate::report::{Bar, Report};
use crate::{Result, system};

const ROUNDS: usize = 25;
const OURS_SLEEPING: &str = "device-sync in a context that sleeps";

fn units(lateness: &[Bar]) -> [(&str, &[Bar]); 2] {
    [("% of a core", &[Under(5.0)]), ("µs late", lateness)]
}

/// The stream that the kernel runs on.
#[derive(Clone, Copy)]
struct Target<'a> {
    bare: &'a Bare,
    stream: Handle,
}

impl<'a> Target<'a> {
    /// The kernel's length varies a little, so that no schedule of sleeps hits its end by luck.
    fn sample(self, wait: impl FnOnce() -> bool) -> Result<[f64; 2]> {
        let (ns, used, start) =
            (fastrand::u64(19_500_000..20_500_000), system::cpu_time(), Instant::now());
        check(self.bare.launch(self.stream, ns) && wait())?;
        let (waited, used) = (start.elapsed(), system::cpu_time() - used);
        Ok([100.0 * used.div_duration_f64(waited), waited.as_secs_f64() * 1e6 - ns as f64 / 1e3])
    }

    fn contender(
        self,
        name: &'static str,
        mut wait: impl FnMut() -> bool + 'a,
    ) -> Contender<'a, 2> {
        Contender::new(name, move || self.sample(&mut wait))
    }

    /// A wait of the driver as it is by default, and as it is in a context that is set to sleep.
    fn driver(self, wait: impl Fn() -> bool + Copy + 'a) -> Vec<Contender<'a, 2>> {
        let sleeping = move || self.bare.sleeping_in_context(|| self.sample(wait));
        let sleeping = Contender::new(SLEEPING, sleeping).via("a context that sleeps");
        let mut both = vec![self.contender(SPINNING, wait)];
        both.extend(self.bare.can_sleep_in_context().then_some(sleeping));
        both
    }

    /// A wait of ours that is the driver's own, if the context can be set to sleep in it.
    fn ours_sleeping(self, wait: impl Fn() -> bool + 'a) -> Option<Contender<'a, 2>> {
        let sample = move || self.bare.sleeping_in_context(|| self.sample(&wait));
        self.bare.can_sleep_in_context().then(|| Contender::new(OURS_SLEEPING, sample))
    }

    /// The driver's waits for the stream, and ours.
    fn stream_waits(self, ours: &'a Stream) -> Result<Vec<Contender<'a, 2>>> {
        let (Self { bare, stream }, event) = (self, Bare::event(true)?);
        let mut all = self.driver(move || (bare.drain)(stream) == 0);
        all.push(
            self.contender(SLEEPING, move || wait_for_event(bare, event, stream))
                .via("an event that sleeps"),
        );
        all.push(self.contender(OURS, || ours.synchronize().is_ok()));
        Ok(all)
    }
}

pub(super) fn run(
    report: &mut Report,
    bare: &Bare,
    lane: &Lane,
    drain: &dyn Fn() -> Result,
) -> Result {
    let (target, device) = (Target { bare, stream: lane.raw[0] }, lane.ours[0].device());
    let contenders = target.stream_waits(&lane.ours[0])?;
    report.rows("waiting for a 20 ms kernel", ROUNDS, units(&[Under(200.0)]), drain, contenders)?;

    let mut contenders = Vec::from(ROUTES.map(|(name, route)| {
        target.contender(HOST_FUNCTION, move || block_on(route.wait(bare, target.stream))).via(name)
    }));
    let theirs = lane.async_stream()?;
    contenders
        .extend(theirs.map(|mut it| target.contender(CUDA_ASYNC, move || block_on(it.wait()))));
    contenders.push(target.contender(OURS, || lane.ours[0].mark().and_then(block_on).is_ok()));
    let units_of_await = [("% of a core", &[][..]), ("µs late", &[])];
    report.rows(
        "waiting for a 20 ms kernel with `.await`",
        ROUNDS,
        units_of_await,
        drain,
        contenders,
    )?;

    let mut contenders = target.driver(|| (bare.drain_context)() == 0);
    contenders.push(target.contender(OURS, || device.synchronize().is_ok()));
    contenders.extend(target.ours_sleeping(|| device.synchronize().is_ok()));
    let name = "waiting for a 20 ms kernel with `Device::synchronize`";
    report.rows(name, ROUNDS, units(&[]), drain, contenders)?;

    let blocking = Stream::builder(device).blocking(true).build()?;
    let target = Target { bare, stream: Handle(blocking.cuda_stream()? as usize) };
    let contenders = target.stream_waits(&blocking)?;
    let name = "waiting for a 20 ms kernel on a blocking stream";
    report.rows(name, ROUNDS, units(&[]), drain, contenders)
}
