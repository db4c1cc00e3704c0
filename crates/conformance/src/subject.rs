//! The backend under test, and what the kit may do with it.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use device_sync_core::{Device, DeviceGuardImpl, DeviceType, Event, Result, Stream, registry};

use crate::cases::{self, Body, Case, DirectCases};
use crate::rig::Rig;
use crate::stamps::Stamps;
use crate::verdict::Outcome;

/// A backend under test.
#[derive(Clone)]
pub struct Subject {
    pub(crate) name: Arc<str>,
    pub(crate) ty: Result<DeviceType>,
    pub(crate) deadline: Duration,
    pub(crate) required: bool,
    /// Takes an event's native handle, as another library would, and records it if given a stream.
    pub(crate) export: fn(&Event, Option<&Stream>) -> Result<()>,
    /// Runs the static-dispatch case, which needs the backend's type.
    pub(crate) static_dispatch: fn(&Rig) -> Outcome,
    pub(crate) direct: DirectCases,
    /// A held stream has been seen to hold up the others, so every case with a gate would hang.
    pub(crate) gates_stall: bool,
    pub(crate) native_work: Option<MakeStamps>,
    pub(crate) fault: Option<fn(&Stream) -> Result<()>>,
    pub(crate) refuses_far_records: bool,
    pub(crate) own: Vec<Case>,
}

type MakeStamps = fn(Device) -> Result<Box<dyn Stamps>>;

impl Subject {
    /// Registers `backend` under `name`. Give it two devices if it can have them.
    pub fn new<B: DeviceGuardImpl>(name: &str, backend: B) -> Self {
        Self {
            name: name.into(),
            ty: registry::register(name, backend),
            deadline: Duration::from_secs(60),
            required: false,
            export: export::<B>,
            static_dispatch: cases::static_dispatch::<B>,
            direct: DirectCases::of::<B>(),
            gates_stall: false,
            native_work: None,
            fault: None,
            refuses_far_records: false,
            own: Vec::new(),
        }
    }

    /// Lets the ordering cases run a second time, with the device's own kernels and copies.
    #[must_use]
    pub fn native_work(mut self, stamps: fn(Device) -> Result<Box<dyn Stamps>>) -> Self {
        self.native_work = Some(stamps);
        self
    }

    /// Lets the fault cases run, each in a process of its own. `queue_fault` queues something on
    /// the stream that faults its device, and must not block behind a gate when it follows
    /// [`native_work`](Self::native_work).
    #[must_use]
    pub fn fault(mut self, queue_fault: fn(&Stream) -> Result<()>) -> Self {
        self.fault = Some(queue_fault);
        self
    }

    /// Says that `record_event` fails or panics when it is given another device's stream, which core
    /// never does. The kit then makes that call, to see that a failed one changes nothing.
    #[must_use]
    pub fn refuses_records_across_devices(mut self) -> Self {
        self.refuses_far_records = true;
        self
    }

    /// Adds a case of the backend's own, which is given device 0 and is run, timed and ignored like
    /// the others. A name that starts with `isolated::` gets a process of its own, which must exit
    /// cleanly and print nothing.
    #[must_use]
    pub fn case(mut self, name: &str, body: fn(Device) -> Result<(), Box<dyn Error>>) -> Self {
        self.own.push(Case::new(name.into(), Body::Own(body), None));
        self
    }

    /// Makes it a failure if the backend has no device, as `DEVICE_SYNC_REQUIRE` does.
    #[must_use]
    pub fn required(mut self) -> Self {
        self.required = true;
        self
    }

    /// How long a case may take before it fails as a hang. A minute unless set.
    #[must_use]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }
}

fn export<B: DeviceGuardImpl>(event: &Event, record_on: Option<&Stream>) -> Result<()> {
    let backend = event.device_type().downcast::<B>()?;
    let native = backend.export_event(event)?;
    if let Some(stream) = record_on {
        backend.record_event(native, backend.native_stream(stream)?)?;
    }
    Ok(())
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subject").field("name", &self.name).finish_non_exhaustive()
    }
}
