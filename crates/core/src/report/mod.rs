//! What is stuck, and behind what.

mod trace;

use std::fmt;
use std::panic::Location;

pub(crate) use trace::explain;
pub use trace::pending;

use crate::{Device, StreamId};

/// Why some work has not ended: a chain of waits, and what holds the last stream of it.
///
/// It comes with [`Error::Timeout`](crate::Error::Timeout) and from [`pending`], and displays as
/// one line:
///
/// ```text
/// stream 2 "compute" of cuda:0 (version 1, recorded at src/main.rs:14:22) waits for
/// stream 1 "copy" of cuda:0 (version 3, recorded at src/main.rs:12:11), which is held by
/// the gate made at src/main.rs:11:21
/// ```
///
/// Gates and host work are known exactly. Native work is not, so a chain that ends in
/// [`Cause::NativeWork`] may include a wait that has ended unseen. A stream keeps its last 8 waits
/// as they were; of older ones it keeps the newest for each source, up to 256 sources.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingWork {
    /// Never empty. Each link waits for the next.
    pub chain: Vec<Link>,
    /// What the last link is behind.
    pub cause: Cause,
}

/// A stream in a chain of waits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// The stream.
    pub stream: StreamId,
    /// Its name, if it was given one.
    pub name: Option<String>,
    /// Its device.
    pub device: Device,
    /// The version that is awaited on it. A mark and a `wait_stream` each count as version 1 of an
    /// event of their own. `None` where nothing was recorded, as for a wait that the default stream
    /// implies.
    pub version: Option<u64>,
    /// The call that recorded that version.
    pub recorded_at: Option<&'static Location<'static>>,
    label: String,
}

/// What holds the last stream of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// A shut [`Gate`](crate::Gate), with the call to `hold` that made it.
    Gate(&'static Location<'static>),
    /// Host work that has not returned, or native work ahead of it.
    HostWork,
    /// Work that reached the stream without us, such as a kernel or a copy.
    NativeWork,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)?;
        match self.version.zip(self.recorded_at) {
            Some((version, site)) => write!(f, " (version {version}, recorded at {site})"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for PendingWork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, link) in self.chain.iter().enumerate() {
            let which = if index == 0 { "" } else { ", which" };
            let verb = if index + 1 < self.chain.len() { " waits for " } else { " " };
            write!(f, "{link}{which}{verb}")?;
        }
        match self.cause {
            Cause::Gate(site) => write!(f, "is held by the gate made at {site}"),
            Cause::HostWork => f.write_str("has host work that has not returned"),
            Cause::NativeWork => f.write_str("has native work that has not been seen to end"),
        }
    }
}
