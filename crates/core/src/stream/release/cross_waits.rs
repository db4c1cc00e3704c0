//! Waits between devices and between backends, and whether any that was dropped still matters.
//!
//! Each stream keeps the set of devices at which such a wait lies *upstream* of it, and passes that
//! on to every stream that waits for it. The set only grows, and outlasts `clear_error`. It is
//! empty for a stream that has only ever waited within its device, and then nothing here costs
//! anything. Each device keeps what its own streams have waited for elsewhere.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};

use super::WorkEnd;
use crate::device::{Device, DeviceType, Error, HandleEpoch, Result, Status};
use crate::observe;
use crate::progress::{StreamProbe, StreamState, Version};
use crate::threading::sync::Mutex;
use crate::values::{Capabilities, EventFlags, Position, StreamId, StreamKind};

/// A set of one backend's devices. Indices that differ by 64 share a bit, which errs on the safe
/// side.
type DeviceBits = u64;

/// What one device's streams have waited for elsewhere.
#[derive(Default)]
pub(crate) struct CrossWaits {
    /// The union of its streams' sets. It is used in place of a stream's own set where core cannot
    /// follow the waits: for streams that order against the default stream, and for shared events.
    union: AtomicU64,
    /// The device is in some stream's set, so it has been initialised and may be probed.
    is_upstream: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The furthest position awaited on each stream of the backend's other devices.
    awaited: BTreeMap<StreamId, Position>,
    /// `awaited` is pruned when it has grown to this.
    prune_at: usize,
    /// A stream has waited for another device's work whose end core may never see.
    untracked: bool,
    /// How many gates of `wait_gated` are shut.
    gated: usize,
    /// The versions whose gates were opened with no answer from their backend.
    skipped: VecDeque<Arc<Version>>,
    /// How many versions have ever been in `skipped`.
    skips: u64,
    /// What was upstream of the other backends' versions that this device's streams have waited
    /// for.
    inherited: Vec<Upstream>,
}

/// The devices at which a wait between devices or backends leads to some point.
#[derive(Clone, Copy)]
pub(crate) struct Upstream {
    backend: DeviceType,
    /// After `release_all`, all that the backend had queued has ended.
    epoch: HandleEpoch,
    devices: DeviceBits,
}

fn bit_of(device: Device) -> DeviceBits {
    let is_upstream = &device.cross_waits().is_upstream;
    if !is_upstream.load(Ordering::Relaxed) {
        is_upstream.store(true, Ordering::Relaxed);
    }
    1 << (device.index() % DeviceBits::BITS as usize)
}

impl StreamState {
    #[inline]
    fn upstream_bits(&self) -> DeviceBits {
        match self.kind {
            StreamKind::NonBlocking => self.upstream.load(Ordering::Relaxed),
            _ => self.device.cross_waits().union.load(Ordering::Relaxed),
        }
    }

    /// Whether a wait between devices or backends leads to this stream.
    #[inline]
    pub(crate) fn has_upstream(&self) -> bool {
        self.upstream_bits() != 0
    }

    #[inline]
    fn add_upstream(&self, devices: DeviceBits) {
        if devices != 0 {
            self.upstream.fetch_or(devices, Ordering::Relaxed);
            self.device.cross_waits().union.fetch_or(devices, Ordering::Relaxed);
        }
    }

    /// Notes that this stream waits for `position` on `source`, a stream of the same backend.
    #[inline]
    pub(crate) fn depend_on(&self, source: &StreamState, position: Position) {
        self.add_upstream(source.upstream_bits());
        if source.device != self.device {
            self.cross_to(
                source.device,
                source.outlives_its_work().then_some((source.id, position)),
            );
        }
    }

    /// Notes that this stream waits for `version`. One of another backend must have ended.
    pub(crate) fn depend_on_version(&self, version: &Version) {
        let source = version.device();
        if source.device_type() != self.device.device_type() {
            self.inherit(Upstream::of_ended(version));
        } else if let Some(record) = version.own_record() {
            match version.has_finished() {
                true => self.add_upstream(record.timeline.stream().upstream_bits()),
                false => self.depend_on(record.timeline.stream(), record.position()),
            }
        } else {
            self.add_upstream(source.cross_waits().union.load(Ordering::Relaxed));
            if source != self.device {
                self.cross_to(source, None);
            }
        }
    }

    /// Notes that this stream waits for `source`, of any backend, whose device has faulted.
    pub(crate) fn depend_on_faulted(&self, source: &StreamState) {
        self.inherit(Upstream::new(source.device, source.upstream_bits() | bit_of(source.device)));
    }

    fn inherit(&self, upstream: Upstream) {
        if upstream.backend == self.device.device_type() {
            self.add_upstream(upstream.devices);
        } else if upstream.devices != 0 {
            self.device.inherit(upstream);
            self.add_upstream(bit_of(self.device));
        }
    }

    /// Records a wait for the device `source`. `awaited` is `None` if core may never see that work
    /// end.
    fn cross_to(&self, source: Device, awaited: Option<(StreamId, Position)>) {
        self.add_upstream(bit_of(self.device) | bit_of(source));
        let mut state = self.device.cross_waits().state.lock();
        let Some((stream, position)) = awaited else { return state.untracked = true };
        let furthest = state.awaited.entry(stream).or_default();
        *furthest = position.max(*furthest);
        if state.awaited.len() >= state.prune_at {
            let streams = source.device_type().streams();
            state.awaited.retain(|&stream, _| streams.contains(stream));
            state.prune_at = 2 * state.awaited.len() + 1;
        }
    }
}

/// A wait for another backend, while its gate is shut.
pub(crate) struct GatedWait {
    device: Device,
    version: Arc<Version>,
}

impl GatedWait {
    pub(crate) fn new(waiter: &StreamState, version: &Arc<Version>) -> Self {
        let device = waiter.device;
        waiter.add_upstream(bit_of(device));
        device.cross_waits().state.lock().gated += 1;
        Self { device, version: Arc::clone(version) }
    }

    /// Call it before the gate opens, with the last answer about the version.
    pub(crate) fn end(self, answer: &Result<Status>) {
        match answer {
            Ok(_) => self.device.inherit(Upstream::of_ended(&self.version)),
            Err(_) => {
                let mut state = self.device.cross_waits().state.lock();
                state.skipped.push_back(Arc::clone(&self.version));
                state.skips += 1;
            }
        }
    }
}

impl Drop for GatedWait {
    fn drop(&mut self) {
        self.device.cross_waits().state.lock().gated -= 1;
    }
}

impl CrossWaits {
    /// Forgets the waits within the backend, once all of its streams are known to be idle.
    pub(crate) fn forget_awaited(&self) {
        self.state.lock().awaited.clear();
    }

    /// Forgets work that core could not follow, on a simulated device, where all work has ended.
    pub(crate) fn start_over(&self) {
        self.state.lock().untracked = false;
    }
}

impl Upstream {
    /// What is upstream of the work now queued on `stream`.
    pub(crate) fn of(stream: &StreamState) -> Self {
        Self::new(stream.device, stream.upstream_bits())
    }

    /// What is upstream of a version that has ended.
    fn of_ended(version: &Version) -> Self {
        let device = version.device();
        let mut devices = match version.own_record() {
            Some(record) => record.timeline.stream().upstream_bits(),
            None => device.cross_waits().union.load(Ordering::Relaxed),
        };
        if device.fault().is_some() && !version.has_finished() {
            // The faulted device may not yet have run the callbacks that are in the stream's order.
            devices |= bit_of(device);
        }
        Self::new(device, devices)
    }

    fn new(device: Device, devices: DeviceBits) -> Self {
        let backend = device.device_type();
        Self { backend, epoch: backend.epoch(), devices }
    }

    fn devices(self) -> impl Iterator<Item = Device> {
        const BITS: usize = DeviceBits::BITS as usize;
        let with_bit =
            move |bit| (bit..).step_by(BITS).map_while(move |at| self.backend.started_device(at));
        let candidates =
            (0..BITS).filter(move |bit| self.devices >> bit & 1 == 1).flat_map(with_bit);
        candidates.filter(|device| device.cross_waits().is_upstream.load(Ordering::Relaxed))
    }

    /// Whether the work behind every dropped wait has ended. Call it on a worker.
    pub(super) fn dropped_waits(self) -> Result<WorkEnd> {
        // A device can drop a wait just after it was visited. That lets a stream go on, and a later
        // visit then finds that stream's work ended. So the answer holds only once a whole pass has
        // found no new dropped wait.
        let mut known = 0;
        loop {
            let mut drops = 0;
            match self.visit_all(&mut drops)? {
                WorkEnd::Reached if drops != known => known = drops,
                end => return Ok(end),
            }
        }
    }

    /// One pass over the devices. It adds their faults and skipped gates so far to `drops`.
    fn visit_all(self, drops: &mut u64) -> Result<WorkEnd> {
        let (mut to_visit, mut visited) = (vec![self], HashSet::new());
        while let Some(upstream) = to_visit.pop() {
            let Self { backend, epoch, .. } = upstream;
            for device in upstream.devices().filter(|&device| visited.insert((device, epoch))) {
                let at_fault = while_unreleased(backend, epoch, || {
                    device.probe_for_fault()?.then(|| device.waits_at_fault()).transpose()
                });
                let at_fault = at_fault.transpose()?.flatten();
                let state = &device.cross_waits().state;
                *drops += u64::from(at_fault.is_some()) + state.lock().skips;
                // Skipped gates waited for other backends' work, which this backend's `release_all`
                // does not end.
                let end = match at_fault {
                    None | Some(WorkEnd::Reached) => device.skipped_waits()?,
                    Some(end) => end,
                };
                if end != WorkEnd::Reached {
                    return Ok(end);
                }
                to_visit.extend(&state.lock().inherited);
            }
        }
        Ok(WorkEnd::Reached)
    }
}

/// Makes a worker's `calls` to any backend. Returns `None` if `release_all` has ended that epoch,
/// and so all of its work.
fn while_unreleased<T>(
    ty: DeviceType,
    epoch: HandleEpoch,
    calls: impl FnOnce() -> T + Send,
) -> Option<T> {
    let _guard = ty.background().job_guard();
    // SeqCst, with the fence in `release_all`: either it waits for this job, or this job sees the
    // new epoch.
    fence(Ordering::SeqCst);
    (ty.is_forked_or_exiting() || ty.epoch() == epoch).then(|| ty.background_job(calls)())
}

impl Device {
    fn cross_waits(self) -> &'static CrossWaits {
        &self.attached().cross_waits
    }

    /// Adds what is upstream of another backend's work that one of this device's streams has waited
    /// for.
    fn inherit(self, new: Upstream) {
        let inherited = &mut self.cross_waits().state.lock().inherited;
        match inherited.iter_mut().find(|old| old.backend == new.backend) {
            Some(old) if old.epoch == new.epoch => old.devices |= new.devices,
            Some(old) => *old = new,
            None => inherited.push(new),
        }
    }

    /// Whether the work behind its skipped gates has ended.
    fn skipped_waits(self) -> Result<WorkEnd> {
        let state = &self.attached().cross_waits.state;
        while let Some(version) = { state.lock().skipped.front().cloned() } {
            let (ty, epoch) = (version.device().device_type(), version.native().epoch);
            if while_unreleased(ty, epoch, || version.status()).transpose()?
                == Some(Status::Pending)
            {
                return Ok(WorkEnd::NotYet);
            }
            self.inherit(Upstream::of_ended(&version));
            let _dropped_unlocked =
                state.lock().skipped.pop_front_if(|first| Arc::ptr_eq(first, &version));
        }
        Ok(WorkEnd::Reached)
    }

    /// Whether a faulted device's host work has stopped, and all that its streams waited for has
    /// ended.
    fn waits_at_fault(self) -> Result<WorkEnd> {
        let state = &self.attached().cross_waits.state;
        match &*state.lock() {
            State { untracked: true, .. } => return Ok(WorkEnd::Unknowable),
            State { gated: 1.., .. } => return Ok(WorkEnd::NotYet),
            _ => {}
        }
        if !(self.host_work_has_stopped() && self.faults().late_callbacks.is_zero()) {
            return Ok(WorkEnd::NotYet);
        }
        let first = || state.lock().awaited.first_key_value().map(|(&id, &at)| (id, at));
        while let Some((stream, position)) = first() {
            // Such a stream stays in the table until its work has ended, so a missing entry means
            // that it has.
            if let Some(timeline) = self.device_type().streams().get(stream)
                && !timeline.has_reached(position)?
            {
                return Ok(WorkEnd::NotYet);
            }
            let awaited = &mut state.lock().awaited;
            if awaited.get(&stream) == Some(&position) {
                awaited.remove(&stream);
            }
        }
        Ok(WorkEnd::Reached)
    }

    /// Whether the device has faulted. The driver must be asked, because it lets other devices'
    /// streams go on before any call has reported the fault to core.
    fn probe_for_fault(self) -> Result<bool> {
        let answer = if self.capabilities().contains(Capabilities::CAPTURE) {
            // A fresh event is the only safe thing to query. Any stream may be in a capture, and so
            // may a pooled event.
            self.create_event(EventFlags::empty())
                .and_then(|event| self.call(|table| table.query_event(&event)))
        } else {
            // A backend may answer for an unrecorded event without asking its driver.
            observe::unobserved(|| self.default_stream()?.0.query_driver())
        };
        match answer {
            Ok(_) => Ok(false),
            Err(Error::DeviceFault(_)) => Ok(true),
            Err(error) => Err(error),
        }
    }
}
