//! Running a test under each schedule in turn.

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use device_sync_core::registry::{self, simulation};
use device_sync_core::sync::{Mutex, PerProcess};
use device_sync_core::{Backend, DeviceType, Error, Result};

use crate::backend::SimBackend;
use crate::engine::{Hooks, State};
use crate::failure::{Failure, SEED};
use crate::options::Sim;
use crate::outcome::Outcome;
use crate::plan::{Plan, Trace};
use crate::schedule::Schedule;
use crate::shrink::shrink;
use crate::stalls::Stalls;
use crate::world::World;

/// Backends that no run is using. A registered one is never freed, so they are used again.
static SPARE: PerProcess<Mutex<Vec<Spare>>> = PerProcess::new();

/// A backend, after its number of devices.
type Spare = (usize, Backend<SimBackend>);

/// A test's closure, which gives the message of its error.
type Test<'a> = &'a mut dyn FnMut(DeviceType) -> Option<String>;

/// What decides the order in one call of the closure.
enum Script {
    Seed,
    /// The seed, with its decisions recorded.
    Recording,
    Plan(Plan),
}

/// How one call of the closure went.
struct Verdict {
    failure: Option<Failure>,
    /// The backend is fit for another schedule.
    is_clean: bool,
    /// The schedule has departed from the order of the program's text, and nothing has deadlocked.
    may_shrink: bool,
    trace: Option<Trace>,
}

impl Sim {
    /// Runs `test` under each schedule, and then whatever it has left queued.
    ///
    /// The closure gets a backend that no other test is using. It should make its streams itself:
    /// they do not work in the next schedule.
    ///
    /// # Panics
    ///
    /// To fail the calling test, with the seed, if [`try_run`](Self::try_run) would give an error.
    #[track_caller]
    pub fn run<O: Outcome>(&self, test: impl FnMut(DeviceType) -> O) {
        if let Err(failure) = self.try_run(test) {
            panic!("{failure}");
        }
    }

    /// As [`run`](Self::run). It stops at the first schedule in which the closure, its host work or
    /// a stream's callback panics, the closure returns an error, or a wait can never end.
    ///
    /// It then calls the closure again to find the [decisions](Failure::decisions) that matter,
    /// unless [told not to](Self::no_shrinking).
    pub fn try_run<O: Outcome>(
        &self,
        mut test: impl FnMut(DeviceType) -> O,
    ) -> Result<(), Failure> {
        self.explore(&mut |ty| test(ty).failure())
    }

    fn explore(&self, test: Test<'_>) -> Result<(), Failure> {
        let mut seeds = self.chosen_seeds()?;
        let backend = self.lease().map_err(Failure::to_start)?;
        let mut is_clean = true;
        let failure = seeds.find_map(|seed| {
            let verdict = self.run_one(backend, seed, Script::Seed, test);
            is_clean = verdict.is_clean;
            let mut failure = verdict.failure?;
            if self.shrinks && verdict.may_shrink && !failure.depends_on_timing {
                failure.decisions = shrink(&mut |plan| {
                    let script = plan.map_or(Script::Recording, Script::Plan);
                    let again = is_clean.then(|| self.run_one(backend, seed, script, test))?;
                    is_clean = again.is_clean;
                    again.failure.filter(|it| it.is_like(&failure)).and(again.trace)
                });
            }
            Some(failure)
        });
        // If work is still stuck in the backend, nobody gets it again.
        if is_clean {
            SPARE.get().lock().push((self.devices, backend));
        }
        failure.map_or(Ok(()), Err)
    }

    fn chosen_seeds(&self) -> Result<Range<u64>, Failure> {
        let text = env::var_os(SEED).unwrap_or_default();
        match text.to_string_lossy().trim() {
            "" if self.seeds.is_empty() => {
                Err(Failure::to_start("with 0 seeds nothing would be tested"))
            }
            "" => Ok(self.seeds.clone()),
            text => match text.parse::<u64>() {
                Ok(seed) if seed < u64::MAX => Ok(seed..seed + 1),
                _ => Err(Failure::to_start(format!(
                    "{SEED}={:?} is not a seed",
                    format!("{text:.64}")
                ))),
            },
        }
    }

    fn lease(&self) -> Result<Backend<SimBackend>> {
        static REGISTERED: AtomicU64 = AtomicU64::new(0);
        let spare =
            SPARE.get().lock().extract_if(.., |(devices, _)| *devices == self.devices).next();
        let backend = match spare {
            Some((_, backend)) => backend,
            None => loop {
                // Relaxed: only uniqueness matters.
                let name = format!("sim{}", REGISTERED.fetch_add(1, Ordering::Relaxed));
                match registry::register(&name, SimBackend::for_runs(self)) {
                    Err(Error::DuplicateBackend { .. }) => {}
                    registered => {
                        let backend = registered?.downcast::<SimBackend>()?;
                        let hooks = Box::leak(Box::new(Hooks(Arc::clone(&backend.engine))));
                        simulation::attach(backend.device_type(), hooks);
                        break backend;
                    }
                }
            },
        };
        backend.device_type().device_count()?;
        backend.engine.configure(self, backend.device_type());
        Ok(backend)
    }

    fn run_one(
        &self,
        backend: Backend<SimBackend>,
        seed: u64,
        script: Script,
        test: Test<'_>,
    ) -> Verdict {
        let (engine, ty) = (&backend.engine, backend.device_type());
        let (world, stalls) = self.prepare(seed, script);
        engine.begin_schedule(world, stalls);
        let outer = simulation::adopt_thread(Some(ty));
        let own = catch_unwind(AssertUnwindSafe(|| test(ty))).unwrap_or_else(|panic| {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            Some(format!("the test panicked: {}", text.unwrap_or("(the payload is not text)")))
        });
        simulation::adopt_thread(outer);
        let mut state = engine.enter();
        // What went wrong first is the cause; the closure may only have passed it on.
        let first = state.stats.failure.take().or(own);
        let drained = engine.drain(&mut state);
        drop(state);
        let settled = drained.and_then(|()| backend.start_over());
        engine.end_schedule();

        let mut state = engine.lock();
        let last = match &settled {
            Ok(panic) => panic.as_ref().map(|message| format!("a callback panicked: {message}")),
            Err(error) => Some(error.to_string()),
        };
        let failure = first.or(state.stats.failure.take()).or(last).map(|cause| Failure {
            seed: Some(seed),
            cause,
            decisions: Vec::new(),
            schedule: state.world.describe_schedule(),
            depends_on_timing: state.stats.depends_on_timing,
        });
        let has_departed = state.world.has_lagged
            || state.stalls.as_ref().is_some_and(|it| it.has_stalled || it.has_late_callbacks);
        let may_shrink = has_departed && !state.stats.has_deadlocked;
        Verdict { failure, is_clean: settled.is_ok(), may_shrink, trace: take_trace(&mut state) }
    }

    fn prepare(&self, seed: u64, script: Script) -> (World, Option<Stalls>) {
        let records = !matches!(script, Script::Seed);
        let (schedule, mut stalls) = match script {
            Script::Seed | Script::Recording => (Schedule::new(seed), Stalls::seeded(seed)),
            Script::Plan(Plan { order, stalls, has_late_callbacks }) => {
                (Schedule::planned(order), Stalls::planned(stalls, has_late_callbacks))
            }
        };
        let mut world = World::new(self.devices, schedule, self.fault_after);
        (world.trace, stalls.trace) = (records.then(Vec::new), records.then(Vec::new));
        (world, self.stalls.then_some(stalls))
    }
}

/// What the schedule did, if that was recorded.
fn take_trace(state: &mut State) -> Option<Trace> {
    let (ran, mut labels) = (state.world.trace.take()?, BTreeMap::new());
    for piece in &ran {
        labels.entry(piece.queue).or_insert_with(|| state.world.label(piece.queue));
    }
    let has_late_callbacks = state.stalls.as_ref().is_some_and(|it| it.has_late_callbacks);
    let stalled = state.stalls.as_mut().and_then(|it| it.trace.take()).unwrap_or_default();
    Some(Trace { ran, stalled, has_late_callbacks, labels })
}
