//! One thread's random operations, and the order that it may expect of them.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::Duration;

use device_sync::{Completion, Device, Error, Event, Marker, Result, Stream, StreamGuard, defer};
use fastrand::Rng;

use crate::data::{Data, SharedData};
use crate::graphs::Graphs;
use crate::ledger::{Kind, Ledger, Token, require};

/// A shared stream, with this thread's count of its own host work there.
struct Lane {
    stream: Stream,
    event: Event,
    queued: u64,
    /// Relaxed, so that only the library's ordering makes it visible.
    ended: Arc<AtomicU64>,
}

/// The end of some of this thread's host work.
#[derive(Clone)]
struct Point(Arc<AtomicU64>, u64);

impl Point {
    fn require_reached(&self, what: &str) {
        require(self.0.load(Relaxed) >= self.1, what);
    }
}

/// Owned by a piece of host work, so that it notes the work's turn whether it runs or is skipped.
struct Turn(Point);

impl Drop for Turn {
    fn drop(&mut self) {
        require(self.0.0.swap(self.0.1, Relaxed) + 1 == self.0.1, "host work ran out of order");
    }
}

struct Release(Option<Token>, Point);

impl Drop for Release {
    fn drop(&mut self) {
        self.1.require_reached("a value was released early");
        self.0.take().into_iter().for_each(Token::run);
    }
}

impl Lane {
    fn point(&self) -> Point {
        Point(Arc::clone(&self.ended), self.queued)
    }

    fn next_turn(&mut self) -> Turn {
        self.queued += 1;
        Turn(self.point())
    }
}

pub(crate) struct Worker {
    rng: Rng,
    lanes: Vec<Lane>,
    ledger: Arc<Ledger>,
    /// Whether this round injects panics. Without them nothing may fail.
    panics: bool,
}

impl Worker {
    pub(crate) fn new(seed: u64, streams: &[Stream], ledger: &Arc<Ledger>) -> Self {
        let lane = |stream: &Stream| Lane {
            stream: stream.clone(),
            event: Event::new(stream.device().device_type()),
            queued: 0,
            ended: Arc::default(),
        };
        Self {
            rng: Rng::with_seed(seed),
            lanes: streams.iter().map(lane).collect(),
            ledger: Arc::clone(ledger),
            panics: false,
        }
    }

    pub(crate) fn run(&mut self, operations: u64, panics: bool, shared: &SharedData) {
        self.panics = panics;
        // A version that failed in the last round stays failed.
        self.lanes.iter_mut().for_each(|lane| lane.event.reset());
        let mut own = Data::new(&self.lanes[0].stream, &self.ledger);
        let device = self.lanes[self.rng.usize(..self.lanes.len())].stream.device();
        let mut graphs = Graphs::new(device, &self.ledger, &mut self.rng);
        for _ in 0..operations {
            let outcome = match self.rng.u8(..16) {
                0..2 => self.use_data(&mut own, shared),
                2 => self.use_graphs(&mut graphs, device),
                _ => self.operate(),
            };
            self.expect(outcome);
        }
        self.lanes.iter().for_each(|lane| self.expect(lane.stream.synchronize()));
    }

    fn use_data(&mut self, own: &mut Data, shared: &SharedData) -> Result<()> {
        let stream = &self.lanes[self.rng.usize(..self.lanes.len())].stream;
        match self.rng.u8(..8) {
            0..2 => own.read(stream, &mut self.rng),
            2..4 => own.write(stream, &mut self.rng),
            4..7 => shared.read().unwrap().read(stream, &mut self.rng),
            _ => shared.write().unwrap().write(stream, &mut self.rng),
        }
    }

    fn use_graphs(&mut self, graphs: &mut Graphs, device: Device) -> Result<()> {
        let lanes = Vec::from_iter(self.lanes.iter().filter(|it| it.stream.device() == device));
        graphs.operate(&lanes[self.rng.usize(..lanes.len())].stream, self.panics, &mut self.rng)
    }

    fn operate(&mut self) -> Result<()> {
        let (here, there) =
            (self.rng.usize(..self.lanes.len()), self.rng.usize(..self.lanes.len()));
        let (other, others_point) = (self.lanes[there].stream.clone(), self.lanes[there].point());
        let (lane, ledger) = (&mut self.lanes[here], &self.ledger);
        let (stream, point) = (lane.stream.clone(), lane.point());
        match self.rng.u16(..1000) {
            0 if self.panics && self.rng.u8(..4) == 0 => {
                let token = ledger.issue(Kind::Panic);
                stream.enqueue(move || {
                    token.run();
                    resume_unwind(Box::new("injected"));
                })
            }
            // Overfills the device's pool of events, which must give the excess back.
            1 if self.rng.u8(..16) == 0 => {
                let burst = (0..1500).map(|_| stream.mark()).collect::<Result<Vec<_>>>()?;
                Marker::wait_any(&burst, None).map(drop)
            }
            0..300 => {
                let (token, turn) = (ledger.issue(Kind::HostWork), lane.next_turn());
                stream.enqueue(move || {
                    token.run();
                    drop(turn);
                })
            }
            300..420 => {
                lane.event.record(&stream)?;
                lane.event.block(&other)
            }
            420..540 => {
                match self.rng.u8(..3) {
                    0 => stream.wait_stream(&other)?,
                    1 => stream.wait(&other.mark()?)?,
                    _ => stream.wait_gated(&other.mark()?)?,
                }
                let token = ledger.issue(Kind::AddCallback);
                stream.add_callback(move |_| {
                    others_point.require_reached("a wait did not hold");
                    token.run();
                })
            }
            540..640 => {
                let token = ledger.issue(Kind::OnComplete);
                stream.mark()?.on_complete(move |_| {
                    point.require_reached("a callback ran early");
                    token.run();
                })
            }
            640..720 => stream.keep_alive(Release(Some(ledger.issue(Kind::Release)), point)),
            720..750 => {
                let token = ledger.issue(Kind::Deferred);
                stream.add_callback(move |_| defer(move || token.run()))
            }
            750..790 => {
                let (done, token) = (Completion::new(), ledger.issue(Kind::Completion));
                done.on_complete(move |_| {
                    point.require_reached("a completion ended early");
                    token.run();
                })?;
                // Behind a panic, the second way abandons it.
                if self.rng.bool() {
                    done.record(&stream)
                } else {
                    stream.enqueue(move || drop(done.set_finished()))
                }
            }
            790..830 => {
                let mut cancelled = stream.mark()?.into_future();
                let _ = Pin::new(&mut cancelled).poll(&mut Context::from_waker(Waker::noop()));
                Ok(())
            }
            830..850 => {
                let _shut_for_a_moment = stream.hold()?;
                require(stream.mark()?.query() == Ok(false), "a gate did not hold");
                Ok(())
            }
            850..870 => {
                let brief = Stream::new(stream.device())?;
                let _current = StreamGuard::new(&brief)?;
                brief.wait_stream(&stream)?;
                brief.keep_alive(Release(Some(ledger.issue(Kind::Release)), point))
            }
            870..920 => lane.event.query().map(drop),
            // Failures spread along every wait, so only a sweep of all the streams ends one.
            920..950 => self.lanes.iter().try_for_each(|lane| lane.stream.clear_error()),
            _ => self.wait_on_host(&stream, &point),
        }
    }

    fn wait_on_host(&mut self, stream: &Stream, point: &Point) -> Result<()> {
        let outcome = match self.rng.u8(..4) {
            0 => stream.synchronize(),
            1 => stream.mark()?.wait_timeout(Duration::from_secs(60)),
            2 => Marker::wait_any(&[stream.mark()?], None).map(drop),
            _ => pollster::block_on(stream.mark()?.into_future()),
        };
        self.expect(outcome);
        point.require_reached("a host wait returned early");
        // Keeps callbacks from falling ever further behind.
        stream.wait_callbacks()
    }

    fn expect(&self, outcome: Result<()>) {
        match outcome {
            Ok(()) => {}
            Err(Error::Panicked { .. } | Error::StreamBusy { .. }) if self.panics => {}
            Err(error) => require(false, &error.to_string()),
        }
    }
}
