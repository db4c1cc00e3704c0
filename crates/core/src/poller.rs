//! Acts on versions once they end, without holding their streams.
//!
//! Each backend has one poller, which has a thread only while something is watched. It looks at a
//! stream's earliest watched version alone, and at any whose record raced with that one's, since no
//! other can be reached first. Users' wakers and closures are never cloned, run or dropped under a
//! lock.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use crate::backoff::{Backoff, linger};
use crate::process::ForkEpoch;
use crate::sync::{HAS_CLOCK, Mutex, thread, thread_local};
use crate::thread_pool::{Job, ThreadPool};
use crate::timer::Standby;
use crate::track::{Position, Track};
use crate::version::Version;
use crate::{Capabilities, Error, Result, Status, host, process};

/// How many actions of one stream run before the others get a turn.
const BATCH: usize = 256;

/// About how many of a busy stream's newest versions have not yet got through the device.
const IN_FLIGHT: usize = 3;

/// While a thread keeps adding watches to a busy stream it is launching work, and each of the
/// poller's questions holds it up in the driver. So the poller then asks only this often.
const BESIDE_LAUNCHES: Duration = Duration::from_micros(60);

thread_local! {
    static IS_POLLER: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is a poller, where nothing may run that could wait for a callback or a future.
pub(crate) fn is_this_thread() -> bool {
    IS_POLLER.with(Cell::get)
}

/// Runs on the poller's thread, so it must not block.
pub(crate) enum Action {
    Wake(Waker),
    /// Is given how the version ended, never `Pending`, or why the driver could not be asked.
    Call(Box<dyn FnOnce(Result<Status>) + Send>),
}

/// A watch's place among those of its stream: by position, then first come.
pub(crate) type Key = (Position, u64);

/// What is being waited for on one stream.
#[derive(Default)]
pub(crate) struct Watches(Mutex<WatchList>);

#[derive(Default)]
struct WatchList {
    watches: BTreeMap<Key, Watch>,
    added: u64,
    /// The last await was over so soon that the next should spin.
    brief: bool,
    /// A watch has joined others since the poller last looked.
    growing: bool,
    /// The poller will look at this stream again without being told.
    listed: bool,
    /// The position that the backend is to announce.
    announced: Option<Position>,
    /// The poller holds a version of this stream, whose watch may be gone, while it asks about it.
    asking: bool,
}

struct Watch {
    version: Arc<Version>,
    action: Action,
    /// The poller's thread may exit before the version ends, and be refused when it is needed again.
    _standby: Standby,
}

/// Has `action` run once `version` has ended. Actions of one stream run in stream order. On an
/// error it is dropped.
pub(crate) fn watch(version: &Arc<Version>, action: Action) -> Result<Key> {
    let record = version.record().ok_or(Error::NotRecorded)?;
    if version.is_captured() {
        return Err(Error::Capturing);
    }
    let (track, _standby) = (record.timeline.track(), Standby::new().map_err(Error::no_thread)?);
    let mut list = track.watches().0.lock();
    let key = (record.position(), list.added);
    if key.0 <= list.horizon() {
        list.enlist(track);
    }
    list.added += 1;
    list.growing = !list.watches.is_empty();
    list.watches.insert(key, Watch { version: Arc::clone(version), action, _standby });
    Ok(key)
}

/// Gives a watch a new waker. Returns `false` if the watch has already run.
pub(crate) fn set_waker(version: &Version, key: Key, waker: &Waker) -> bool {
    let Some(record) = version.record() else { return false };
    let mut action = Action::Wake(waker.clone());
    let mut list = record.timeline.track().watches().0.lock();
    list.watches.get_mut(&key).map(|watch| mem::swap(&mut watch.action, &mut action)).is_some()
}

/// Withdraws a watch, if it has not run.
pub(crate) fn unwatch(version: &Version, key: Key) {
    if let Some(record) = version.record().filter(|_| !version.device().device_type().is_gone()) {
        // If the backend was to announce this one, it still will, and the next is looked at then.
        let _dropped_unlocked = record.timeline.track().watches().0.lock().watches.remove(&key);
    }
}

impl Watches {
    /// Returns once the poller holds no version of this stream but through a watch.
    pub(crate) fn let_go(&self) {
        while self.0.lock().asking {
            thread::yield_now();
        }
    }

    /// Returns what it was.
    pub(crate) fn set_brief(&self, brief: bool) -> bool {
        mem::replace(&mut self.0.lock().brief, brief)
    }

    pub(crate) fn is_idle(&self) -> bool {
        let list = self.0.lock();
        list.watches.is_empty() && !list.listed && !list.asking
    }
}

impl WatchList {
    /// No version with a position past this can be reached before the first watch's.
    fn horizon(&self) -> Position {
        let first = self.watches.first_key_value().and_then(|(_, watch)| watch.version.record());
        first.map_or(Position::MAX, |record| record.landed_by)
    }

    /// The watched versions whose records raced with the one at `first`. Nearly always none.
    fn rivals(&self, first: Position) -> Vec<(Key, Arc<Version>)> {
        let (mut rivals, horizon) = (Vec::new(), self.horizon());
        let mut after = first;
        while let Some((&key, watch)) =
            self.watches.range((after + 1, 0)..).next().filter(|(key, _)| key.0 <= horizon)
        {
            rivals.push((key, Arc::clone(&watch.version)));
            after = key.0;
        }
        rivals
    }

    fn enlist(&mut self, track: &Arc<Track>) {
        if !mem::replace(&mut self.listed, true) {
            track.device().device_type().helpers().poller.add(Arc::clone(track));
        }
    }
}

/// How a backend with `NOTIFY` brings a stream back to the poller.
impl Wake for Track {
    fn wake(self: Arc<Self>) {
        if self.device().device_type().is_gone() {
            return;
        }
        let mut list = self.watches().0.lock();
        list.announced = None;
        if !list.watches.is_empty() {
            list.enlist(&self);
        }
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
    pub(crate) fn new(tidy: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        let pool = ThreadPool::new("dsync-poller", 1).with_farewell(tidy);
        Arc::new(Self { pool, inbox: Mutex::default() })
    }

    pub(crate) fn is_idle(&self) -> bool {
        !self.inbox.lock().running
    }

    fn add(self: &Arc<Self>, track: Arc<Track>) {
        let mut inbox = self.inbox.lock();
        if !mem::replace(&mut inbox.running, true) {
            self.pool.keep(Arc::clone(self) as _);
        }
        inbox.tracks.push(track);
        if let Some(sleeper) = inbox.sleeper.take() {
            sleeper.unpark();
        }
    }
}

impl Job for Poller {
    fn run(self: Arc<Self>) {
        IS_POLLER.with(|is_poller| is_poller.set(true));
        let (mut tracks, epoch) = (Vec::new(), ForkEpoch::current());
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

            tracks.retain(|track| !epoch.is_current() || visit(track, epoch, &mut progress));
            if !epoch.is_current() {
                // A waker has forked, and this is the child. The watches are the parent's.
                return mem::forget(tracks);
            }

            // Every stream is cleared, so no short cut.
            let growing =
                tracks.iter().filter(|track| mem::take(&mut track.watches().0.lock().growing));
            if HAS_CLOCK && growing.count() > 0 {
                linger(BESIDE_LAUNCHES, || false);
                backoff = Backoff::spinning();
            } else if progress {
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

/// Runs the stream's actions that are due. Returns whether the poller must keep looking at it.
fn visit(track: &Arc<Track>, epoch: ForkEpoch, progress: &mut bool) -> bool {
    let (watches, ty) = (&track.watches().0, track.device().device_type());
    for turn in 0..BATCH {
        let mut list = watches.lock();
        let Some((&key, first)) = list.watches.first_key_value() else {
            list.listed = false;
            return false;
        };
        let first = Arc::clone(&first.version);
        // Once one has ended, a single question about a late one may answer for all between.
        let last = (turn == 1).then(|| list.watches.values().skip(1).nth_back(IN_FLIGHT)).flatten();
        let last = last.map(|watch| Arc::clone(&watch.version));
        let (rivals, added) = (list.rivals(key.0), list.added);
        let unannounced = list.announced.replace(key.0) != Some(key.0);
        list.asking = true;
        drop(list);

        let (due, outcome, announcing) = process::helper_call(ty, move || {
            drop(last.map(|last| last.status()));
            // Asked before the first, so that their end answers for it too.
            let mut answers = rivals.iter().map(|(key, rival)| (*key, rival.status()));
            let ended = answers.find(|(_, outcome)| !is_pending(outcome));
            let outcome = first.status();
            let waiting = is_pending(&outcome);
            let (due, outcome) = ended.filter(|_| waiting).unwrap_or((key, outcome));
            let alone = waiting && rivals.is_empty();
            (due, outcome, alone && (!unannounced || request_announcement(track, &first)))
        });

        let mut list = watches.lock();
        list.asking = false;
        // If the first watch has changed meanwhile, or a rival has come in, start again.
        let changed = list.watches.first_key_value().is_none_or(|(first, _)| *first != key)
            || (announcing && list.added != added && !list.rivals(key.0).is_empty());
        if is_pending(&outcome) && !changed {
            // An announcement that has already come has cleared `announced`.
            list.announced = list.announced.filter(|_| announcing);
            list.listed = list.announced.is_none();
            return list.listed;
        }
        let Some(Watch { version, action, .. }) =
            (!changed).then(|| list.watches.remove(&due)).flatten()
        else {
            list.announced = None;
            continue;
        };
        (list.asking, list.announced) = (true, None);
        drop(list);
        process::helper_call(ty, || drop(version));
        watches.lock().asking = false;
        *progress = true;
        let _ = host::contain(|| match action {
            Action::Wake(waker) => waker.wake(),
            Action::Call(call) => call(outcome),
        });
        if !epoch.is_current() {
            break;
        }
    }
    true
}

fn is_pending(outcome: &Result<Status>) -> bool {
    matches!(outcome, Ok(Status::Pending))
}

/// Asks the backend to wake the stream when `version` ends, and says whether it will.
fn request_announcement(track: &Arc<Track>, version: &Version) -> bool {
    let device = track.device();
    let request =
        || device.call(|table| table.notify_event(version.native(), Arc::clone(track).into()));
    device.capabilities().contains(Capabilities::NOTIFY) && request().is_ok()
}
