//! A list that does not keep its members alive.

use std::sync::{Arc, Weak};

/// Weak references to values that may be dropped at any time. Adding one takes constant time on
/// average, and the list stays within a constant factor of its live members.
#[derive(Debug)]
pub struct WeakList<T>(Vec<Weak<T>>);

impl<T> WeakList<T> {
    /// Adds `member`, until it is dropped.
    pub fn add(&mut self, member: &Arc<T>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|member| member.strong_count() > 0);
            // Leaving room for as many again spreads the cost of that scan over as many additions.
            self.0.reserve_exact(self.0.len());
            self.0.shrink_to(2 * self.0.len());
        }
        self.0.push(Arc::downgrade(member));
    }

    /// Takes out the newest member that is still alive.
    pub fn pop(&mut self) -> Option<Arc<T>> {
        std::iter::from_fn(|| self.0.pop()).find_map(|member| member.upgrade())
    }

    /// The members that are still alive.
    pub fn live(&mut self) -> Vec<Arc<T>> {
        self.0.retain(|member| member.strong_count() > 0);
        self.0.iter().filter_map(Weak::upgrade).collect()
    }
}

impl<T> Default for WeakList<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_live_members_in_order_and_no_room_for_the_dead() {
        let (mut list, kept) = (WeakList::default(), [Arc::new(1), Arc::new(2)]);
        for member in &kept {
            list.add(member);
            (0..10_000).for_each(|_| list.add(&Arc::new(0)));
        }
        assert!(list.0.capacity() <= 8);
        assert_eq!(list.live(), kept);
    }
}
