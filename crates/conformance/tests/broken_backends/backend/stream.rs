//! Streams. Each operation waits for the latest earlier one of every kind, unless a flaw lets it pass.

use std::collections::HashMap;
use std::sync::Arc;

use device_sync_core::backend::{Member, StreamKind, StreamSet};
use device_sync_core::{Error, Result};
use parking_lot::Mutex;

use super::fence::Fence;
use super::graph::{Action, Frontier};
use crate::flaws::Flaw::*;
use crate::flaws::has;

#[derive(Default)]
pub(super) struct DeviceState {
    pub(super) streams: StreamSet<Queue>,
    pub(super) fault: Fence,
    /// The end of the last submission. Its lock makes a submission and its implied waits one step.
    last: Mutex<Option<Fence>>,
}

impl DeviceState {
    pub(super) fn health(&self) -> Result<()> {
        match self.fault.is_signalled() {
            false => Ok(()),
            true if has(FaultIsAnOrdinaryError) => {
                Err(Error::driver("a kernel", 700, "it trapped"))
            }
            true if has(FaultIsNeverReported) => Ok(()),
            true => Err(Error::fault("a kernel", 700, "it trapped")),
        }
    }

    pub(super) fn runs_native_work(&self) -> bool {
        !self.fault.is_signalled() || has(KernelsRunAfterAFault)
    }

    pub(super) fn end(&self) -> Fence {
        Fence::of_all(self.streams.all().iter().map(|queue| queue.end()).collect())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Host,
    Kernel,
    /// The kernel before the latest one.
    OlderKernel,
    Copy,
    Fill,
    Wait,
    Gate,
    Record,
    Graph,
}

impl Kind {
    fn overtakes(self, earlier: Self) -> bool {
        use Kind::*;
        match (self, earlier) {
            (Host, Host) => has(HostWorkOvertakesHostWork),
            (Kernel, Kernel | OlderKernel) => has(KernelsOvertakeKernels),
            (Host, Kernel) => has(HostWorkOvertakesKernels) || has(HostWorkOvertakesTheLastKernel),
            (Host, OlderKernel) => has(HostWorkOvertakesKernels),
            (Kernel, Host) => has(KernelsOvertakeHostWork),
            (Kernel, Wait) => has(KernelsOvertakeWaits),
            (Kernel, Gate) => has(KernelsOvertakeGates),
            (Host, Wait) => has(HostWorkOvertakesWaits),
            (Record, Kernel | OlderKernel) => has(RecordsOvertakeKernels),
            (Record, Host) => has(RecordsOvertakeHostWork),
            (Record, Wait) => has(RecordsOvertakeWaits),
            (Record, Copy) => has(RecordsOvertakeCopies),
            (Host, Copy) => has(HostWorkOvertakesCopies),
            (Copy, Host) => has(CopiesOvertakeHostWork),
            (Copy, Wait) => has(CopiesOvertakeWaits),
            (Fill, Host) => has(FillsOvertakeHostWork),
            (Fill, Copy) => has(FillsOvertakeCopies),
            (Graph, _) => has(LaunchOvertakesTheStream),
            (_, Graph) => has(LaterWorkOvertakesALaunch),
            _ => false,
        }
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    latest: Mutex<HashMap<Kind, Fence>>,
    pub(super) frontier: Mutex<Option<Frontier>>,
}

impl Queue {
    pub(super) fn end(&self) -> Fence {
        Fence::of_all(self.latest.lock().values().cloned().collect())
    }

    /// Where the stream is in a capture that has not ended.
    pub(super) fn capture(&self) -> Option<Frontier> {
        self.frontier.lock().clone().filter(Frontier::is_open)
    }
}

pub(crate) struct BrokenStream {
    pub(super) queue: Member<Queue>,
    pub(super) kind: StreamKind,
    pub(super) device: Arc<DeviceState>,
    /// It is signalled when the stream is dropped.
    pub(super) dropped: Fence,
}

impl BrokenStream {
    /// Queues an operation. `start` is given what it must wait for, and gives the fence of its end.
    pub(super) fn submit(&self, kind: Kind, start: impl FnOnce(Vec<Fence>) -> Fence) -> Fence {
        let mut last = self.device.last.lock();
        let mut after = Vec::from_iter(self.implied(kind).iter().map(|queue| queue.end()));
        after.extend(last.clone().filter(|_| has(StreamsShareOneHardwareQueue)));
        let mut latest = self.queue.latest.lock();
        latest.retain(|_, fence| !fence.is_signalled());
        let ahead = latest.iter().filter(|(earlier, _)| !kind.overtakes(**earlier));
        after.extend(ahead.map(|(_, fence)| fence.clone()));
        let end = start(after);
        if let Some(older) = latest.insert(kind, end.clone()).filter(|_| kind == Kind::Kernel) {
            latest.insert(Kind::OlderKernel, older);
        }
        *last = Some(end.clone());
        end
    }

    fn implied(&self, kind: Kind) -> Vec<Arc<Queue>> {
        let is_forgotten = match kind {
            _ if self.kind == StreamKind::Default && has(DefaultStreamWaitsForNobody) => true,
            _ if self.kind == StreamKind::Blocking && has(BlockingStreamsWaitForNobody) => true,
            Kind::Kernel => has(KernelsSkipTheImpliedWaits),
            Kind::Record => has(RecordsSkipTheImpliedWaits),
            Kind::Copy | Kind::Fill => has(TransfersSkipTheImpliedWaits),
            Kind::Graph => has(LaunchSkipsTheImpliedWaits),
            _ => false,
        };
        if is_forgotten { Vec::new() } else { self.queue.implied() }
    }

    /// Queues or captures work of the device's own.
    pub(super) fn native(&self, kind: Kind, work: impl Fn() + Send + Sync + 'static) -> Result<()> {
        self.device.health()?;
        let (work, device) = (Arc::new(work), Arc::clone(&self.device));
        if self.queue.capture().is_some() {
            self.add_node(Action::Native(work.clone()))?;
            if !has(CaptureRunsItsTransfers) {
                return Ok(());
            }
        }
        let run = move || _ = device.runs_native_work().then(|| work());
        self.submit(kind, |after| Fence::of_work(after, run));
        Ok(())
    }

    /// Fails if the device has faulted, or if a call now would ruin a capture.
    pub(super) fn check_live(&self) -> Result<()> {
        self.device.health()?;
        if self.queue.capture().is_some() { Err(Error::Capturing) } else { Ok(()) }
    }

    /// What a query or a synchronize is about.
    pub(super) fn backlog(&self) -> Vec<Fence> {
        let covered = self.queue.covered().into_iter();
        let covered = covered.take(if has(DefaultStreamIsIdleAlone) { 1 } else { usize::MAX });
        let pending = |queue: Arc<Queue>| {
            let latest = queue.latest.lock();
            let is_seen = |kind| {
                !(has(QueryMissesKernels) && matches!(kind, Kind::Kernel | Kind::OlderKernel))
            };
            Vec::from_iter(latest.iter().filter(|it| is_seen(*it.0)).map(|it| it.1.clone()))
        };
        covered.flat_map(pending).collect()
    }
}

impl Drop for BrokenStream {
    fn drop(&mut self) {
        if has(StreamDropWaitsForTheDevice) {
            self.device.end().wait(None);
        }
        if has(StreamDropCancelsOtherStreamsWork) {
            self.device.streams.all().iter().for_each(|queue| queue.latest.lock().clear());
        }
        self.dropped.signal();
    }
}
