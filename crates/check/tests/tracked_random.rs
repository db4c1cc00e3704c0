//! Random programs of tracked data mean what they would if each step ran to its end at once.
//!
//! It is the one test here, since a checker makes the whole process record at every use. Some
//! programs also run without one, so that records which are made late are tested too.

mod shards;

use std::env;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use device_sync_check::Checker;
use device_sync_core::{DeviceType, Gate, Result, Stream};
use device_sync_data::{BufferSlice, BufferSliceMut, DeviceBuffer, HostBuffer, StreamDataExt};
use device_sync_sim::Sim;
use fastrand::Rng;

const PROGRAMS: u64 = 10_000;
const UNCHECKED_PROGRAMS: u64 = 3_000;
const STEPS: usize = 20;
/// Lengths that fill blocks of two sizes, so that the pool reuses, splits and merges them.
const LENGTHS: [usize; 5] = [0, 4, 4, 4, 70];
/// What the simulator puts in a new device buffer.
const JUNK: u32 = u32::MAX;

enum Real {
    Device(DeviceBuffer<u32>),
    Host(HostBuffer<u32>),
}

/// A buffer, and what it holds once all steps so far have run.
struct Modelled {
    real: Real,
    model: Vec<u32>,
}

impl Real {
    fn slice(&self, range: Range<usize>) -> Result<BufferSlice<'_, u32>> {
        match self {
            Self::Device(it) => it.slice(range),
            Self::Host(it) => it.slice(range),
        }
    }

    fn slice_mut(&mut self, range: Range<usize>) -> Result<BufferSliceMut<'_, u32>> {
        match self {
            Self::Device(it) => it.slice_mut(range),
            Self::Host(it) => it.slice_mut(range),
        }
    }
}

/// The work of a `run`. What it writes and returns depends on every element that it is given.
fn mix(mut hash: u32, reads: &[&[u32]], writes: &mut [&mut [u32]]) -> u32 {
    let mut take = |element: u32| {
        hash = (hash ^ element).wrapping_mul(0x0100_0193).rotate_left(5);
        hash
    };
    reads.iter().copied().flatten().for_each(|&element| _ = take(element));
    writes.iter_mut().flat_map(|it| it.iter_mut()).for_each(|element| *element = take(*element));
    hash
}

struct Program {
    random: Rng,
    streams: Vec<Stream>,
    buffers: Vec<Modelled>,
    gates: Vec<Gate>,
    /// What each `run` is to return, and what those that have run did return.
    expected: Vec<u32>,
    returned: Arc<Mutex<Vec<(usize, u32)>>>,
}

impl Program {
    fn new(backend: DeviceType, seed: u64) -> Result<Self> {
        let mut random = Rng::with_seed(seed);
        let streams = [0, 0, 0, 1, 1].into_iter().map(|index| {
            let device = backend.device(index)?;
            match random.u8(..16) {
                0 => device.default_stream(),
                kind => Stream::builder(device).blocking(kind == 1).build(),
            }
        });
        let streams = streams.collect::<Result<_>>()?;
        let (buffers, gates, expected, returned) = Default::default();
        Ok(Self { random, streams, buffers, gates, expected, returned })
    }

    /// Half of the time it is all of `len`.
    fn range(&mut self, len: usize) -> Range<usize> {
        let [a, b] = [(); 2].map(|()| self.random.usize(..=len));
        if self.random.bool() { 0..len } else { a.min(b)..a.max(b) }
    }

    /// Takes out any buffer that `fits`.
    fn take(&mut self, fits: impl Fn(&Real) -> bool) -> Option<Modelled> {
        let fitting = (0..self.buffers.len()).filter(|&index| fits(&self.buffers[index].real));
        let index = self.random.choice(Vec::from_iter(fitting))?;
        Some(self.buffers.swap_remove(index))
    }

    fn step(&mut self) -> Result<()> {
        let index = self.random.usize(..self.streams.len());
        let stream = self.streams[index].clone();
        match self.random.u8(..32) {
            _ if self.buffers.len() < 3 => self.allocate(&stream)?,
            0..3 => self.allocate(&stream)?,
            3..7 => drop(self.take(|_| true)),
            7..16 => self.run(&stream)?,
            16..22 => self.copy(&stream)?,
            22..25 => self.fill(&stream)?,
            25..28 => self.use_on_host(&stream)?,
            28..30 => self.gates.push(stream.hold()?),
            30 if !self.gates.is_empty() => {
                self.gates.swap_remove(self.random.usize(..self.gates.len())).open()
            }
            _ => self.streams[index] = Stream::new(stream.device())?,
        }
        Ok(())
    }

    fn allocate(&mut self, stream: &Stream) -> Result<()> {
        let len = LENGTHS[self.random.usize(..LENGTHS.len())];
        let values = Vec::from_iter((0..len).map(|_| self.random.u32(..)));
        let (real, model) = match self.random.u8(..6) {
            0 | 1 => (Real::Device(DeviceBuffer::new(stream, len)?), vec![JUNK; len]),
            2 => (Real::Device(DeviceBuffer::zeroed(stream, len)?), vec![0; len]),
            3 => (Real::Device(DeviceBuffer::from_slice(stream, &values)?), values),
            _ => (Real::Host(HostBuffer::from_slice(stream.device(), &values)?), values),
        };
        self.buffers.push(Modelled { real, model });
        Ok(())
    }

    fn run(&mut self, stream: &Stream) -> Result<()> {
        let is_near = |it: &Real| !matches!(it, Real::Device(it) if it.device() != stream.device());
        let mut named = Vec::new();
        for _ in 0..self.random.usize(1..=3) {
            let Some(buffer) = self.take(is_near) else { break };
            named.push((self.range(buffer.model.len()), self.random.bool(), buffer));
        }
        let (mut reads, mut writes, mut model_reads, mut model_writes) =
            (vec![], vec![], vec![], vec![]);
        for (range, is_written, Modelled { real, model }) in &mut named {
            if *is_written {
                writes.push(real.slice_mut(range.clone())?);
                model_writes.push(&mut model[range.clone()]);
            } else {
                reads.push(real.slice(range.clone())?);
                model_reads.push(&model[range.clone()]);
            }
        }
        let (salt, number, returned) =
            (self.random.u32(..), self.expected.len(), Arc::clone(&self.returned));
        self.expected.push(mix(salt, &model_reads, &mut model_writes));
        stream.access((reads, writes)).run(move |(reads, mut writes)| {
            returned.lock().unwrap().push((number, mix(salt, &reads, &mut writes)))
        })?;
        self.buffers.extend(named.into_iter().map(|(.., buffer)| buffer));
        Ok(())
    }

    fn copy(&mut self, stream: &Stream) -> Result<()> {
        let [from, mut to] = [(); 2].map(|()| self.take(|_| true).unwrap());
        let len = self.range(from.model.len().min(to.model.len())).len();
        let [source, target] = [&from, &to].map(|it| self.random.usize(..=it.model.len() - len));
        let [source, target] = [source..source + len, target..target + len];
        stream.copy(from.real.slice(source.clone())?, to.real.slice_mut(target.clone())?)?;
        to.model[target].copy_from_slice(&from.model[source]);
        self.buffers.extend([from, to]);
        Ok(())
    }

    fn fill(&mut self, stream: &Stream) -> Result<()> {
        let mut buffer = self.take(|_| true).unwrap();
        let (range, value) = (self.range(buffer.model.len()), self.random.u32(..));
        stream.fill(buffer.real.slice_mut(range.clone())?, value)?;
        buffer.model[range].fill(value);
        self.buffers.push(buffer);
        Ok(())
    }

    /// Compares a buffer with its model, and may change both. That blocks, so the gates open first.
    fn use_on_host(&mut self, stream: &Stream) -> Result<()> {
        self.gates.drain(..).for_each(Gate::open);
        let mut buffer = self.take(|_| true).unwrap();
        match &mut buffer.real {
            Real::Device(real) => assert_eq!(real.to_vec(stream)?, buffer.model),
            Real::Host(real) if self.random.bool() => assert_eq!(*real.read()?, buffer.model),
            Real::Host(real) => {
                let salt = self.random.u32(..);
                assert_eq!(
                    mix(salt, &[], &mut [&mut real.write()?]),
                    mix(salt, &[], &mut [&mut buffer.model])
                );
            }
        }
        self.buffers.push(buffer);
        Ok(())
    }

    fn finish(mut self, backend: DeviceType) -> Result<()> {
        while !self.buffers.is_empty() {
            let stream = self.streams[self.random.usize(..self.streams.len())].clone();
            self.use_on_host(&stream)?;
            self.buffers.pop();
        }
        self.gates.drain(..).for_each(Gate::open);
        (0..2).try_for_each(|index| backend.device(index)?.synchronize())?;
        let mut returned = self.returned.lock().unwrap().clone();
        returned.sort_unstable();
        assert_eq!(returned, Vec::from_iter(self.expected.into_iter().enumerate()));
        Ok(())
    }
}

#[test]
fn random_programs_equal_their_sequential_meaning_and_give_no_finding() {
    // A program has the seed of its schedule, so the simulator's variable replays both.
    let chosen = env::var("DEVICE_SYNC_SEED").ok().and_then(|seed| seed.parse().ok());
    let Some(share) = shards::share() else { return };
    for (count, is_checked) in [(UNCHECKED_PROGRAMS, false), (PROGRAMS, true)] {
        let (mut seeds, ours) = (chosen.unwrap_or(0).., share.of(count));
        Sim::new().devices(2).seeds(count).run(|backend| {
            let Some(seed) = seeds.next().filter(|it| chosen.is_some() || ours.contains(it)) else {
                return Ok(());
            };
            let checker = is_checked.then(Checker::new);
            let mut program = Program::new(backend, seed)?;
            (0..STEPS).try_for_each(|_| program.step())?;
            program.finish(backend)?;
            checker.map_or(Ok(()), Checker::finish).unwrap();
            Ok(())
        });
    }
}
