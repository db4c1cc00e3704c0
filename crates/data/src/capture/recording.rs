//! A capture that is under way, and what it leaves when it ends.

use std::mem;
use std::ptr;
use std::sync::Arc;

use device_sync_core::extension::{self, graph::Capture};
use device_sync_core::{Error, Result, Stream, StreamId};

use super::items::Items;
use super::temporaries::{Survivor, Temporaries};
use super::{Access, Arena, Dag, Data, Frontier, Temporary};
use crate::order::{GraphItem, Held, Mode, SharedHistory, Site};
use crate::pool::{Pool, SharedLease};
use crate::program::{Command, HostNode, Node, Program, Work, copy_on_host};

pub(crate) struct Recording {
    origin: Stream,
    site: Site,
    arena: Arc<Arena>,
    dag: Dag,
    items: Items,
    temporaries: Temporaries,
    pools: Vec<(&'static Pool, u32)>,
    /// A use's work is in the graph, and later ones could not be ordered after it.
    spoiled_by: Option<Error>,
}

/// All that a graph is made from.
pub(crate) struct Recorded {
    pub(crate) program: Program,
    /// Host work that comes before the program in each replay.
    pub(crate) reset: Option<Arc<HostNode>>,
    pub(crate) items: Vec<GraphItem>,
    /// Further values that it keeps alive.
    pub(crate) retained: Vec<Arc<dyn Held>>,
    /// The pools that its memory is from, each with its generation.
    pub(crate) pools: Vec<(&'static Pool, u32)>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) streams: Vec<Stream>,
}

impl Recording {
    pub(super) fn new(origin: &Stream, arena: &Arc<Arena>, site: Site) -> Result<Self> {
        let temporaries = Temporaries::new(arena)?;
        Ok(Self {
            origin: origin.clone(),
            site,
            arena: Arc::clone(arena),
            dag: Dag::default(),
            items: Items::default(),
            pools: vec![(temporaries.pool, temporaries.pool.generation())],
            temporaries,
            spoiled_by: None,
        })
    }

    /// A temporary of at least one byte.
    pub(crate) fn allocate(
        &mut self,
        bytes: usize,
        owner: StreamId,
        site: Site,
    ) -> Result<Arc<Temporary>> {
        self.dag.catch_up();
        self.temporaries.allocate(bytes, owner, &self.dag, site)
    }

    /// Notes a buffer that the body has made outside the arena, which is in host memory or empty.
    pub(crate) fn add_new(&mut self, lease: Arc<SharedLease>, bytes: usize) {
        self.items.add_new(lease, bytes);
    }

    pub(crate) fn owns(&self, temporary: &Temporary) -> bool {
        self.temporaries.owns(temporary)
    }

    pub(crate) fn is_own_arena(&self, data: &dyn Held) -> bool {
        ptr::eq(data.history(), self.arena.history())
    }

    /// Refuses an access by the host that would have to wait for captured work.
    pub(crate) fn check_host_access(&self, history: &SharedHistory, mode: Mode) -> Result<()> {
        if self.items.conflicts(history, mode) { Err(Error::Capturing) } else { Ok(()) }
    }

    /// Notes that the graph has memory of `pool`.
    pub(crate) fn add_pool(&mut self, pool: &'static Pool) {
        if !self.pools.iter().any(|(known, _)| ptr::eq(*known, pool)) {
            self.pools.push((pool, pool.generation()));
        }
    }

    /// Keeps `data` alive with the graph.
    pub(crate) fn retain(&mut self, data: &Arc<dyn Held>) {
        self.items.keep(data);
    }

    /// Joins `stream`, and makes it wait for the captured uses that a new one conflicts with.
    pub(crate) fn begin_use(
        &mut self,
        stream: &Stream,
        accesses: &[Access],
        site: Site,
    ) -> Result<()> {
        let mut needs = Frontier::default();
        for Access { data, mode } in accesses {
            let history = match data {
                Data::Held(data) => {
                    self.items.save_contents(&**data, *mode, site)?;
                    self.items.history(&**data)
                }
                Data::Temporary(number) => Some(&*self.temporaries.history(*number)?),
            };
            history.inspect(|it| it.collect_needs(*mode, &mut needs));
        }
        self.dag.wait_for(stream, needs)
    }

    /// Adds the use's node, which the driver has already if it captures too.
    pub(crate) fn end_use(
        &mut self,
        stream: &Stream,
        accesses: &[Access],
        label: (&'static str, Site),
        work: Work,
    ) {
        let new = self.dag.add_use(stream, label, work);
        let new = new.map_err(|error| self.spoiled_by.get_or_insert(error)).ok();
        for Access { data, mode } in accesses {
            match data {
                Data::Held(data) => self.items.add_use(data, *mode, new.as_ref()),
                Data::Temporary(number) => {
                    if let (Ok(history), Some(new)) = (self.temporaries.history(*number), &new) {
                        history.add(new, *mode);
                    }
                }
            }
        }
    }

    /// A whole use, whose work is the library's own.
    ///
    /// # Safety
    ///
    /// `work` touches only what `accesses` name, and only as they say.
    pub(crate) unsafe fn add_use(
        &mut self,
        stream: &Stream,
        accesses: &[Access],
        label: (&'static str, Site),
        work: &Work,
    ) -> Result<()> {
        self.begin_use(stream, accesses, label.1)?;
        if stream.device().has_native_graphs() {
            // SAFETY: the caller's promise, and the graph keeps the work and its data alive.
            unsafe { work.capture_natively(stream) }?;
        }
        self.end_use(stream, accesses, label, work.clone());
        Ok(())
    }

    /// Makes a buffer that has outlived the body an output of the graph.
    fn add_output(&mut self, Survivor { number, lease, moved_from }: Survivor) -> Result<()> {
        let (to, output) = (lease.block, lease as Arc<dyn Held>);
        let Some(from) = moved_from else {
            self.items.add_use(&output, Mode::Overwrite, None);
            return Ok(());
        };
        let source = self.temporaries.pool.source;
        let (bytes, from, to) = (from.size, source.address(from, 0), source.address(to, 0));
        let work = match source.is_host_memory() {
            // SAFETY: it runs as the use below.
            true => Work::Host(HostNode::new(unsafe { copy_on_host(from.get(), to.get(), bytes) })),
            false => Work::Command(Command::Copy { from, to, bytes }),
        };
        let accesses = [
            Access { data: Data::Temporary(number), mode: Mode::Read },
            Access { data: Data::Held(output), mode: Mode::Overwrite },
        ];
        // SAFETY: these are the two blocks, and the second is at least as large.
        unsafe { self.add_use(&self.origin.clone(), &accesses, ("copy", self.site), &work) }
    }

    pub(super) fn finish(mut self: Box<Self>, capture: Capture) -> Result<Recorded> {
        if let Err(error) = extension::check_backend(self.origin.device().device_type()) {
            self.abandon(capture);
            return Err(error);
        }
        // `capture` is dropped before `self` on every way out.
        let survivors = self.temporaries.settle()?;
        survivors.into_iter().try_for_each(|it| self.add_output(it))?;
        self.dag.catch_up();
        let native = capture.end()?;
        let Self { arena, dag, mut items, temporaries, pools, spoiled_by, .. } = *self;
        spoiled_by.map_or(Ok(()), Err)?;
        let Dag { nodes, streams, .. } = dag;
        let program = Program::new(native, &nodes, &streams)?;
        if !temporaries.is_empty() {
            temporaries.keep_in(&arena);
            items.add_use(&(arena as Arc<dyn Held>), Mode::Overwrite, None);
        }
        let reset = items.take_reset();
        let (items, retained) = items.into_parts();
        Ok(Recorded { program, reset, items, retained, pools, nodes, streams })
    }

    /// Ends a capture whose body has failed. Buffers that the body has left behind are ordinary ones.
    pub(super) fn abandon(mut self: Box<Self>, capture: Capture) {
        drop(capture);
        if extension::is_forked_or_exiting(self.origin.device().device_type()) {
            return mem::forget(self);
        }
        let _ = self.temporaries.settle();
    }
}
