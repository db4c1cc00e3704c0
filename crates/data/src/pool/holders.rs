//! Which source lines hold a pool's memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ptr;

use crate::order::Site;

/// How many source lines an out-of-memory error names.
const NAMED: usize = 5;

/// Bytes for each call that has allocated. The key is its address, which is quicker to compare.
#[derive(Default)]
pub(super) struct Holders(BTreeMap<usize, (Site, isize)>);

impl Holders {
    pub(super) fn add(&mut self, site: Site, bytes: isize) {
        self.0.entry(ptr::from_ref(site).addr()).or_insert((site, 0)).1 += bytes;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn absorb(&mut self, changes: Self) {
        changes.0.into_values().for_each(|(site, bytes)| self.add(site, bytes));
    }

    pub(super) fn largest(&self) -> Vec<(Site, usize)> {
        // One source line can have several addresses, such as one for each instance of a generic
        // function.
        let mut by_line = BTreeMap::new();
        for &(site, bytes) in self.0.values().filter(|(_, bytes)| *bytes > 0) {
            *by_line.entry(site).or_default() += bytes.unsigned_abs();
        }
        let mut holders: Vec<_> = by_line.into_iter().collect();
        holders.sort_by_key(|&(_, bytes)| Reverse(bytes));
        holders.truncate(NAMED);
        holders
    }
}
