//! Seeded random programs give the same data eagerly, as graphs, and on plain vectors.

mod program;

use std::ops::Range;

use device_sync_core::{Result, Stream};
use device_sync_data::{
    BufferSlice, BufferSliceMut, DeviceBuffer, DeviceMemoryExt, Graph, GraphArena, HostBuffer,
    StreamDataExt,
};
use program::{Action, Memory, Op, Program, STREAMS, Shape};

use crate::cases::random::seeds;
use crate::rig::{Outcome, Rig};

const SEEDS: u64 = 16;

cases![programs_give_the_same_data_eagerly_and_as_graphs];

fn programs_give_the_same_data_eagerly_and_as_graphs(rig: &Rig) -> Outcome {
    let (streams, device) = (rig.streams()?, rig.device);
    let memory = Memory {
        has_device_buffers: device.has_memory(),
        host_work_takes_them: device.memory_is_host(),
    };
    for seed in seeds(SEEDS)? {
        let program = Program::new(seed, memory);
        let expected = Ok(on_vectors(&program));
        for as_graphs in [false, true] {
            let name = format!("DEVICE_SYNC_SEED={seed}, as graphs: {as_graphs}");
            rig.if_stuck(name.clone());
            let found = Run::new(&program, &streams, as_graphs).all();
            assert!(found == expected, "{name}: {:?} in {program:?}", found.map(|_| "wrong data"));
        }
    }
    Ok(())
}

fn mix(from: &[u32], to: &mut [u32]) {
    for (to, from) in to.iter_mut().zip(from.iter().cycle()) {
        *to = to.wrapping_mul(31).wrapping_add(*from);
    }
}

/// What each of the program's checks must find.
fn on_vectors(program: &Program) -> Vec<Vec<u32>> {
    fn apply(program: &Program, all: &mut [Vec<u32>], op: &Op) {
        match op.clone() {
            Op::New { buffer, value } => all[buffer] = vec![value; program.shapes[buffer].len],
            Op::Fill { to, range, value } => all[to][range].fill(value),
            Op::Copy { from, start, to, range } => {
                let part = all[from][start..][..range.len()].to_vec();
                all[to][range].copy_from_slice(&part);
            }
            Op::Mix { from, to } => mix(&all[from].clone(), &mut all[to]),
            Op::Step { step } => {
                program.steps[step].calls.iter().for_each(|(_, op)| apply(program, all, op));
            }
            Op::Drop { .. } | Op::Wait { .. } => {}
        }
    }
    let (mut all, mut found) = (vec![Vec::new(); program.shapes.len()], Vec::new());
    for action in &program.actions {
        match *action {
            Action::Call(_, ref op) => apply(program, &mut all, op),
            Action::Write { buffer, value } => all[buffer][0] = value,
            Action::Check { buffer, .. } => found.push(all[buffer].clone()),
            Action::Capture { .. } | Action::DropGraph { .. } | Action::Abandon { .. } => {}
        }
    }
    found
}

enum Buffer {
    Host(HostBuffer<u32>),
    Device(DeviceBuffer<u32>),
}

impl Buffer {
    fn new(stream: &Stream, Shape { len, on_host }: Shape, value: u32) -> Result<Self> {
        Ok(match value {
            _ if on_host => Self::Host(HostBuffer::from_slice(stream.device(), &vec![value; len])?),
            0 => Self::Device(DeviceBuffer::zeroed(stream, len)?),
            _ if value.is_multiple_of(2) => {
                Self::Device(DeviceBuffer::from_slice(stream, &vec![value; len])?)
            }
            _ => {
                let mut buffer = DeviceBuffer::new(stream, len)?;
                stream.fill(&mut buffer, value)?;
                Self::Device(buffer)
            }
        })
    }

    fn whole(&self) -> BufferSlice<'_, u32> {
        match self {
            Self::Host(buffer) => buffer.into(),
            Self::Device(buffer) => buffer.into(),
        }
    }

    fn part(&mut self, range: Range<usize>) -> Result<BufferSliceMut<'_, u32>> {
        match self {
            Self::Host(buffer) => buffer.slice_mut(range),
            Self::Device(buffer) => buffer.slice_mut(range),
        }
    }
}

/// One run of a program on the backend.
struct Run<'a> {
    program: &'a Program,
    streams: &'a [Stream; STREAMS],
    as_graphs: bool,
    buffers: Vec<Option<Buffer>>,
    graphs: Vec<Option<Graph>>,
}

impl<'a> Run<'a> {
    fn new(program: &'a Program, streams: &'a [Stream; STREAMS], as_graphs: bool) -> Self {
        let buffers = program.shapes.iter().map(|_| None).collect();
        let graphs = program.steps.iter().map(|_| None).collect();
        Self { program, streams, as_graphs, buffers, graphs }
    }

    /// What each of the program's checks finds.
    fn all(mut self) -> Result<Vec<Vec<u32>>> {
        let (program, streams, mut found) = (self.program, self.streams, Vec::new());
        let arena = GraphArena::new(streams[0].device());
        for action in &program.actions {
            match *action {
                Action::Call(stream, ref op) => self.call(&streams[stream], op)?,
                Action::Capture { step } if self.as_graphs => {
                    let origin = &streams[program.steps[step].origin];
                    self.graphs[step] = Some(match program.steps[step].shares_arena {
                        true => Graph::capture_in(&arena, origin, || self.step(step))?,
                        false => Graph::capture(origin, || self.step(step))?,
                    });
                }
                Action::Abandon { buffer } if self.as_graphs => self.buffers[buffer] = None,
                Action::Capture { .. } | Action::Abandon { .. } => {}
                Action::DropGraph { step } => self.graphs[step] = None,
                Action::Write { buffer, value } => match self.buffer(buffer) {
                    Buffer::Host(buffer) => buffer.write()?[0] = value,
                    Buffer::Device(_) => unreachable!("the host writes host buffers only"),
                },
                Action::Check { buffer, stream } => found.push(match self.buffer(buffer) {
                    Buffer::Host(buffer) => buffer.read()?.to_vec(),
                    Buffer::Device(buffer) => buffer.to_vec(&streams[stream])?,
                }),
            }
        }
        Ok(found)
    }

    fn step(&mut self, step: usize) -> Result<()> {
        let (calls, streams) = (&self.program.steps[step].calls, self.streams);
        calls.iter().try_for_each(|(stream, op)| self.call(&streams[*stream], op))
    }

    fn buffer(&mut self, index: usize) -> &mut Buffer {
        self.buffers[index].as_mut().expect("a program names live buffers only")
    }

    fn pair(&mut self, from: usize, to: usize) -> (BufferSlice<'_, u32>, &mut Buffer) {
        match self.buffers.get_disjoint_mut([from, to]) {
            Ok([Some(from), Some(to)]) => (from.whole(), to),
            _ => unreachable!("a program names two different live buffers"),
        }
    }

    fn call(&mut self, stream: &Stream, op: &Op) -> Result<()> {
        match op.clone() {
            Op::New { buffer, value } => {
                self.buffers[buffer] =
                    Some(Buffer::new(stream, self.program.shapes[buffer], value)?);
            }
            Op::Drop { buffer } => self.buffers[buffer] = None,
            Op::Fill { to, range, value } => stream.fill(self.buffer(to).part(range)?, value)?,
            Op::Copy { from, start, to, range } => {
                let (from, to) = self.pair(from, to);
                stream.copy(from.slice(start..start + range.len())?, to.part(range)?)?;
            }
            Op::Mix { from, to } => {
                let (from, to) = self.pair(from, to);
                stream
                    .access((from, to.part(0..to.whole().len())?))
                    .run(|(from, to)| mix(from, to))?;
            }
            Op::Wait { source, by_marker: true } => stream.wait(&self.streams[source].mark()?)?,
            Op::Wait { source, by_marker: false } => stream.wait_stream(&self.streams[source])?,
            Op::Step { step } => match &mut self.graphs[step] {
                Some(graph) => graph.launch(stream)?,
                None => self.step(step)?,
            },
        }
        Ok(())
    }
}
