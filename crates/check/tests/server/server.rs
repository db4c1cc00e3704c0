//! The server, apart from how a slot's work is ordered.

use std::sync::Arc;
use std::time::Duration;

use device_sync_check::Checker;
use device_sync_core::{Device, Error, Marker, Result, Stream};
use tokio::sync::{Mutex, mpsc, oneshot};

const SLOTS: usize = 2;
const REQUESTS: u32 = 4;
const PATIENT: Duration = Duration::from_secs(60);

/// Memory for one request at a time.
pub(crate) trait Slot: Sized + Send + 'static {
    /// A slot that a request has. Dropping it is how a request ends, is late or is cancelled.
    type Lease: Send;

    fn pool(device: Device, checker: Option<&Checker>, count: usize) -> Result<Vec<Self>>;

    /// Writes the input, and queues the work that doubles it. The slot goes `back` in the end.
    fn launch(
        self,
        input: u32,
        streams: [&Stream; 2],
        back: mpsc::UnboundedSender<Self>,
    ) -> impl Future<Output = Result<Self::Lease>> + Send;

    /// Checks the output, once the work has finished.
    fn answer(lease: &Self::Lease, input: u32) -> Result<()>;

    /// The planted bug: the slot goes back at once, under its work.
    fn give_back_early(_lease: &Self::Lease) {}
}

/// What makes a request late.
#[derive(Clone, Copy)]
pub(crate) enum Pace {
    /// The simulator lets a deadline run out.
    Simulated,
    /// The seed picks requests that have no time, and whose work a gate holds until they have ended.
    Threads { seed: u64 },
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) answered: u64,
    pub(crate) late: u64,
    pub(crate) cancelled: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, other: Self) {
        self.answered += other.answered;
        self.late += other.late;
        self.cancelled += other.cancelled;
    }
}

struct Server<S> {
    upload: Stream,
    free: Mutex<mpsc::UnboundedReceiver<S>>,
    back: mpsc::UnboundedSender<S>,
    reuses_early: bool,
}

impl<S: Slot> Server<S> {
    /// Returns whether the request was answered in time.
    async fn handle(
        &self,
        input: u32,
        is_slow: bool,
        launched: oneshot::Sender<()>,
    ) -> Result<bool> {
        let slot = self.free.lock().await.recv().await.unwrap();
        let compute = Stream::new(self.upload.device())?;
        let _gate = is_slow.then(|| compute.hold()).transpose()?;
        let lease = slot.launch(input, [&self.upload, &compute], self.back.clone()).await?;
        let done: Marker = compute.mark()?;
        let _ = launched.send(());
        // Other requests get their turn here, and a cancellation can arrive.
        tokio::task::yield_now().await;
        match done.timeout(if is_slow { Duration::ZERO } else { PATIENT }).await {
            Ok(()) => S::answer(&lease, input).map(|()| true),
            Err(Error::Timeout { .. }) => {
                self.reuses_early.then(|| S::give_back_early(&lease));
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

/// Serves a few requests at once, and cancels one of them as soon as it has launched its work.
pub(crate) async fn serve<S: Slot>(
    device: Device,
    checker: Option<&Checker>,
    pace: Pace,
    reuses_early: bool,
) -> Result<Tally> {
    let (back, free) = mpsc::unbounded_channel();
    S::pool(device, checker, SLOTS)?.into_iter().for_each(|slot| assert!(back.send(slot).is_ok()));
    let (upload, free) = (Stream::new(device)?, Mutex::new(free));
    let server = Arc::new(Server { upload, free, back, reuses_early });
    let (slow, victim) = match pace {
        Pace::Simulated => (0, 1),
        Pace::Threads { seed } => (seed, (seed >> REQUESTS) as usize % REQUESTS as usize),
    };
    let (requests, mut launches): (Vec<_>, Vec<_>) = (0..REQUESTS)
        .map(|id| {
            let (server, (launched, has_launched)) = (Arc::clone(&server), oneshot::channel());
            let request = async move { server.handle(id + 1, slow >> id & 1 == 1, launched).await };
            (tokio::spawn(request), has_launched)
        })
        .unzip();
    let _ = launches.swap_remove(victim).await;
    requests[victim].abort();
    let mut tally = Tally::default();
    for request in requests {
        match request.await {
            Ok(in_time) => *(if in_time? { &mut tally.answered } else { &mut tally.late }) += 1,
            Err(ended) if ended.is_cancelled() => tally.cancelled += 1,
            Err(ended) => std::panic::resume_unwind(ended.into_panic()),
        }
    }
    // Every slot comes back, whatever became of its request.
    let mut slots = Vec::new();
    for _ in 0..SLOTS {
        slots.push(server.free.lock().await.recv().await);
    }
    device.synchronize().map(|()| tally)
}
