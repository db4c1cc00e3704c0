//! The checker against plain reachability in a graph, on seeded random programs.

mod shards;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use device_sync_check::{Buffer, Checker, Finding, Place};
use device_sync_core::observe::unobserved;
use device_sync_core::{
    Completion, Device, Event, Gate, Marker, Result, Stream, StreamId, registry,
};
use device_sync_cpu::Cpu;
use fastrand::Rng;

const PROGRAMS: u64 = 10_000;
const CONCURRENT_PROGRAMS: u64 = 300;
const THREADS: usize = 3;
const STEPS: usize = 50;

/// An actor, and the line of a declaration, which also tells a read from a write.
type Who = (Place, u32);
/// A buffer's number, and two accesses in a form that can be sorted.
type Pair = (usize, [(&'static str, Option<StreamId>, u32); 2]);

fn pair(buffer: usize, both: [Who; 2]) -> Pair {
    let mut both = both.map(|(place, line)| match place {
        Place::Host => ("host", None, line),
        Place::Stream(id) => ("stream", Some(id), line),
        Place::Callback(id) => ("callback", id, line),
        other => panic!("{other:?}"),
    });
    both.sort();
    (buffer, both)
}

/// Declares on the stream, or else here, from one of several lines, and returns the line. The
/// first three are reads.
#[rustfmt::skip]
fn declare(way: u32, buffer: Option<&Buffer>, stream: Option<&Stream>) -> u32 {
    match (way, buffer, stream) {
        (0, b, s) => { if let Some(b) = b { if let Some(s) = s { b.read(s) } else { b.read_here() } } line!() }
        (1, b, s) => { if let Some(b) = b { if let Some(s) = s { b.read(s) } else { b.read_here() } } line!() }
        (2, b, s) => { if let Some(b) = b { if let Some(s) = s { b.read(s) } else { b.read_here() } } line!() }
        (3, b, s) => { if let Some(b) = b { if let Some(s) = s { b.write(s) } else { b.write_here() } } line!() }
        (_, b, s) => { if let Some(b) = b { if let Some(s) = s { b.write(s) } else { b.write_here() } } line!() }
    }
}

struct Access {
    node: usize,
    who: Who,
    buffer: usize,
    bytes: Range<usize>,
    writes: bool,
}

/// A node, and the gates that the real thing may be behind. Those only keep the program from hanging.
#[derive(Clone, Copy, Default)]
struct At(usize, u64);

struct Program {
    rng: Rng,
    /// The nodes just before each node. Node 0 is the start.
    before: Vec<Vec<usize>>,
    accesses: Vec<Access>,
    host: usize,
    streams: Vec<Stream>,
    tails: Vec<At>,
    /// Each stream's last callback, and its last in stream order.
    callbacks: Vec<[At; 2]>,
    buffers: Vec<Buffer>,
    /// The number of its first buffer.
    base: usize,
    /// Two threads that hold each other's streams could hang.
    may_hold: bool,
    events: Vec<(Event, At)>,
    markers: Vec<(Marker, At)>,
    completions: Vec<(Completion, At)>,
    gates: Vec<Option<(Gate, usize)>>,
}

impl Program {
    fn new(
        checker: &Checker,
        rng: Rng,
        streams: Vec<Stream>,
        buffers: Range<usize>,
        may_hold: bool,
    ) -> Result<Self> {
        let event = || (Event::new(streams[0].device().device_type()), At::default());
        Ok(Self {
            before: vec![Vec::new()],
            accesses: Vec::new(),
            host: 0,
            tails: vec![At::default(); streams.len()],
            callbacks: vec![Default::default(); streams.len()],
            base: buffers.start,
            may_hold,
            buffers: buffers.map(|name| checker.buffer(name.to_string())).collect(),
            events: vec![event(), event()],
            markers: vec![(streams[0].mark()?, At::default())],
            completions: Vec::new(),
            gates: Vec::new(),
            streams,
            rng,
        })
    }

    /// Waits for its work, unseen. `finish` waits only for that of the checker's own thread.
    fn drain(&self) -> Result<()> {
        let drain = |stream: &Stream| stream.synchronize().and(stream.wait_callbacks());
        unobserved(|| self.streams.iter().try_for_each(drain))
    }

    fn node(&mut self, before: impl IntoIterator<Item = usize>) -> usize {
        self.before.push(before.into_iter().collect());
        self.before.len() - 1
    }

    /// An operation on stream `s`. A wait on a blocking stream may never reach the driver.
    fn operate(&mut self, s: usize, wait: Option<At>) -> At {
        let this = &self.streams[s];
        let coupled = |other: &Stream| {
            other.device() == this.device()
                && this.is_blocking()
                && other.is_blocking()
                && this.is_default() != other.is_default()
        };
        let implied: Vec<At> = self
            .streams
            .iter()
            .zip(&self.tails)
            .filter(|(other, _)| coupled(other))
            .map(|it| *it.1)
            .collect();
        let own = [self.tails[s], wait.unwrap_or_default(), At(self.host, 0)];
        let sure = if wait.is_none() || this.is_default() { &implied[..] } else { &[] };
        let gates = own.iter().chain(&implied).fold(0, |all, at| all | at.1);
        self.tails[s] = At(self.node(own.iter().chain(sure).map(|at| at.0)), gates);
        self.tails[s]
    }

    /// Makes a host wait for all of `points`, unless a gate is in the way.
    fn learn(&mut self, points: &[At], wait: impl FnOnce() -> Result<()>) -> Result<bool> {
        let shut = self
            .gates
            .iter()
            .enumerate()
            .filter(|(_, gate)| gate.is_some())
            .fold(0, |all, (i, _)| all | 1 << i);
        let free = points.iter().all(|at| at.1 & shut == 0);
        if free {
            wait()?;
            self.host = self.node(points.iter().map(|at| at.0).chain([self.host]));
        }
        Ok(free)
    }

    fn tails_of(&self, filter: impl Fn(&Stream) -> bool) -> Vec<At> {
        self.streams
            .iter()
            .zip(&self.tails)
            .filter(|(stream, _)| filter(stream))
            .map(|it| *it.1)
            .collect()
    }

    /// Notes an access at `node`, and returns the real declaration.
    fn access(&mut self, node: usize, place: Place) -> impl FnOnce(Option<&Stream>) + Send + use<> {
        let (way, buffer, start) =
            (self.rng.u32(..5), self.rng.usize(..self.buffers.len()), self.rng.usize(..6));
        let bytes =
            if self.rng.bool() { 0..usize::MAX } else { start..start + self.rng.usize(1..4) };
        let part = self.buffers[buffer].range(bytes.clone());
        self.accesses.push(Access {
            node,
            who: (place, declare(way, None, None)),
            buffer,
            bytes,
            writes: way > 2,
        });
        move |stream| _ = declare(way, Some(&part), stream)
    }

    fn wait(&mut self, s: usize, (marker, at): (Marker, At), gated: bool) -> Result<()> {
        let stream = self.streams[s].clone();
        if gated {
            stream.wait_gated(&marker)?;
        } else if marker.device().map(Device::device_type) == Some(stream.device().device_type()) {
            stream.wait(&marker)?;
        } else if !self.learn(&[at], || stream.wait(&marker))? {
            return Ok(());
        }
        self.operate(s, Some(at));
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let [s, t] = [(); 2].map(|()| self.rng.usize(..self.streams.len()));
        let (e, m) = (self.rng.usize(..self.events.len()), self.rng.usize(..self.markers.len()));
        let (stream, other) = (self.streams[s].clone(), self.streams[t].clone());
        let is_local = |device: Device| device.device_type() == stream.device().device_type();
        match self.rng.u8(..32) {
            0..6 => {
                let at = self.operate(s, None);
                self.access(at.0, Place::Stream(stream.id()))(Some(&stream));
                // The launch that was declared, which is what picks up the default stream's waits.
                unobserved(|| stream.enqueue(|| ()))?;
            }
            6..8 => {
                self.host = self.node([self.host]);
                self.access(self.host, Place::Host)(None);
            }
            8..11 => {
                let (at, done) = (self.operate(s, None), Completion::new());
                let access = self.access(at.0, Place::Stream(stream.id()));
                self.completions.push((done.clone(), at));
                let work = move || (access(None), done.set_finished().unwrap()).0;
                if self.rng.bool() {
                    stream.enqueue(work)?;
                } else {
                    stream.add_callback(|_| work())?;
                    self.callbacks[s][1] = at;
                }
            }
            11 => {
                let at = self.operate(s, None);
                let node = self.node([at.0, self.host, self.callbacks[s][0].0]);
                let access = self.access(node, Place::Callback(Some(stream.id())));
                self.callbacks[s][0] = At(node, at.1);
                stream.mark()?.on_complete(|_| access(None))?;
            }
            12 => _ = self.learn(&{ self.callbacks[s] }, || stream.wait_callbacks())?,
            13..15
                if self.events[e].0.device().is_none_or(|own| own == stream.device())
                    && is_local(self.streams[0].device()) =>
            {
                self.events[e].0.record(&stream)?;
                self.events[e].1 = self.operate(s, None);
            }
            15..17 if self.events[e].0.device().is_some_and(is_local) => {
                self.events[e].0.block(&stream)?;
                self.operate(s, Some(self.events[e].1));
            }
            17..21 if is_local(other.device()) => {
                stream.wait_stream(&other)?;
                let at = self.operate(t, None);
                self.operate(s, Some(at));
            }
            21 => {
                let at = self.operate(s, None);
                self.markers.push((stream.mark()?, at));
            }
            22..25 => {
                let gated = self.rng.bool();
                self.wait(s, self.markers[m].clone(), gated)?;
            }
            25 => {
                let (marker, at) = self.markers[m].clone();
                match self.rng.u8(..3) {
                    0 => self.learn(&[at], || marker.wait()),
                    1 => self.learn(&[at], || pollster::block_on(&marker)),
                    _ => self.learn(&[at], || {
                        while !marker.query()? {
                            std::thread::yield_now();
                        }
                        Ok(())
                    }),
                }?;
            }
            26 => {
                let covers = |other: &Stream| {
                    *other == stream
                        || (stream.is_default()
                            && other.is_blocking()
                            && other.device() == stream.device())
                };
                self.learn(&self.tails_of(covers), || stream.synchronize())?;
            }
            27 if self.rng.bool() => {
                self.learn(&self.tails_of(|other| other.device() == stream.device()), || {
                    stream.device().synchronize()
                })?;
            }
            28 if !self.completions.is_empty() => {
                let (done, at) = self.rng.choice(&self.completions).unwrap().clone();
                self.learn(&[at], || done.finish())?;
            }
            29 if self.may_hold => {
                let At(node, gates) = self.operate(s, None);
                self.tails[s].1 = gates | 1 << self.gates.len();
                self.gates.push(Some((stream.hold()?, node)));
            }
            30.. if !self.gates.is_empty() => {
                let gate = self.rng.usize(..self.gates.len());
                self.open(gate);
            }
            _ => {}
        }
        Ok(())
    }

    fn open(&mut self, gate: usize) {
        if let Some((_opened, node)) = self.gates[gate].take() {
            self.before[node].push(self.host);
        }
    }

    fn ancestors(&self, node: usize) -> Vec<bool> {
        let (mut found, mut open) = (vec![false; self.before.len()], vec![node]);
        while let Some(node) = open.pop() {
            open.extend(
                self.before[node]
                    .iter()
                    .filter(|&&before| !std::mem::replace(&mut found[before], true)),
            );
        }
        found
    }

    fn races(&self) -> BTreeSet<Pair> {
        let all: Vec<_> =
            self.accesses.iter().map(|access| (access, self.ancestors(access.node))).collect();
        let pairs =
            all.iter().enumerate().flat_map(|(index, a)| all[..index].iter().map(move |b| (a, b)));
        let racing = pairs.filter(|((a, before_a), (b, before_b))| {
            let overlap =
                a.buffer == b.buffer && a.bytes.start < b.bytes.end && b.bytes.start < a.bytes.end;
            overlap && (a.writes || b.writes) && !before_a[b.node] && !before_b[a.node]
        });
        racing.map(|((a, _), (b, _))| pair(self.base + a.buffer, [a.who, b.who])).collect()
    }
}

/// A plain stream, and some of every other kind.
fn streams(rng: &mut Rng, [first, second, abroad]: [Device; 3]) -> Result<Vec<Stream>> {
    let blocking = || Stream::builder(first).blocking(true).build();
    let mut others: [&dyn Fn() -> Result<Stream>; 6] = [
        &|| first.default_stream(),
        &blocking,
        &blocking,
        &|| Stream::new(first),
        &|| Stream::new(second),
        &|| Stream::new(abroad),
    ];
    rng.shuffle(&mut others);
    let others = others.into_iter().take(rng.usize(1..=6)).map(|make| make());
    [Stream::new(first)].into_iter().chain(others).collect()
}

fn devices(name: &str) -> Result<[Device; 3]> {
    let ty = registry::register(&format!("two_{name}"), Cpu::with_devices(2))?;
    let other = registry::register(&format!("other_{name}"), Cpu::new())?;
    Ok([ty.device(0)?, ty.device(1)?, other.device(0)?])
}

/// The races that the checker has found, once all is quiet.
fn races_found(checker: Checker, seed: u64) -> BTreeSet<Pair> {
    let found = |finding| match finding {
        Finding::Race { buffer, first, second, .. } => pair(
            buffer.parse().unwrap(),
            [first, second].map(|it| (it.actor.place(), it.site.line())),
        ),
        other => panic!("seed {seed}: {other}"),
    };
    let findings = checker.finish().err().map(|report| report.findings).unwrap_or_default();
    assert!(
        findings.len() < Checker::MAX_FINDINGS,
        "seed {seed} has more races than a report keeps"
    );
    findings.into_iter().map(found).collect()
}

/// The races that the model has and those that the checker finds.
fn run(seed: u64, devices: [Device; 3]) -> Result<[BTreeSet<Pair>; 2]> {
    let (checker, mut rng) = (Checker::new(), Rng::with_seed(seed));
    let streams = streams(&mut rng, devices)?;
    let buffers = 0..rng.usize(1..=1 << (seed % 9));
    let program = Mutex::new(Program::new(&checker, rng, streams, buffers, true)?);
    // One in fifty is long enough for the checker to prune as it goes.
    let steps = if seed.is_multiple_of(50) { 6 * STEPS } else { STEPS };
    let take = |steps| {
        (0..steps).try_for_each(|_| {
            let outcome = program.lock().unwrap().step();
            (steps < STEPS).then(thread::yield_now);
            outcome
        })
    };
    // In one in ten, several threads take the steps, in whatever order they get the lock.
    let has_threads = seed % 10 == 3;
    match has_threads {
        true => on_threads(|_| take(steps.div_ceil(THREADS))).map(drop),
        false => take(steps),
    }?;
    let mut program = program.into_inner().unwrap();
    (0..program.gates.len()).for_each(|gate| program.open(gate));
    if has_threads {
        program.drain()?;
    }
    let found = races_found(checker, seed);
    devices.into_iter().try_for_each(Device::synchronize)?;
    Ok([program.races(), found])
}

fn on_threads<T: Send>(body: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let body = &body;
        let threads = Vec::from_iter((0..THREADS).map(|index| scope.spawn(move || body(index))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn the_checker_agrees_exactly_with_reachability() -> Result<()> {
    let Some(seeds) = shards::share().map(|it| it.of(PROGRAMS)) else { return Ok(()) };
    let (devices, count, mut racy) = (devices("exact")?, seeds.end - seeds.start, 0);
    for seed in seeds {
        let [expected, found] = run(seed, devices)?;
        assert!(
            expected == found,
            "seed {seed} differs in {:?}",
            Vec::from_iter(expected.symmetric_difference(&found))
        );
        racy += u64::from(!found.is_empty());
    }
    assert!(
        (count / 10..count * 9 / 10).contains(&racy),
        "{racy} programs race, which tests little"
    );
    Ok(())
}

/// Each thread runs a program with buffers of its own, and no lock. On devices of its own, its races
/// are exactly the model's. On shared streams the others' waits can hide a race, but never add one.
#[test]
fn threads_that_run_at_once_raise_no_alarm_that_the_model_does_not() -> Result<()> {
    let Some(seeds) = shards::share().map(|it| it.of(CONCURRENT_PROGRAMS)) else { return Ok(()) };
    let devices = [devices("a")?, devices("b")?, devices("c")?];
    let (mut all, mut hidden) = (0, 0);
    for seed in seeds {
        let (checker, shares) = (Checker::new(), !seed.is_multiple_of(4));
        let shared = streams(&mut Rng::with_seed(seed), devices[0])?;
        let programs = on_threads(|index| {
            let mut rng = Rng::with_seed(seed * THREADS as u64 + index as u64);
            let streams = if shares { shared.clone() } else { streams(&mut rng, devices[index])? };
            let buffers = 8 * index..8 * index + rng.usize(1..=8);
            let mut program = Program::new(&checker, rng, streams, buffers, !shares)?;
            (0..STEPS).try_for_each(|_| program.step())?;
            (0..program.gates.len()).for_each(|gate| program.open(gate));
            Ok(program)
        })?;
        programs.iter().try_for_each(Program::drain)?;
        let expected = BTreeSet::from_iter(programs.iter().flat_map(Program::races));
        let found = races_found(checker, seed);
        assert!(
            if shares { found.is_subset(&expected) } else { found == expected },
            "seed {seed} adds {:?}, and has {} of {}",
            Vec::from_iter(found.difference(&expected)),
            found.len(),
            expected.len()
        );
        (all, hidden) = (all + expected.len(), hidden + expected.len() - found.len());
    }
    assert!(hidden < all * 3 / 4, "{hidden} of {all} races were hidden, which tests little");
    Ok(())
}
