//! The options of a run.

use std::time::Duration;

/// How to run a test: on how many devices, under how many schedules, and with which mishaps.
#[derive(Clone, Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Sim {
    pub(crate) devices: usize,
    pub(crate) seeds: std::ops::Range<u64>,
    pub(crate) patience: Duration,
    pub(crate) stalls: bool,
    pub(crate) shrinks: bool,
    pub(crate) fault_after: Option<u64>,
    pub(crate) failing_stream: Option<u64>,
    pub(crate) failing_event: Option<u64>,
    pub(crate) one_host_thread: bool,
    pub(crate) queue_depth: Option<u64>,
}

impl Default for Sim {
    fn default() -> Self {
        Self::new()
    }
}

impl Sim {
    /// About how many operations a GPU's stream holds before the caller must wait.
    pub const GPU_QUEUE_DEPTH: u64 = 1020;

    /// One device and 100 seeds.
    pub fn new() -> Self {
        Self {
            devices: 1,
            seeds: 0..100,
            patience: Duration::from_millis(250),
            stalls: false,
            shrinks: true,
            fault_after: None,
            failing_stream: None,
            failing_event: None,
            one_host_thread: false,
            queue_depth: None,
        }
    }

    /// How many devices the backend has.
    pub fn devices(mut self, count: usize) -> Self {
        self.devices = count;
        self
    }

    /// Runs seeds 0 to `count - 1`. The variable `DEVICE_SYNC_SEED` puts one seed in their place.
    pub fn seeds(mut self, count: u64) -> Self {
        self.seeds = 0..count;
        self
    }

    /// Runs this seed alone, as `DEVICE_SYNC_SEED` does.
    pub fn seed(mut self, seed: u32) -> Self {
        self.seeds = seed.into()..u64::from(seed) + 1;
        self
    }

    /// Explores time too, so that a test reaches the code that runs after a deadline.
    ///
    /// In some seeds any of the library's timed waits or `.timeout()`s runs out while its work is
    /// pending, however long it was given, at once and with no real sleep. In every seed one does
    /// so as soon as no work can move. And in some seeds callbacks and `keep_alive`'s drops are
    /// put off until the program waits for them. An executor's own timers keep the real time.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use device_sync_core::Stream;
    /// # use device_sync_sim::Sim;
    /// let mut timeouts = 0;
    /// Sim::new().stalls().run(|ty| {
    ///     let stream = Stream::new(ty.device(0)?)?;
    ///     stream.enqueue(|| ())?;
    ///     timeouts += u32::from(stream.mark()?.wait_timeout(Duration::from_secs(60)).is_err());
    ///     Ok(())
    /// });
    /// assert!(0 < timeouts && timeouts < 100);
    /// ```
    pub fn stalls(mut self) -> Self {
        self.stalls = true;
        self
    }

    /// Reports a failure without its [decisions](crate::Failure::decisions), so that the closure
    /// is never called again after it has failed.
    pub fn no_shrinking(mut self) -> Self {
        self.shrinks = false;
        self
    }

    /// Faults a device for good once `count` pieces of host work, the simulator's kernels, have run.
    /// It is the device of the last of them, or with 0 that of the first to be due.
    pub fn fault_after(mut self, count: u64) -> Self {
        self.fault_after = Some(count);
        self
    }

    /// Fails the `nth` creation of a stream in each schedule, counted from 1.
    pub fn fail_stream_creation(mut self, nth: u64) -> Self {
        self.failing_stream = Some(nth);
        self
    }

    /// Fails the `nth` creation of a native event in each schedule, counted from 1. The simulator
    /// pools none, so each mark, `wait_stream`, `keep_alive` and first record creates one.
    pub fn fail_event_creation(mut self, nth: u64) -> Self {
        self.failing_event = Some(nth);
        self
    }

    /// Acts out two limits of a GPU. All streams' host work shares one thread, so a piece that
    /// blocks holds up the others. And a stream is full at [`GPU_QUEUE_DEPTH`](Self::GPU_QUEUE_DEPTH)
    /// operations, when the caller waits for room.
    pub fn gpu_limits(mut self) -> Self {
        (self.one_host_thread, self.queue_depth) = (true, Some(Self::GPU_QUEUE_DEPTH));
        self
    }

    /// How long the simulator waits for what it cannot see. A quarter of a second unless set.
    ///
    /// - A wait behind a shut gate fails after this, unless another thread opens the gate. An
    ///   `.await`, a polling loop or any other wait there, a wait for a completion, and host work or
    ///   a callback that is blocked, get eight times as long.
    /// - A timed wait that nothing ends runs out at its deadline, or after sixteen times this.
    /// - Work goes on by itself when the program has made no call for this long, and the program
    ///   goes on when a piece of host work has not returned for this long. On Linux both happen
    ///   within milliseconds if the thread is blocked on a lock or a channel.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }
}
