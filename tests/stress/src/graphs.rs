//! Random captures, replays and drops of graphs, and the contents that each replay must find.
//!
//! A thread captures on streams of its own, since a capture turns other threads' calls away. It
//! replays on the shared streams, among everyone's work and panics.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use device_sync::{Device, DeviceBuffer, Graph, GraphArena, Result, Stream, StreamDataExt};
use fastrand::Rng;

use crate::ledger::{Kind, Ledger, Token, require};

/// The most graphs that a thread has at once, and the most elements of a buffer.
const MOST_GRAPHS: usize = 3;
const MOST_ELEMENTS: usize = 200;
/// A graph is nested only while it has fewer steps than this, which bounds a replay's work.
const MOST_STEPS: u64 = 8;

/// One thread's graphs, all of which add to one counter.
pub(crate) struct Graphs {
    streams: [Stream; 2],
    arena: GraphArena,
    /// Each graph, with what one replay of it adds.
    graphs: Vec<(Graph, u64)>,
    counter: DeviceBuffer<u64>,
    /// What each of the counter's elements is, after all the uses that have been queued.
    count: u64,
    ledger: Arc<Ledger>,
}

/// Given to `Graph::keep`. Its flag is relaxed, so that only the library's ordering shows a change.
struct Kept {
    is_dropped: Arc<AtomicBool>,
    token: Option<Token>,
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.is_dropped.store(true, Relaxed);
        self.token.take().into_iter().for_each(Token::run);
    }
}

impl Graphs {
    pub(crate) fn new(device: Device, ledger: &Arc<Ledger>, rng: &mut Rng) -> Self {
        let streams = [(); 2].map(|()| Stream::new(device).unwrap());
        let counter = DeviceBuffer::zeroed(&streams[0], rng.usize(1..=MOST_ELEMENTS)).unwrap();
        let (arena, ledger) = (GraphArena::new(device), Arc::clone(ledger));
        Self { streams, arena, graphs: Vec::new(), counter, count: 0, ledger }
    }

    /// Does one random thing. `stream` is a shared one of the graphs' device.
    pub(crate) fn operate(&mut self, stream: &Stream, panics: bool, rng: &mut Rng) -> Result<()> {
        let Some(chosen) = rng.choice(0..self.graphs.len()) else {
            return self.capture(panics, rng);
        };
        match rng.u8(..16) {
            0 if self.graphs.len() < MOST_GRAPHS => self.capture(panics, rng)?,
            0..2 => drop(self.graphs.swap_remove(chosen)),
            // This also makes the counter good again after a failure.
            2..4 => {
                let count = rng.u32(..).into();
                stream.fill(&mut self.counter, count)?;
                self.count = count;
            }
            4..8 => self.check(stream)?,
            _ => {
                let (graph, steps) = &mut self.graphs[chosen];
                graph.launch(stream)?;
                self.count += *steps;
            }
        }
        Ok(())
    }

    fn check(&self, stream: &Stream) -> Result<()> {
        let (count, mut token) = (self.count, Some(self.ledger.issue(Kind::Use)));
        stream.access(&self.counter).run(move |found| {
            require(found.iter().all(|&it| it == count), "replays left the wrong count");
            token.take().into_iter().for_each(Token::run);
        })
    }

    fn capture(&mut self, panics: bool, rng: &mut Rng) -> Result<()> {
        let Self { streams, arena, graphs, counter, ledger, .. } = self;
        let (is_dropped, shares_arena, mut steps) = (Arc::default(), rng.bool(), 0);
        let body = || {
            for _ in 0..rng.u8(1..4) {
                let [here, there] = [(); 2].map(|()| &streams[rng.usize(..2)]);
                // A graph cannot nest one that shares its arena.
                match rng.choice(graphs.iter_mut()).filter(|it| !shares_arena && it.1 < MOST_STEPS)
                {
                    Some((inner, inner_steps)) => {
                        inner.launch(here)?;
                        steps += *inner_steps;
                    }
                    None => {
                        let fuse = if panics { rng.u32(1..200) } else { u32::MAX };
                        add_one(here, there, counter, Arc::clone(&is_dropped), fuse)?;
                        steps += 1;
                    }
                }
            }
            Ok(())
        };
        let mut graph = match shares_arena {
            true => Graph::capture_in(arena, &streams[0], body)?,
            false => Graph::capture(&streams[0], body)?,
        };
        graph.keep(Kept { is_dropped, token: Some(ledger.issue(Kind::GraphDrop)) });
        graphs.push((graph, steps));
        Ok(())
    }
}

/// Adds one to the counter through a temporary, on two streams. It panics in its `fuse`th run.
fn add_one(
    here: &Stream,
    there: &Stream,
    counter: &mut DeviceBuffer<u64>,
    is_dropped: Arc<AtomicBool>,
    mut fuse: u32,
) -> Result<()> {
    let mut temporary = DeviceBuffer::new(here, counter.len())?;
    here.access((&*counter, &mut temporary)).run(move |(counter, temporary)| {
        require(!is_dropped.load(Relaxed), "a graph's value was dropped before a replay");
        fuse = fuse.wrapping_sub(1);
        if fuse == 0 {
            resume_unwind(Box::new("injected"));
        }
        temporary.iter_mut().zip(counter).for_each(|(new, old)| *new = old.wrapping_add(1));
    })?;
    there.copy(&temporary, counter)
}
