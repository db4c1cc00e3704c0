//! The report that says what some work is stuck behind. `diagnostics` fills it in.

use std::fmt;
use std::panic::Location;

use super::Device;
use crate::values::StreamId;

/// Why some work has not ended: a chain of waits, and what holds the last stream of it.
///
/// It comes with [`Error::Timeout`](crate::Error::Timeout) and from [`pending`](crate::pending),
/// and displays as one line:
///
/// ```text
/// stream 2 "compute" of cuda:0 (version 1, recorded at src/main.rs:14:22) waits for
/// stream 1 "copy" of cuda:0 (version 3, recorded at src/main.rs:12:11), which is held by
/// the gate made at src/main.rs:11:21
/// ```
///
/// A gate or host work that it names is certain to come before the work. Native work cannot be
/// seen, so a chain that ends in [`Cause::NativeWork`] may include a wait that has ended unseen.
/// Where the library cannot tell at all, the cause is [`Cause::Unknown`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingWork {
    /// Never empty. Each link waits for the next.
    pub chain: Vec<Link>,
    /// What the last link is behind.
    pub cause: Cause,
    /// How many links are left out before the last one. See [`MAX_LINKS`](Self::MAX_LINKS).
    pub omitted: usize,
    /// With [`Cause::Unknown`], a stream that the work waits for and that is still busy, though
    /// perhaps only with later work.
    pub suspect: Option<Link>,
}

impl PendingWork {
    /// The most links that a chain has in a report on several streams or markers. A report on one
    /// has them all.
    pub const MAX_LINKS: usize = 16;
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
    pub(crate) label: String,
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
    /// Native work, or a wait that cannot be followed: it was for a shared event, the stream no
    /// longer remembers it, or later work on its source hides whether it is over.
    Unknown,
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
            if self.omitted > 0 && index + 2 == self.chain.len() {
                write!(f, "a chain of {} more that waits for ", self.omitted)?;
            }
        }
        match self.cause {
            Cause::Gate(site) => write!(f, "is held by the gate made at {site}"),
            Cause::HostWork => f.write_str("has host work that has not returned"),
            Cause::NativeWork => f.write_str("has native work that has not been seen to end"),
            Cause::Unknown => {
                f.write_str("is behind native work or an earlier wait, and it is not known which")?;
                self.suspect.iter().try_for_each(|link| write!(f, "; it may still wait for {link}"))
            }
        }
    }
}
