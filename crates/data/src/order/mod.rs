//! Who must wait for whom.
//!
//! A *use* is a point on a stream, after work that named some data. Each piece of data has a
//! [`History`] of the uses that may still be pending, and a new use waits for those that it
//! conflicts with.
//!
//! # Why it is fast
//!
//! A use makes no record of its own. All uses on a stream since its last record share one
//! [`LazyRecord`], which gets an event only when another stream or the host needs one. So data that
//! stays on its stream costs no driver call. Such a record goes at the stream's end, and so may
//! cover later work. To keep a steady loop from paying for that, [`HotSites`] remembers the source
//! lines whose uses were needed elsewhere, and their later uses are recorded at once.
//!
//! A graph's replay is one use of all its data. `replays.rs` says how that takes no time for the
//! data that nothing else has touched.
//!
//! # Invariants
//!
//! - A use leaves a history only when it has ended, or when a later use on the same device comes
//!   after it. Pending host work stays even then, for other devices to wait for.
//! - No driver call is made under a lock. Dropping a use can make one, so displaced uses are
//!   collected and dropped afterwards.
//! - A graph's lock comes before a history's, and that before a stream's [`StreamOrder`]. A graph's
//!   is the exception to the rule above: it is held while a replay is queued.

mod claims;
mod clock;
mod history;
mod hot_sites;
mod lazy_record;
mod ready;
mod replays;
mod shared_history;
mod stream_order;
mod uses;

use claims::{Claims, Link};
pub(crate) use clock::Clock;
use history::Need;
pub(crate) use history::{History, Mode, Needs};
pub(crate) use hot_sites::HotSites;
pub(crate) use lazy_record::Use;
use lazy_record::{LazyRecord, Recorded};
pub use ready::Ready;
use replays::Replays;
pub(crate) use replays::{GraphData, GraphItem, Held};
pub(crate) use shared_history::{Loan, SharedHistory};
pub(crate) use stream_order::StreamOrder;
pub(crate) use uses::Uses;

/// A call in the user's source code.
pub(crate) type Site = &'static std::panic::Location<'static>;
