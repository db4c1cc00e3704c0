//! The source lines whose uses are usually needed by another stream or by the host.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Site;

const SLOTS: usize = 1024;

/// How many records in a row a site may make in vain before it stops. It fits in the bits that a
/// site's alignment leaves free.
const CREDITS: usize = 3;

/// One device's guesses. A wrong one costs a record or some overlap and never correctness, so all
/// accesses are relaxed, and two sites that share a slot simply displace each other.
pub(crate) struct HotSites(Box<[AtomicUsize]>);

fn address(site: Site) -> usize {
    ptr::from_ref(site).addr()
}

impl HotSites {
    pub(crate) fn new() -> Self {
        Self((0..SLOTS).map(|_| AtomicUsize::new(0)).collect())
    }

    /// The slot holds the site's address and its credits. It is chosen by line and column and not
    /// by address, so that a program behaves the same in every run.
    #[inline]
    fn slot(&self, site: Site) -> &AtomicUsize {
        &self.0[(site.line() as usize * 7 + site.column() as usize * 131) % SLOTS]
    }

    #[inline]
    pub(super) fn is_hot(&self, site: Site) -> bool {
        let word = self.slot(site).load(Ordering::Relaxed);
        word & !CREDITS == address(site) && word & CREDITS > 0
    }

    /// Notes that a use from `site` was needed elsewhere.
    #[inline]
    pub(super) fn heat(&self, site: Site) {
        let (slot, hot) = (self.slot(site), address(site) | CREDITS);
        if slot.load(Ordering::Relaxed) != hot {
            slot.store(hot, Ordering::Relaxed);
        }
    }

    /// Notes that a record for `site` was never needed.
    pub(super) fn cool(&self, site: Site) {
        let cooler =
            |word| (word & !CREDITS == address(site) && word & CREDITS > 0).then(|| word - 1);
        let _ = self.slot(site).fetch_update(Ordering::Relaxed, Ordering::Relaxed, cooler);
    }

    pub(crate) fn clear(&self) {
        for slot in &self.0 {
            slot.store(0, Ordering::Relaxed);
        }
    }
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use std::panic::Location;

    use super::*;

    #[test]
    fn a_site_stays_hot_until_its_credits_are_spent() {
        let (sites, site) = (HotSites::new(), Location::caller());
        sites.cool(site);
        assert!(!sites.is_hot(site));
        sites.heat(site);
        assert!(!sites.is_hot(Location::caller()));
        for _ in 0..CREDITS {
            assert!(sites.is_hot(site));
            sites.cool(site);
        }
        assert!(!sites.is_hot(site));
    }
}
