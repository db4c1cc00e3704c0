//! Running a test under each schedule in turn.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fmt};

use device_sync_core::sync::{Mutex, PerProcess};
use device_sync_core::{Backend, DeviceType, Error, Result, registry};

use crate::backend::SimBackend;
use crate::options::Sim;

const SEED: &str = "DEVICE_SYNC_SEED";

/// Backends that no run is using. A registered one is never freed, so they are used again.
static SPARE: PerProcess<Mutex<Vec<Spare>>> = PerProcess::new();

/// A backend, after its number of devices.
type Spare = (usize, Backend<SimBackend>);

/// What a test's closure returns: `()`, or a `Result<()>` whose error fails the test.
pub trait Outcome: sealed::Sealed {}

impl<T: sealed::Sealed> Outcome for T {}

mod sealed {
    use device_sync_core::Result;

    pub trait Sealed {
        fn into_result(self) -> Result<()>;
    }

    impl Sealed for () {
        fn into_result(self) -> Result<()> {
            Ok(())
        }
    }

    impl Sealed for Result<()> {
        fn into_result(self) -> Result<()> {
            self
        }
    }
}

/// The first schedule under which a test failed, or why none could be run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The seed that replays it. `None` if the options were at fault.
    pub seed: Option<u64>,
    /// The panic's message, the closure's error, or the chain of a wait that could never end.
    pub cause: String,
    schedule: String,
    depends_on_timing: bool,
}

impl Failure {
    fn to_start(cause: impl fmt::Display) -> Self {
        Self {
            seed: None,
            cause: cause.to_string(),
            schedule: String::new(),
            depends_on_timing: false,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cause, schedule, .. } = self;
        let Some(seed) = self.seed else { return write!(f, "the simulator cannot run: {cause}") };
        write!(
            f,
            "seed {seed} failed: {cause}\nin that schedule, {schedule}\nreplay it with {SEED}={seed}"
        )?;
        if self.depends_on_timing {
            f.write_str(" (a thread blocked or was slow, so the order may differ)")?;
        }
        Ok(())
    }
}

impl std::error::Error for Failure {}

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
    pub fn try_run<O: Outcome>(
        &self,
        mut test: impl FnMut(DeviceType) -> O,
    ) -> Result<(), Failure> {
        let seeds = self.chosen_seeds()?;
        let backend = self.lease().map_err(Failure::to_start)?;
        let mut outcome = Ok(());
        for seed in seeds {
            let (clean, failure) =
                run_one(backend, seed, &mut || test(backend.device_type()).into_result());
            outcome = failure.map_or(Ok(()), Err);
            if !clean {
                // Work is still stuck in it, so nobody gets it again.
                return outcome;
            }
            if outcome.is_err() {
                break;
            }
        }
        SPARE.get().lock().push((self.devices, backend));
        outcome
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
                    registered => break registered?.downcast()?,
                }
            },
        };
        backend.device_type().device_count()?;
        let mut state = backend.engine.lock();
        state.configure(self);
        state.ty = Some(backend.device_type());
        drop(state);
        Ok(backend)
    }
}

/// Returns whether the backend is fit for another schedule, and the failure if there was one.
fn run_one(
    backend: Backend<SimBackend>,
    seed: u64,
    test: &mut dyn FnMut() -> Result<()>,
) -> (bool, Option<Failure>) {
    let engine = &backend.engine;
    let _dropped_unlocked = { engine.lock().begin_schedule(seed) };
    let own = match catch_unwind(AssertUnwindSafe(test)) {
        Ok(outcome) => outcome.err().map(|error| error.to_string()),
        Err(panic) => {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            Some(format!("the test panicked: {}", text.unwrap_or("(the payload is not text)")))
        }
    };
    let mut state = engine.lock();
    // What went wrong first is the cause; the closure may only have passed it on.
    let first = state.stats.failure.take().or(own);
    state.stats.deadlock = None;
    let tails = state.world.tails(|_, _| true);
    let drained = engine.reach(&mut state, &tails, None);
    drop(state);
    let settled = drained.and_then(|_| backend.start_over());

    let mut state = engine.lock();
    let last = match &settled {
        Ok(panic) => panic.as_ref().map(|message| format!("a callback panicked: {message}")),
        Err(error) => Some(error.to_string()),
    };
    let cause = first.or(state.stats.failure.take()).or(last);
    let failure = |cause| Failure {
        seed: Some(seed),
        cause,
        schedule: state.world.schedule.to_string(),
        depends_on_timing: state.stats.depends_on_timing,
    };
    (settled.is_ok(), cause.map(failure))
}
