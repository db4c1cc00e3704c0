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
//! # Invariants
//!
//! - A use leaves a history only when it has ended, or when a later use on the same device comes
//!   after it. Pending host work stays even then, for other devices to wait for.
//! - No driver call is made under a lock. Dropping a use can make one, so displaced uses are
//!   collected and dropped afterwards.
//! - A history's lock comes before that of a stream's [`StreamOrder`].

mod history;
mod hot_sites;
mod lazy_record;
mod ready;
mod stream_order;
mod uses;

pub(crate) use history::{History, Mode, Need, SharedHistory};
pub(crate) use hot_sites::HotSites;
pub(crate) use lazy_record::Use;
use lazy_record::{LazyRecord, Recorded};
pub use ready::Ready;
use stream_order::Clock;
pub(crate) use stream_order::StreamOrder;
pub(crate) use uses::Uses;

/// A call in the user's source code.
pub(crate) type Site = &'static std::panic::Location<'static>;
