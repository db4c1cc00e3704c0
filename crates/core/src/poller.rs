//! Acts on versions once they end, without holding their streams.
//!
//! Each backend has one poller, which has a thread only while something is watched. It looks at a
//! stream's earliest watched version alone, since no later one can end first.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::backoff::Backoff;
use crate::sync::{Mutex, thread};
use crate::thread_pool::{Job, ThreadPool};
use crate::track::{Position, Track};
use crate::version::Version;
use crate::{Capabilities, Result, Status, host};

/// Runs on the poller's thread, so it must not block. It is given how the version ended, never
/// `Pending`, or why the driver could not be asked.
pub(crate) type Action = Box<dyn FnOnce(Result<Status>) + Send>;

/// A watch's place among those of its stream: by position, then first come.
type Key = (Position, u64);

/// What is being waited for on one stream.
#[derive(Default)]
pub(crate) struct Watches(Mutex<WatchList>);

#[derive(Default)]
struct WatchList {
    watches: BTreeMap<Key, Watch>,
    added: u64,
    /// The poller will look at this stream again without being told.
    listed: bool,
    /// The watch that the backend was last asked to announce.
    announced: Option<Key>,
}

struct Watch {
    version: Arc<Version>,
    action: Action,
}

/// Has `action` run once `version` has ended. Actions of one stream run in stream order.
pub(crate) fn watch(version: &Arc<Version>, action: Action) -> Result<()> {
    let Some(record) = version.record() else {
        action(Ok(Status::Finished));
        return Ok(());
    };
    let track = record.timeline.track();
    let mut list = track.watches().0.lock();
    let key = (record.position, list.added);
    if list.watches.first_key_value().is_none_or(|(first, _)| key < *first) {
        list.enlist(track)?;
    }
    list.added += 1;
    list.watches.insert(key, Watch { version: Arc::clone(version), action });
    Ok(())
}

impl WatchList {
    fn enlist(&mut self, track: &Arc<Track>) -> Result<()> {
        if !self.listed {
            track.device().device_type().poller().add(Arc::clone(track))?;
            self.listed = true;
        }
        Ok(())
    }
}

/// How a backend with `NOTIFY` brings a stream back to the poller.
impl Wake for Track {
    fn wake(self: Arc<Self>) {
        // With no thread to be had, the stream's next watch tries again.
        let _ = self.watches().0.lock().enlist(&self);
    }
}

pub(crate) struct Poller {
    /// Its own pool of one, so that blocked callbacks cannot starve it.
    pool: ThreadPool,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    tracks: Vec<Arc<Track>>,
    running: bool,
    /// The poller's thread, while it sleeps between two rounds.
    sleeper: Option<thread::Thread>,
}

impl Poller {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { pool: ThreadPool::new("dsync-poller", 1), inbox: Mutex::default() })
    }

    fn add(self: &Arc<Self>, track: Arc<Track>) -> Result<()> {
        let mut inbox = self.inbox.lock();
        if !inbox.running {
            self.pool.run(Arc::clone(self) as _)?;
            inbox.running = true;
        }
        inbox.tracks.push(track);
        if let Some(sleeper) = inbox.sleeper.take() {
            sleeper.unpark();
        }
        Ok(())
    }
}

impl Job for Poller {
    fn run(self: Arc<Self>) {
        let mut tracks = Vec::new();
        let mut backoff = Backoff::spinning();
        loop {
            let mut inbox = self.inbox.lock();
            inbox.sleeper = None;
            if tracks.is_empty() && inbox.tracks.is_empty() {
                inbox.running = false;
                return;
            }
            let mut progress = !inbox.tracks.is_empty();
            tracks.append(&mut inbox.tracks);
            drop(inbox);

            tracks.retain(|track| visit(track, &mut progress));

            if progress {
                backoff = Backoff::spinning();
            } else if let Some(sleep) = backoff.next_sleep() {
                let mut inbox = self.inbox.lock();
                if inbox.tracks.is_empty() && !tracks.is_empty() {
                    inbox.sleeper = Some(thread::current());
                    drop(inbox);
                    thread::park_timeout(sleep);
                }
            } else {
                thread::yield_now();
            }
        }
    }
}

/// How many actions of one stream run before the others get a turn.
const BATCH: usize = 256;

/// Runs the stream's actions that are due. Returns whether the poller must keep looking at it.
fn visit(track: &Arc<Track>, progress: &mut bool) -> bool {
    let watches = &track.watches().0;
    for turn in 0..BATCH {
        let mut list = watches.lock();
        let Some((&key, first)) = list.watches.first_key_value() else {
            list.listed = false;
            return false;
        };
        let first = Arc::clone(&first.version);
        // Once one has ended, a single question about the last may answer for all between.
        let last = list.watches.last_key_value().filter(|_| turn == 1);
        let last = last.map(|(_, watch)| Arc::clone(&watch.version));
        drop(list);

        if let Some(last) = last.filter(|last| !Arc::ptr_eq(last, &first)) {
            let _ = last.status();
        }
        let outcome = first.status();
        if matches!(outcome, Ok(Status::Pending)) {
            return keep_polling(track, key, &first);
        }
        // An earlier watch that came in meanwhile has ended too, and goes first.
        let due =
            watches.lock().watches.first_entry().filter(|e| *e.key() == key).map(|e| e.remove());
        if let Some(Watch { action, .. }) = due {
            *progress = true;
            let _ = host::contain(|| action(outcome));
        }
    }
    true
}

/// Asks the backend to announce the first watch's end, if it can. If not, polling goes on.
fn keep_polling(track: &Arc<Track>, key: Key, version: &Version) -> bool {
    let device = track.device();
    if !device.capabilities().contains(Capabilities::NOTIFY) {
        return true;
    }
    let watches = &track.watches().0;
    let mut list = watches.lock();
    if list.watches.first_key_value().is_none_or(|(first, _)| *first != key) {
        return true;
    }
    // Unlisted first, so that an announcement that comes at once lists the stream again.
    list.listed = false;
    let repeated = list.announced.replace(key) == Some(key);
    drop(list);
    let relist = if repeated {
        // The one announcement may have come while the stream was still listed.
        !matches!(version.status(), Ok(Status::Pending))
    } else {
        let waker = Waker::from(Arc::clone(track));
        let refused = device.call(|table| table.notify_event(version.native(), waker)).is_err();
        if refused {
            watches.lock().announced = None;
        }
        refused
    };
    relist && !mem::replace(&mut watches.lock().listed, true)
}
