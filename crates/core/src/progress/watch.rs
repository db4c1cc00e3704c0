//! Actions that run when a version ends, without holding its stream. Futures and callbacks use
//! them.
//!
//! A stream's watches are sorted by position, and the poller queries only the first, because no
//! later one can be reached before it. The exception is a record that raced with the first one's
//! and got into the driver's queue ahead of it. See `Record::race_window_end`.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::{Poller, StreamState, Version};
use crate::device::{DynBackend, Error, Result, Status, lease_timer};
use crate::threading::sync::{Mutex, thread};
use crate::threading::{ForkEpoch, TimerLease, catch_panic};
use crate::values::{Capabilities, Position};

/// How many actions of one stream run before the other streams get a turn.
const BATCH: usize = 256;

/// It runs on the poller's thread, so it must not block.
pub(crate) enum WatchAction {
    Wake(Waker),
    /// It is given how the version ended, which is never `Pending`, or why the driver could not be
    /// asked.
    Call(Box<dyn FnOnce(Result<Status>) + Send>),
}

/// A watch's place among those of its stream: by position, and then by arrival.
pub(crate) type WatchKey = (Position, u64);

/// One stream's watches.
#[derive(Default)]
pub(crate) struct Watches(Mutex<WatchList>);

#[derive(Default)]
struct WatchList {
    watches: BTreeMap<WatchKey, Watch>,
    /// How many watches have ever been added.
    added: u64,
    /// The poller has this stream, and will poll it again without being told.
    scheduled: bool,
    /// The position at which the backend has been asked to wake this stream.
    notify_requested_at: Option<Position>,
    /// The poller is using a version of this stream outside the lock. Its watch may be gone.
    poller_holds_version: bool,
}

struct Watch {
    version: Arc<Version>,
    action: WatchAction,
    /// The poller's thread may exit before the version ends, and be refused when it is needed
    /// again.
    _lease: TimerLease,
}

impl Version {
    /// Has `action` run once this version has ended. One stream's actions run in stream order. On
    /// an error the action is dropped.
    pub(crate) fn watch(self: &Arc<Self>, action: WatchAction) -> Result<WatchKey> {
        let record = self.record().ok_or(Error::NotRecorded)?;
        if self.is_captured() {
            return Err(Error::Capturing);
        }
        let (stream, _lease) = (record.timeline.stream(), lease_timer()?);
        let mut list = stream.watches().0.lock();
        let key = (record.position(), list.added);
        if key.0 <= list.first_race_window_end() {
            list.schedule(stream);
        }
        list.added += 1;
        list.watches.insert(key, Watch { version: Arc::clone(self), action, _lease });
        drop(list);
        if let Some(simulator) = record.timeline.device_type().simulator() {
            simulator.catch_up();
        }
        Ok(key)
    }

    /// Gives a watch a new waker. Returns `false` if the watch has already run.
    pub(crate) fn set_waker(&self, key: WatchKey, waker: &Waker) -> bool {
        let Some(record) = self.record() else { return false };
        let mut action = WatchAction::Wake(waker.clone());
        let mut list = record.timeline.stream().watches().0.lock();
        list.watches.get_mut(&key).map(|watch| mem::swap(&mut watch.action, &mut action)).is_some()
    }

    /// Removes a watch, if it has not run.
    pub(crate) fn unwatch(&self, key: WatchKey) {
        if let Some(record) =
            self.record().filter(|it| !it.timeline.device_type().is_forked_or_exiting())
        {
            // A notification that was requested for this watch still comes, and the next is polled
            // then.
            let _dropped_unlocked =
                record.timeline.stream().watches().0.lock().watches.remove(&key);
        }
    }
}

impl Watches {
    /// Returns once the poller refers to this stream's versions only through their watches.
    pub(crate) fn wait_for_poller(&self) {
        while self.0.lock().poller_holds_version {
            thread::yield_now();
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        let list = self.0.lock();
        list.watches.is_empty() && !list.scheduled && !list.poller_holds_version
    }
}

impl WatchList {
    /// No version with a position past this can be reached before the first watch's version.
    fn first_race_window_end(&self) -> Position {
        let first = self.watches.first_key_value().and_then(|(_, watch)| watch.version.record());
        first.map_or(Position::MAX, |record| record.race_window_end)
    }

    /// One watch for each version whose record raced with the one at `first`. There is seldom any.
    fn racing_watches(&self, first: Position) -> Vec<(WatchKey, Arc<Version>)> {
        let (mut racing, mut after, end) = (Vec::new(), first, self.first_race_window_end());
        while let Some((&key, watch)) = self.watches.range((after + 1, 0)..).next()
            && key.0 <= end
        {
            racing.push((key, Arc::clone(&watch.version)));
            after = key.0;
        }
        racing
    }

    fn schedule(&mut self, stream: &Arc<StreamState>) {
        if !mem::replace(&mut self.scheduled, true) {
            Poller::schedule(Arc::clone(stream));
        }
    }
}

/// This is the waker that a backend with `NOTIFY` is given. It hands the stream back to the poller.
impl Wake for StreamState {
    fn wake(self: Arc<Self>) {
        if self.device.device_type().is_forked_or_exiting() {
            return;
        }
        let mut list = self.watches().0.lock();
        list.notify_requested_at = None;
        if !list.watches.is_empty() {
            list.schedule(&self);
        }
    }
}

impl StreamState {
    /// Runs the actions that are due, and sets `progress` if there was one. Returns whether the
    /// poller must poll this stream again.
    pub(super) fn poll_watches(self: &Arc<Self>, epoch: ForkEpoch, progress: &mut bool) -> bool {
        let (watches, ty) = (&self.watches().0, self.device.device_type());
        for _ in 0..BATCH {
            // Under the lock, pick the versions to query.
            let mut list = watches.lock();
            let Some((&key, first)) = list.watches.first_key_value() else {
                list.scheduled = false;
                return false;
            };
            let (first, racing, added) =
                (Arc::clone(&first.version), list.racing_watches(key.0), list.added);
            let already_requested = list.notify_requested_at.replace(key.0) == Some(key.0);
            list.poller_holds_version = true;
            drop(list);

            // Outside the lock, ask the driver.
            let (due, outcome, will_notify) = ty.background_call(move || {
                // Racing versions are asked first. If one has ended, that answers for the first
                // too.
                let mut answers = racing.iter().map(|(key, version)| (*key, version.status()));
                let racing_end = answers.find(|(_, outcome)| !is_pending(outcome));
                let outcome = first.status();
                if !is_pending(&outcome) {
                    return (key, outcome, false);
                }
                let (due, outcome) = racing_end.unwrap_or((key, outcome));
                // A notification covers one version, so a stream with racing versions is polled.
                (
                    due,
                    outcome,
                    racing.is_empty() && (already_requested || self.request_notify(&first)),
                )
            });

            // Under the lock again, act on the answer, unless the list has changed so that it is
            // stale.
            let mut list = watches.lock();
            list.poller_holds_version = false;
            let is_stale = list.watches.first_key_value().is_none_or(|(first, _)| *first != key)
                || (will_notify && list.added != added && !list.racing_watches(key.0).is_empty());
            if is_pending(&outcome) && !is_stale {
                // If the notification has already come, `wake` has cleared the request.
                list.notify_requested_at = list.notify_requested_at.filter(|_| will_notify);
                list.scheduled = list.notify_requested_at.is_none();
                return list.scheduled;
            }
            list.notify_requested_at = None;
            let watch = if is_stale { None } else { list.watches.remove(&due) };
            let Some(Watch { version, action, .. }) = watch else { continue };
            list.poller_holds_version = true;
            drop(list);

            // The version is dropped first, so that whoever is woken can reuse or export its event.
            ty.background_call(|| drop(version));
            watches.lock().poller_holds_version = false;
            *progress = true;
            let _ = catch_panic(|| match action {
                // A woken task runs at once, so a simulator wakes one at a time.
                WatchAction::Wake(waker) => match ty.simulator() {
                    Some(simulator) => simulator.submit(None, Box::new(|| waker.wake())),
                    None => waker.wake(),
                },
                WatchAction::Call(call) => call(outcome),
            });
            if !epoch.is_current() {
                break;
            }
        }
        true
    }

    /// Asks the backend to wake this stream when `version` ends, and says whether it will.
    fn request_notify(self: &Arc<Self>, version: &Version) -> bool {
        let notify =
            |table: &dyn DynBackend| table.notify_event(version.native(), Arc::clone(self).into());
        self.device.capabilities().contains(Capabilities::NOTIFY)
            && self.device.call(notify).is_ok()
    }
}

fn is_pending(outcome: &Result<Status>) -> bool {
    matches!(outcome, Ok(Status::Pending))
}
