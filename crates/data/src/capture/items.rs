//! The data from outside the arena that a capture has named.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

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
}

struct Item {
    data: Arc<dyn Held>,
    /// What a replay does to it as a whole. It is `None` until a use has named it.
    mode: Option<Mode>,
    history: CapturedHistory,
    /// It is there if the body has made the buffer.
    made: Option<Made>,
}

/// A buffer that is new in every replay. So it carries no failure from the last one, and starts from
/// the contents that the body gave it.
struct Made {
    address: usize,
    bytes: usize,
    /// Those contents, if captured work changes them and they can matter.
    contents: Option<Box<[u8]>>,
}

fn key(history: &SharedHistory) -> usize {
    ptr::from_ref(history).addr()
}

impl Items {
    fn entry(&mut self, data: &Arc<dyn Held>) -> &mut Item {
        let index = *self.indices.entry(key(data.history())).or_insert_with(|| {
            let (data, history) = (Arc::clone(data), CapturedHistory::default());
            self.list.push(Item { data, mode: None, history, made: None });
            self.list.len() - 1
        });
        &mut self.list[index]
    }

    fn get(&self, history: &SharedHistory) -> Option<&Item> {
        self.indices.get(&key(history)).map(|&index| &self.list[index])
    }

    /// Notes a buffer that the body has made, with `bytes` of host memory.
    pub(super) fn add_new(&mut self, lease: Arc<SharedLease>, bytes: usize) {
        let address = lease.block.allocation.wrapping_add(lease.block.offset);
        self.entry(&(lease as Arc<dyn Held>)).made = Some(Made { address, bytes, contents: None });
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

    /// Call it before a use. If that would be the first to change a buffer which the body has made,
    /// this saves the contents.
    pub(super) fn save_contents(&mut self, data: &dyn Held, mode: Mode, site: Site) -> Result<()> {
        let Some(&index) = self.indices.get(&key(data.history())) else { return Ok(()) };
        let Item { mode: so_far, made: Some(made), .. } = &mut self.list[index] else {
            return Ok(());
        };
        match (*so_far, mode) {
            (None, Mode::Overwrite) => made.contents = None,
            (None | Some(Mode::Read), Mode::Write | Mode::Overwrite) if made.bytes > 0 => {
                let _loan =
                    data.history().lend(None, Mode::Read, Duration::MAX, 0..made.bytes, site)?;
                let start = ptr::with_exposed_provenance(made.address);
                // SAFETY: no write is pending. The use has the buffer by `&mut`, and the loan keeps
                // replays out.
                made.contents = Some(unsafe { slice::from_raw_parts(start, made.bytes) }.into());
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn add_use(&mut self, data: &Arc<dyn Held>, mode: Mode, new: Option<&CapturedUse>) {
        let item = self.entry(data);
        item.mode = Some(match (item.mode, mode) {
            (_, Mode::Write | Mode::Overwrite) if item.made.is_some() => Mode::Overwrite,
            (Some(Mode::Read), Mode::Write | Mode::Overwrite) => Mode::Write,
            (so_far, _) => so_far.unwrap_or(mode),
        });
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
        // A buffer whose only write was refused is not the graph's to change.
        let written = self.list.iter_mut().filter(|it| it.mode == Some(Mode::Overwrite));
        let saved = |made: Made| Some((made.address, made.contents?));
        let contents: Vec<_> = written.filter_map(|it| saved(it.made.take()?)).collect();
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
