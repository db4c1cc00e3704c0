//! Seeded random programs, as plain data.

use std::ops::Range;

use fastrand::Rng;

pub(super) const STREAMS: usize = 3;
const FIRST_BUFFERS: usize = 6;
const ACTIONS: usize = 30;

/// What the backend lets a program do.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    pub(super) has_device_buffers: bool,
    pub(super) host_work_takes_them: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) len: usize,
    pub(super) on_host: bool,
}

/// One call on a stream. Buffers and steps are named by their indices in the program.
#[derive(Clone, Debug)]
pub(super) enum Op {
    /// Makes a buffer whose elements are all `value`, in the way that `value` picks.
    New {
        buffer: usize,
        value: u32,
    },
    Drop {
        buffer: usize,
    },
    Fill {
        to: usize,
        range: Range<usize>,
        value: u32,
    },
    Copy {
        from: usize,
        start: usize,
        to: usize,
        range: Range<usize>,
    },
    /// Host work that folds one buffer into another.
    Mix {
        from: usize,
        to: usize,
    },
    Wait {
        source: usize,
        by_marker: bool,
    },
    /// Does all that a step does, by its graph if it has one.
    Step {
        step: usize,
    },
}

/// Work that can become a graph. Each call comes with its stream.
#[derive(Debug)]
pub(super) struct Step {
    pub(super) calls: Vec<(usize, Op)>,
    pub(super) origin: usize,
    pub(super) shares_arena: bool,
    /// Whether it or a step inside it shares the arena.
    touches_arena: bool,
}

#[derive(Debug)]
pub(super) enum Action {
    Call(usize, Op),
    Capture {
        step: usize,
    },
    DropGraph {
        step: usize,
    },
    /// The program names the buffer no more, though its steps still do.
    Abandon {
        buffer: usize,
    },
    Write {
        buffer: usize,
        value: u32,
    },
    Check {
        buffer: usize,
        stream: usize,
    },
}

#[derive(Debug, Default)]
pub(super) struct Program {
    pub(super) shapes: Vec<Shape>,
    pub(super) steps: Vec<Step>,
    pub(super) actions: Vec<Action>,
}

impl Program {
    pub(super) fn new(seed: u64, memory: Memory) -> Self {
        let (program, buffers, steps) = Default::default();
        Writer { rng: Rng::with_seed(seed), memory, program, buffers, steps }.write()
    }
}

struct Writer {
    rng: Rng,
    memory: Memory,
    program: Program,
    /// The buffers and the steps that can still be named.
    buffers: Vec<usize>,
    steps: Vec<usize>,
}

impl Writer {
    fn write(mut self) -> Program {
        for _ in 0..FIRST_BUFFERS {
            let new = self.new_buffer();
            self.call(new);
        }
        self.capture();
        (0..ACTIONS).for_each(|_| self.action());
        let checks = self.buffers.iter().map(|&buffer| Action::Check { buffer, stream: 0 });
        self.program.actions.extend(checks);
        self.program
    }

    fn call(&mut self, op: Op) {
        self.program.actions.push(Action::Call(self.rng.usize(..STREAMS), op));
    }

    fn action(&mut self) {
        let (at, step_at) =
            (self.rng.usize(..self.buffers.len()), self.rng.usize(..self.steps.len()));
        let (buffer, step) = (self.buffers[at], self.steps[step_at]);
        let action = match self.rng.u8(..16) {
            0 | 1 => return self.capture(),
            2..=6 => return self.call(Op::Step { step }),
            7 if self.steps.len() > 1 => {
                Action::DropGraph { step: self.steps.swap_remove(step_at) }
            }
            8 | 9 if self.buffers.len() > 3 => {
                Action::Abandon { buffer: self.buffers.swap_remove(at) }
            }
            10 if self.program.shapes[buffer].on_host => {
                Action::Write { buffer, value: self.rng.u32(..) }
            }
            11 => Action::Check { buffer, stream: self.rng.usize(..STREAMS) },
            12 | 13 => Action::Call(self.rng.usize(..STREAMS), self.new_buffer()),
            _ => Action::Call(self.rng.usize(..STREAMS), self.work()),
        };
        self.program.actions.push(action);
    }

    /// Adds a step, captures it, and runs it once, so that the buffers that outlive it have contents.
    fn capture(&mut self) {
        let (outer, shares_arena) = (self.buffers.len(), self.rng.bool());
        let (mut calls, mut touches_arena) = (Vec::new(), shares_arena);
        for _ in 0..self.rng.usize(4..24) {
            let op = match (self.rng.u8(..16), self.rng.choice(&self.steps)) {
                (0..=3, _) => self.new_buffer(),
                (4..=6, _) if self.buffers.len() > outer => Op::Drop {
                    buffer: self.buffers.swap_remove(self.rng.usize(outer..self.buffers.len())),
                },
                (7, Some(&step)) if !(shares_arena && self.program.steps[step].touches_arena) => {
                    touches_arena |= self.program.steps[step].touches_arena;
                    Op::Step { step }
                }
                _ => self.work(),
            };
            calls.push((self.rng.usize(..STREAMS), op));
        }
        for buffer in self.buffers.split_off(outer) {
            match !self.program.shapes[buffer].on_host && self.rng.bool() {
                true => self.buffers.push(buffer),
                false => calls.push((0, Op::Drop { buffer })),
            }
        }
        let (step, origin) = (self.program.steps.len(), self.rng.usize(..STREAMS));
        self.program.steps.push(Step { calls, origin, shares_arena, touches_arena });
        self.steps.push(step);
        self.program.actions.push(Action::Capture { step });
        self.call(Op::Step { step });
    }

    fn new_buffer(&mut self) -> Op {
        let on_host = !self.memory.has_device_buffers || self.rng.u8(..3) == 0;
        let (buffer, len) = (self.program.shapes.len(), [16, 64, 100, 200][self.rng.usize(..4)]);
        self.program.shapes.push(Shape { len, on_host });
        self.buffers.push(buffer);
        Op::New { buffer, value: if self.rng.u8(..4) == 0 { 0 } else { self.rng.u32(..) } }
    }

    /// The newest buffers are the likeliest, so that temporaries carry data.
    fn pick(&mut self) -> usize {
        let len = self.buffers.len();
        self.buffers[self.rng.usize(..len).max(self.rng.usize(..len))]
    }

    fn work(&mut self) -> Op {
        let (from, to) = (self.pick(), self.pick());
        let (source, target) = (self.program.shapes[from], self.program.shapes[to]);
        let most = source.len.min(target.len);
        let len = if self.rng.u8(..3) == 0 { most } else { self.rng.usize(1..=most) };
        let start = self.rng.usize(..=target.len - len);
        let (range, can_run) = (
            start..start + len,
            self.memory.host_work_takes_them || source.on_host && target.on_host,
        );
        match self.rng.u8(..8) {
            0 => Op::Wait { source: self.rng.usize(..STREAMS), by_marker: self.rng.bool() },
            _ if from == to => Op::Fill { to, range, value: self.rng.u32(..) },
            1..=4 if can_run => Op::Mix { from, to },
            _ => Op::Copy { from, start: self.rng.usize(..=source.len - len), to, range },
        }
    }
}
