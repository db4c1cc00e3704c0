//! The data from outside the arena that a capture has named.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use device_sync_core::Result;

use super::CapturedHistory;
use super::dag::CapturedUse;
use crate::order::{GraphItem, Held, Mode, SharedHistory, Site};
use crate::pool::SharedLease;
use crate::program::HostNode;

/// One piece of data in a captured use.
pub(crate) struct Access {
    pub(crate) data: Data,
    pub(crate) mode: Mode,
}

pub(crate) enum Data {
    Held(Arc<dyn Held>),
    /// The number of a temporary of this capture.
    Temporary(usize),
}

#[derive(Default)]
pub(super) struct Items {
    list: Vec<Item>,
    /// Indices into `list`, by the address of the data's history.
    indices: HashMap<usize, usize>,
    /// The values that a `Tracked` has had since its first use here, by their addresses.
    later_values: HashMap<usize, Arc<dyn Held>>,
    /// What the body had put into its own host buffers, by address, before captured work changed it.
    contents: Vec<(usize, Box<[u8]>)>,
}

struct Item {
    data: Arc<dyn Held>,
    /// What a replay does to it as a whole. It is `None` until a use has named it.
    mode: Option<Mode>,
    history: CapturedHistory,
    /// For a host buffer that the body has made: its address and size, until they are saved.
    unsaved: Option<(usize, usize)>,
    is_new: bool,
}

fn key(history: &SharedHistory) -> usize {
    ptr::from_ref(history).addr()
}

impl Items {
    fn entry(&mut self, data: &Arc<dyn Held>) -> &mut Item {
        let index = *self.indices.entry(key(data.history())).or_insert_with(|| {
            let (data, history) = (Arc::clone(data), CapturedHistory::default());
            self.list.push(Item { data, mode: None, history, unsaved: None, is_new: false });
            self.list.len() - 1
        });
        &mut self.list[index]
    }

    fn get(&self, history: &SharedHistory) -> Option<&Item> {
        self.indices.get(&key(history)).map(|&index| &self.list[index])
    }

    /// Notes a buffer that the body has made. It is new in every replay, so it carries no failure.
    pub(super) fn add_new(&mut self, lease: Arc<SharedLease>, host_bytes: usize) {
        let address = lease.block.allocation.wrapping_add(lease.block.offset);
        let item = self.entry(&(lease as Arc<dyn Held>));
        (item.is_new, item.unsaved) = (true, (host_bytes > 0).then_some((address, host_bytes)));
    }

    pub(super) fn history(&self, data: &dyn Held) -> Option<&CapturedHistory> {
        self.get(data.history()).map(|it| &it.history)
    }

    /// Whether an access in `mode` would have to wait for captured work.
    pub(super) fn conflicts(&self, history: &SharedHistory, mode: Mode) -> bool {
        self.get(history)
            .and_then(|it| it.mode)
            .is_some_and(|it| it != Mode::Read || mode != Mode::Read)
    }

    /// Call it before a use. If that is the first to change a host buffer which the body has made,
    /// this saves the contents, so that each replay can start from them.
    pub(super) fn save_contents(&mut self, data: &dyn Held, mode: Mode, site: Site) -> Result<()> {
        let Some(&index) = self.indices.get(&key(data.history())) else { return Ok(()) };
        let item = &mut self.list[index];
        let is_needed = mode == Mode::Write || item.mode == Some(Mode::Read);
        if let Some((address, bytes)) = item.unsaved.filter(|_| mode != Mode::Read && is_needed) {
            data.history().wait_on_host(Mode::Read, Duration::MAX, 0..bytes, site)?;
            // SAFETY: the use has the buffer by `&mut`, no write is pending, and no graph has it yet
            // that could be replayed.
            let contents =
                unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(address), bytes) };
            self.contents.push((address, contents.into()));
            item.unsaved = None;
        }
        Ok(())
    }

    pub(super) fn add_use(&mut self, data: &Arc<dyn Held>, mode: Mode, new: Option<&CapturedUse>) {
        let item = self.entry(data);
        item.mode = Some(match (item.mode, mode) {
            (_, Mode::Write | Mode::Overwrite) if item.is_new => Mode::Overwrite,
            (Some(Mode::Read), Mode::Write | Mode::Overwrite) => Mode::Write,
            (so_far, _) => so_far.unwrap_or(mode),
        });
        item.unsaved = item.unsaved.filter(|_| mode == Mode::Read);
        if let Some(new) = new {
            item.history.add(new, mode);
        }
        if !Arc::ptr_eq(&item.data, data) {
            self.keep(data);
        }
    }

    /// Keeps `data` alive, with no further use.
    pub(super) fn keep(&mut self, data: &Arc<dyn Held>) {
        self.later_values.insert(Arc::as_ptr(data).addr(), Arc::clone(data));
    }

    /// Host work that gives the body's host buffers their first contents, if any needs that.
    pub(super) fn take_reset(&mut self) -> Option<Arc<HostNode>> {
        let contents = std::mem::take(&mut self.contents);
        (!contents.is_empty()).then(|| {
            HostNode::new(move || {
                for (address, bytes) in &contents {
                    let to = ptr::with_exposed_provenance_mut(*address);
                    // SAFETY: this is part of a replay, which writes the buffer and keeps it alive.
                    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
                }
            })
        })
    }

    /// What a replay uses, and what else the graph must keep alive.
    pub(super) fn into_parts(self) -> (Vec<GraphItem>, Vec<Arc<dyn Held>>) {
        let named = self.list.into_iter().filter_map(|it| Some((it.data, it.mode?)));
        (named.collect(), self.later_values.into_values().collect())
    }
}
