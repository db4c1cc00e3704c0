//! The part of a `Tracked` that does not depend on its value's type.

use std::mem;
use std::panic::Location;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use device_sync_core::extension::{self, TimerLease, graph};
use device_sync_core::sync::{Mutex, PerProcess};
use device_sync_core::{Device, Result};

use super::release::release_after;
use crate::capture;
use crate::order::{Held, History, Mode, SharedHistory, Site};

pub(crate) struct Tracking {
    /// A forked child starts with an empty one, since its parent's may be locked for good.
    history: PerProcess<Arc<OwnHistory>>,
    kind: &'static str,
    pub(super) made_at: Site,
    /// The device of the first stream that used it.
    device: OnceLock<Device>,
    /// It is there if the value has a drop. The lease is taken at the first use, so that the drop
    /// gets a worker even if the system refuses one at first.
    timer: Option<OnceLock<TimerLease>>,
    /// What graphs hold for the present value.
    keeper: Mutex<Weak<Keeper>>,
}

/// Tells observers when neither the `Tracked` nor a graph has it any more.
struct OwnHistory(SharedHistory);

impl Drop for OwnHistory {
    fn drop(&mut self) {
        self.0.report_drop();
    }
}

/// Takes over a value that graphs use, when its `Tracked` lets go of it.
struct Keeper {
    history: Arc<OwnHistory>,
    device: Device,
    value: Mutex<Option<Box<dyn Send>>>,
    _timer: Option<TimerLease>,
}

impl Held for Keeper {
    fn history(&self) -> &SharedHistory {
        &self.history.0
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some(value) = self.value.get_mut().take() {
            release_after(self.history(), self.device, value);
        }
    }
}

impl Tracking {
    /// `kind` names it to observers.
    pub(crate) fn new(kind: &'static str, made_at: Site, has_drop: bool) -> Self {
        let (history, device, keeper) = Default::default();
        Self { history, kind, made_at, device, timer: has_drop.then(OnceLock::new), keeper }
    }

    #[inline]
    fn own_history(&self) -> &Arc<OwnHistory> {
        let new = || SharedHistory::new(History::default(), self.kind, self.made_at);
        self.history.get_or_init(|| Arc::new(OwnHistory(new())))
    }

    #[inline]
    pub(crate) fn history(&self) -> &SharedHistory {
        &self.own_history().0
    }

    /// Call it before work on one of `device`'s streams is given the value.
    #[inline]
    pub(crate) fn prepare_use_on(&self, device: Device) -> Result<()> {
        if let Some(timer) = self.timer.as_ref().filter(|it| it.get().is_none()) {
            let _ = timer.set(extension::lease_timer()?);
        }
        self.device.get_or_init(|| device);
        Ok(())
    }

    /// What a graph on `device` holds in order to keep the present value alive.
    pub(crate) fn hold(&self, device: Device) -> Arc<dyn Held> {
        let mut keeper = self.keeper.lock();
        keeper.upgrade().unwrap_or_else(|| {
            let new = Arc::new(Keeper {
                history: Arc::clone(self.own_history()),
                device,
                value: Mutex::default(),
                _timer: self.timer.as_ref().and_then(|_| extension::lease_timer().ok()),
            });
            *keeper = Arc::downgrade(&new);
            new
        })
    }

    pub(super) fn is_held(&mut self) -> bool {
        self.keeper.get_mut().strong_count() > 0
    }

    /// In a forked child this refuses a value that the parent used, since that work may be pending.
    pub(super) fn check_host_access(&self, mode: Mode) -> Result<()> {
        let check_backend = |it: &Device| extension::check_backend(it.device_type());
        self.device.get().map_or_else(extension::check_thread, check_backend)?;
        capture::check_host_access(self.history(), mode)
    }

    /// Blocks until the host may access the value in `mode`.
    #[track_caller]
    pub(crate) fn wait(&self, mode: Mode) -> Result<()> {
        self.check_host_access(mode)?;
        let (history, site) = (self.history(), Location::caller());
        match mode {
            Mode::Read => history.wait_for_write(site),
            _ => history.lend(None, mode, Duration::MAX, 0..usize::MAX, site).map(drop),
        }
    }

    /// Has `value` dropped once all uses so far have ended, and no graph holds it.
    pub(crate) fn release(&mut self, value: impl Send + 'static) {
        let keeper = mem::take(self.keeper.get_mut()).upgrade();
        match (keeper, self.device.get(), capture::device()) {
            (Some(keeper), ..) => *keeper.value.lock() = Some(Box::new(value)),
            (_, Some(&device), _) => release_after(self.history(), device, value),
            // Its drop may call a driver, which neither host work nor a capture could bear.
            _ if extension::check_thread().is_err() => device_sync_core::defer(move || drop(value)),
            (.., Some(device)) => graph::between_captures(device, move || drop(value)),
            _ => drop(value),
        }
    }
}
