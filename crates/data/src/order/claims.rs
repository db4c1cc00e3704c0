//! Who else has a piece of data at this moment.
//!
//! Borrows keep users' uses and guards from conflicting with each other. A graph has no borrow, so
//! between it and them the same rule is checked at run time: many readers, or one writer.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Mode, Replays};

/// How many new uses pause for a replay that has found the data taken. Otherwise readers that
/// overlap could keep it out for ever.
const TURNS_TO_GIVE: u8 = 16;

#[derive(Default)]
pub(super) struct Claims {
    /// The uses that are being queued.
    pub(super) uses: Count,
    /// The guards of a host buffer.
    pub(super) guards: Count,
    /// It is `None` until a graph has had a link or wanted one.
    graphs: Option<Box<Graphs>>,
}

#[derive(Default)]
pub(super) struct Count {
    readers: u64,
    writers: u64,
}

#[derive(Default)]
struct Graphs {
    /// One link that writes, or any number that read. The key is the address of its `Replays`.
    links: BTreeMap<usize, Link>,
    turns_to_give: u8,
}

/// Says that a graph's latest replay is a use of the data too, though its history does not show it.
pub(super) struct Link {
    pub(super) replays: Arc<Replays>,
    /// The data's place in the graph's list.
    pub(super) index: usize,
    pub(super) mode: Mode,
}

impl Count {
    #[inline]
    pub(super) fn of(&mut self, mode: Mode) -> &mut u64 {
        if mode == Mode::Read { &mut self.readers } else { &mut self.writers }
    }

    pub(super) fn conflicts_with(&self, mode: Mode) -> bool {
        self.writers > 0 || (self.readers > 0 && mode != Mode::Read)
    }
}

impl Claims {
    /// Whether a new use in `mode` has no replay to mind.
    #[inline]
    pub(super) fn lets_pass(&self, mode: Mode) -> bool {
        self.graphs.as_ref().is_none_or(|it| it.turns_to_give == 0 && self.rival(mode).is_none())
    }

    /// A graph whose link conflicts with an access in `mode`.
    #[inline]
    pub(super) fn rival(&self, mode: Mode) -> Option<&Arc<Replays>> {
        let (_, first) = self.graphs.as_ref()?.links.first_key_value()?;
        (mode != Mode::Read || first.mode != Mode::Read).then_some(&first.replays)
    }

    pub(super) fn link(&mut self, link: Link) {
        let graphs = self.graphs.get_or_insert_default();
        graphs.links.insert(Arc::as_ptr(&link.replays).addr(), link);
        graphs.turns_to_give = 0;
    }

    pub(super) fn unlink(&mut self, replays: &Replays) -> Option<Link> {
        self.graphs.as_mut()?.links.remove(&std::ptr::from_ref(replays).addr())
    }

    pub(super) fn ask_for_turn(&mut self) {
        self.graphs.get_or_insert_default().turns_to_give = TURNS_TO_GIVE;
    }

    /// Whether a new use should pause for a replay.
    pub(super) fn give_turn(&mut self) -> bool {
        let Some(graphs) = self.graphs.as_mut().filter(|it| it.turns_to_give > 0) else {
            return false;
        };
        graphs.turns_to_give -= 1;
        true
    }
}
