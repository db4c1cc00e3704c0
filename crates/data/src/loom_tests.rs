//! loom models of histories, lazy records, replays and the pool. `cargo xtask loom` runs them.
//!
//! Most use the public API on the CPU backend. loom switches threads at this crate's locks and in
//! core. It does not see the standard library's `OnceLock`, `Arc` or atomics. So no model has
//! two threads race to make one record: loom would miss the order that its `OnceLock` gives.

#![allow(clippy::unwrap_used, reason = "tests")]

use std::panic::Location;
use std::sync::{Arc, Mutex};

use device_sync_core::backend::NativeGate;
use device_sync_core::sync::{AtomicU64, Ordering};
use device_sync_core::{DeviceGuardImpl, Error, Stream, registry};
use device_sync_cpu::Cpu;
use loom::thread::spawn;

use crate::device::DeviceData;
use crate::order::{GraphData, Held, History, Mode, Needs, SharedHistory, StreamOrder, Use};
use crate::pool::ALIGNMENT;
use crate::{DeviceBuffer, DeviceMemoryExt, Item, StreamDataExt, Tracked};

/// Explores every schedule with up to this many preemptions.
fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    // Stream ids count up through the process, and `streams` needs them to itself.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _alone = ONE_AT_A_TIME.lock();
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 20_000);
    builder.check(body);
}

/// Streams of a backend of their own. The pool goes by whether a stream's id is odd, and every run
/// of a model must do the same, so each run takes an even number of ids.
fn streams<const N: usize>() -> [Stream; N] {
    let device = registry::unlisted(Cpu::new()).device(0).unwrap();
    (0..N % 2).for_each(|_| drop(Stream::new(device).unwrap()));
    std::array::from_fn(|_| Stream::new(device).unwrap())
}

/// A use whose work lasts until the result is opened. Core sees no more of it than of a kernel.
fn long_use(stream: &Stream, item: impl Item) -> Box<dyn NativeGate> {
    stream.access(item).launch(|_| long_work(stream)).unwrap()
}

fn long_work(stream: &Stream) -> Box<dyn NativeGate> {
    let cpu = stream.device().device_type().downcast::<Cpu>().unwrap();
    cpu.hold(cpu.native_stream(stream).unwrap()).unwrap()
}

fn short_use(stream: &Stream, item: impl Item) {
    stream.access(item).launch(|_| ()).unwrap();
}

fn assert_waits_for(stream: &Stream, work: Box<dyn NativeGate>) {
    assert!(!stream.query().unwrap());
    work.open();
    assert!(stream.query().unwrap());
}

/// A buffer that takes the smallest block there is.
fn block(stream: &Stream) -> Result<DeviceBuffer<u8>, Error> {
    DeviceBuffer::new(stream, ALIGNMENT)
}

#[test]
fn a_writer_waits_for_each_of_two_readers_that_raced() {
    for slowest in 0..2 {
        model(3, move || {
            let ([first, second, writer], data) = (streams(), Arc::new(Tracked::new(())));
            let (stream, theirs) = (first.clone(), Arc::clone(&data));
            let reader = spawn(move || long_use(&stream, &*theirs));
            let mut reads = vec![long_use(&second, &*data), reader.join().unwrap()];
            short_use(&writer, Arc::into_inner(data).unwrap());
            reads.remove(1 - slowest).open();
            assert_waits_for(&writer, reads.remove(0));
        });
    }
}

#[test]
fn a_writer_waits_for_the_later_of_two_reads_that_raced_on_one_stream() {
    for slowest in 0..2 {
        model(3, move || {
            let ([shared, writer], data) = (streams(), Arc::new(Tracked::new(())));
            let (stream, theirs) = (shared.clone(), Arc::clone(&data));
            let reader = spawn(move || {
                // A gate records the uses before it, so the two reads may get different records.
                drop(stream.hold().unwrap());
                long_use(&stream, &*theirs)
            });
            let mut reads = vec![long_use(&shared, &*data), reader.join().unwrap()];
            short_use(&writer, Arc::into_inner(data).unwrap());
            reads.remove(1 - slowest).open();
            assert_waits_for(&writer, reads.remove(0));
        });
    }
}

#[test]
fn a_use_never_joins_a_record_that_is_made_before_its_work() {
    model(3, || {
        let [source, early, late] = streams();
        let [mut first, mut second] = [(); 2].map(Tracked::new);
        let first_write = long_use(&source, &mut first);
        let stream = early.clone();
        let recorder = spawn(move || short_use(&stream, &first));
        let second_write = long_use(&source, &mut second);
        recorder.join().unwrap();
        short_use(&late, &second);
        assert!(!early.query().unwrap());
        first_write.open();
        assert_waits_for(&late, second_write);
        assert!(early.query().unwrap());
    });
}

#[test]
fn two_threads_that_allocate_and_drop_never_share_a_block_or_lose_one() {
    model(3, || {
        let [first, second] = streams();
        let device = first.device();
        let churn = |stream: &Stream| {
            drop(block(stream).unwrap());
            block(stream).unwrap()
        };
        let other = spawn(move || (churn(&first), first));
        let (ours, (theirs, _stream)) = (churn(&second), other.join().unwrap());
        assert_ne!(ours.raw.whole().address(), theirs.raw.whole().address());
        assert_eq!(device.memory_stats().allocated, 2 * ALIGNMENT);
        drop((ours, theirs));
        device.empty_cache().unwrap();
        let stats = device.memory_stats();
        assert_eq!((stats.allocated, stats.reserved, stats.peak_allocated), (0, 0, 2 * ALIGNMENT));
    });
}

#[test]
fn of_two_threads_that_race_for_the_last_block_under_the_limit_one_gets_it() {
    model(3, || {
        let [first, second] = streams();
        let device = first.device();
        device.set_memory_limit(Some(ALIGNMENT));
        let other = spawn(move || (block(&first), first));
        let (ours, (theirs, _stream)) = (block(&second), other.join().unwrap());
        assert!(matches!(
            (&ours, &theirs),
            (Ok(_), Err(Error::OutOfMemory(_))) | (Err(Error::OutOfMemory(_)), Ok(_))
        ));
        assert_eq!(device.memory_stats().peak_reserved, ALIGNMENT);
    });
}

#[test]
fn a_block_that_is_taken_while_it_is_dropped_brings_its_pending_use() {
    model(3, || {
        let [owner, taker] = streams();
        owner.device().set_memory_limit(Some(ALIGNMENT));
        // With a gate shut, an allocation that finds no memory does not wait for any.
        let (gate, mut old) = (owner.hold().unwrap(), block(&owner).unwrap());
        let write = long_use(&owner, &mut old);
        let dropper = spawn(move || drop(old));
        let raced = block(&taker);
        dropper.join().unwrap();
        short_use(&taker, raced.or_else(|_| block(&taker)).unwrap());
        gate.open();
        assert_waits_for(&taker, write);
    });
}

#[test]
fn a_cache_that_is_emptied_meanwhile_costs_an_allocation_nothing() {
    model(3, || {
        let [stream] = streams();
        let device = stream.device();
        device.set_memory_limit(Some(ALIGNMENT));
        drop(block(&stream).unwrap());
        let emptier = spawn(move || device.empty_cache().unwrap());
        let _buffer = block(&stream).unwrap();
        emptier.join().unwrap();
        let stats = device.memory_stats();
        assert_eq!((stats.allocated, stats.reserved), (ALIGNMENT, ALIGNMENT));
    });
}

/// A piece of data that a graph holds. The models take the steps of a use and of a replay by hand,
/// since a whole graph has more schedules than loom can try.
struct Shared {
    history: SharedHistory,
    /// How many writes have been queued.
    writes: AtomicU64,
}

impl Held for Shared {
    fn history(&self) -> &SharedHistory {
        &self.history
    }
}

/// A write's place among the others, and its work.
type Write = (u64, Box<dyn NativeGate>);

impl Shared {
    fn new() -> Arc<Self> {
        let history = SharedHistory::new(History::default(), "data", Location::caller());
        Arc::new(Self { history, writes: AtomicU64::new(0) })
    }

    fn graph(self: &Arc<Self>) -> GraphData {
        GraphData::new(vec![(Arc::clone(self) as _, Mode::Write)])
    }

    fn queue(&self, stream: &Stream, mut needs: Needs) -> (Use, Write) {
        let (order, site) = (StreamOrder::of(stream), Location::caller());
        order.wait_for(stream, &mut needs, site).unwrap();
        let write = (self.writes.fetch_add(1, Ordering::Relaxed), long_work(stream));
        (order.add_use(stream, site, &DeviceData::of(stream.device()).unwrap().hot_sites), write)
    }

    fn write(&self, stream: &Stream) -> Write {
        let mut needs = Needs::new();
        self.history.begin_use(stream, StreamOrder::of(stream), Mode::Write, &mut needs);
        let (new, write) = self.queue(stream, needs);
        self.history.end_use(Some(&new), Mode::Write, &mut Vec::new());
        write
    }

    fn replay(&self, graph: &GraphData, stream: &Stream) -> Write {
        let mut needs = Needs::new();
        let replay = graph.begin_replay(stream, true, &mut needs).unwrap();
        let (new, write) = self.queue(stream, needs);
        replay.end(&new, Vec::new());
        write
    }
}

/// Races a replay with `rival`, both with and without a link from an earlier replay.
fn a_replay_and_its_rival_take_turns(rival: fn(&Arc<Shared>, &Stream) -> Write) {
    for is_linked in [false, true] {
        model(2, move || {
            let ([ours, theirs], data) = (streams(), Shared::new());
            let graph = data.graph();
            // The standard library's `OnceLock` must not be raced for.
            let _ = (DeviceData::of(ours.device()), [&ours, &theirs].map(StreamOrder::of));
            if is_linked {
                data.replay(&graph, &ours).1.open();
                ours.synchronize().unwrap();
            }
            let (stream, shared) = (theirs.clone(), Arc::clone(&data));
            let other = spawn(move || rival(&shared, &stream));
            let mut writes = [(data.replay(&graph, &ours), ours), (other.join().unwrap(), theirs)];
            writes.sort_by_key(|((place, _), _)| *place);
            let [((_, first), _first_stream), ((_, second), second_stream)] = writes;
            second.open();
            assert_waits_for(&second_stream, first);
            graph.unlink();
        });
    }
}

#[test]
fn a_replay_and_a_write_that_race_take_turns() {
    a_replay_and_its_rival_take_turns(|data, stream| data.write(stream));
}

#[test]
fn replays_of_two_graphs_that_race_take_turns() {
    a_replay_and_its_rival_take_turns(|data, stream| data.replay(&data.graph(), stream));
}
