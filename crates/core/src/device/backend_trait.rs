//! The trait that a backend implements.

use std::any::Any;
use std::ffi::c_void;
use std::ops::RangeInclusive;
use std::task::Waker;
use std::time::Instant;

use super::{Error, HostFn, Result};
use crate::values::{
    Address, Capabilities, DeviceUuid, EventOptions, IpcHandle, MemoryInfo, MemoryKind,
    MemoryModel, Progress, RecordOutcome, SavedDevice, StreamOptions,
};

/// A backend: the translation of core's calls into one runtime's. c10 has a class of this name.
///
/// # What core promises
///
/// - Every `device` argument is below [`device_count`](Self::device_count), which is called first
///   and, unless the backend panics while it starts, once.
/// - The right device is current while a stream or an event is created or dropped, for `hold`,
///   `synchronize_device`, `fence_device` and the IPC calls, and for every call on a default or
///   per-thread stream. For other calls any device may be current, or none.
/// - No handle is dropped from inside a [`HostFn`], and no method is called there but
///   [`may_trim_events`](Self::may_trim_events).
/// - A stream made by `create_stream` is dropped only when idle. An event may be dropped or
///   re-recorded while pending.
/// - An event is recorded on streams of its own device only, by one thread at a time.
/// - An optional method is called only if the device has the [`Capabilities`] bit that it names.
///
/// # Errors
///
/// Report a failed call with [`Error::driver`], and a fault that has ended all of a device's work
/// with [`Error::fault`]. From then on `create_event` or `query_event` should report that fault for
/// any event of the device, since that is how core looks for one. A panic counts as a failed call.
///
/// # Safety
///
/// Users free and reuse memory on the strength of these, so an implementation must hold them:
///
/// - A stream runs its work in the order given. Blocking streams and their device's default stream
///   also wait for each other's earlier work.
/// - [`Progress::Done`], and `Ok` from a synchronize, mean that the work has ended and that its
///   effects are visible to the caller. [`Error::DeviceFault`] means that no native work will run
///   again.
/// - `block_event` and `notify_event` bind the record that is current at the call, whatever happens
///   to the event later.
/// - A call that fails or panics has queued nothing and leaves its event as it was.
/// - Dropping a handle cancels no work.
/// - Every safe method is sound for any arguments, on any thread. Anyone can call one through
///   [`Backend`](crate::Backend), and core's promises do not bind them. Refuse what the driver
///   cannot take, such as an index that is out of range or another instance's handle.
pub unsafe trait DeviceGuardImpl: Send + Sync + 'static {
    /// A native stream. Dropping it destroys it.
    type Stream: Send + Sync + 'static;
    /// A native event. Dropping it destroys it.
    type Event: Send + Sync + 'static;

    /// The runtime's name for people, such as `CUDA`. Must not start the driver.
    fn name(&self) -> &str;

    /// Starts the driver and counts its devices, initialising none of them.
    fn device_count(&self) -> Result<usize>;

    /// The calling thread's device, if it has one.
    fn current_device(&self) -> Result<Option<usize>>;

    /// Makes `device` current on this thread, and returns what it replaced.
    fn exchange_device(&self, device: usize) -> Result<SavedDevice>;

    /// Puts back exactly what `exchange_device` replaced.
    ///
    /// # Safety
    ///
    /// `saved` came from this backend's `exchange_device` on this thread.
    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()>;

    /// Creates a stream, or for [`Default`](crate::backend::StreamKind::Default) returns a handle
    /// to the device's own.
    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<Self::Stream>;

    /// Whether all work queued on the stream has ended. Once a wait has shown that it has, this
    /// must agree. For a default stream that takes in the device's blocking streams.
    fn query_stream(&self, stream: &Self::Stream) -> Result<Progress>;

    /// Waits for the work that `query_stream` would now look at.
    fn synchronize_stream(&self, stream: &Self::Stream) -> Result<()>;

    /// Waits for the work now queued on all of the device's streams, whoever made them.
    fn synchronize_device(&self, device: usize) -> Result<()>;

    /// Queues `work`. After `Ok` it must be [run](HostFn::run) exactly once, also after a fault,
    /// and the stream goes on only when it has returned.
    fn launch_host_fn(&self, stream: &Self::Stream, work: HostFn) -> Result<()>;

    /// Creates an event, which reads as done until it is recorded.
    fn create_event(&self, device: usize, options: &EventOptions) -> Result<Self::Event>;

    /// Makes the event stand for all work now queued on the stream.
    fn record_event(&self, event: &Self::Event, stream: &Self::Stream) -> Result<RecordOutcome>;

    /// Makes later work on the stream wait for the event, which may be of another device.
    fn block_event(&self, event: &Self::Event, stream: &Self::Stream) -> Result<()>;

    /// Whether the event's newest record has been reached.
    fn query_event(&self, event: &Self::Event) -> Result<Progress>;

    /// Makes later work on `waiter` wait for the work now queued on `source`. `scratch` is an event
    /// of `source`'s device that nobody will ask about.
    ///
    /// Override it only to save time. Neither stream is a default or per-thread one, both are of
    /// one device, and `waiter` is not being captured.
    fn join_streams(
        &self,
        waiter: &Self::Stream,
        source: &Self::Stream,
        scratch: &Self::Event,
    ) -> Result<()> {
        self.record_event(scratch, source)?;
        self.block_event(scratch, waiter)
    }

    /// Whether `auto` and `gpu` may choose this backend. Must not start the driver. All values of
    /// such a type are taken to share one driver, so a fork after one has started spoils them all.
    fn is_gpu(&self) -> bool {
        false
    }

    /// Whether it calls into a library that is torn down when the process exits. From then on core
    /// keeps all threads out of it, and calls give [`Error::Exiting`].
    fn has_driver(&self) -> bool {
        self.is_gpu()
    }

    /// Called once as the process begins to exit, before the driver is torn down, on a started
    /// backend that [has one](Self::has_driver). Tell the backend's own threads to stay out of it,
    /// or have them use [`unless_exiting`](crate::backend::unless_exiting). It is called on
    /// Unix only.
    ///
    /// # Safety
    ///
    /// The process is exiting, and no further call of the backend's methods will begin.
    unsafe fn on_exit(&self) {}

    /// The last step of a [`release_all`](crate::DeviceType::release_all) that succeeds, after which
    /// the runtime may be reset or unloaded. Finish any release that was put off, and let go of
    /// native objects that were kept to be used again. No device need be current.
    fn finish_release(&self) {}

    /// An error says that the [driver](Self::has_driver) has stopped for good, and may never run the
    /// host work that it holds, though device work may go on. A wait for callbacks asks from time to
    /// time, and ends with that error. It must not block, nor ruin a capture.
    fn check_running(&self) -> Result<()> {
        Ok(())
    }

    /// Whether host work still runs while the system refuses threads, on the thread that queued it
    /// or opened its gate. If not, core keeps a thread of its own while any is outstanding, to
    /// start those that are needed later, and refuses host work with [`Error::NoThread`] if it
    /// cannot.
    fn runs_host_work_without_threads(&self) -> bool {
        false
    }

    /// Whether core keeps idle events to use again. If not, each that it needs is created.
    fn pools_events(&self) -> bool {
        true
    }

    /// Whether core may now destroy idle events to save memory, on any thread. While this is false
    /// it keeps them all, to use again. It is asked with a lock held, so it may only read a flag.
    fn may_trim_events(&self) -> bool {
        true
    }

    /// Called on one of core's worker threads before it runs a callback or destroys a handle, for
    /// any thread-local setting that those need.
    fn prepare_worker(&self) {}

    /// The driver's version, if it can be had. May be called when `device_count` has failed.
    fn driver_version(&self) -> Option<String> {
        None
    }

    /// The setting that limits which devices are visible, as `NAME=value`, for error messages.
    fn visibility(&self) -> Option<String> {
        None
    }

    /// The device's product name. Must not initialise the device.
    fn device_name(&self, _device: usize) -> Result<String> {
        Ok(self.name().to_owned())
    }

    /// The device's UUID, if it has one. Must not initialise the device.
    fn device_uuid(&self, _device: usize) -> Result<Option<DeviceUuid>> {
        Ok(None)
    }

    /// Which of the methods below the device offers. Must not initialise the device.
    fn capabilities(&self, _device: usize) -> Capabilities {
        Capabilities::empty()
    }

    /// Why the device lacks this one capability, for [`Error::Unsupported`] to show after a colon,
    /// as in `this runtime's interprocess events never wait`. Must not initialise the device.
    fn why_unsupported(&self, _device: usize, _missing: Capabilities) -> Option<String> {
        None
    }

    /// [`Capabilities::PRIORITIES`]: the levels that a stream can have, from the most urgent, which
    /// is the lowest, to the least. The device is current. `None` says that they are not known.
    fn priority_range(&self, _device: usize) -> Result<Option<RangeInclusive<i32>>> {
        Ok(None)
    }

    /// [`Capabilities::PRIORITIES`]: the level that the driver gave a stream, which is not being
    /// captured. Without an answer, core clamps the level that was asked for to the device's range.
    fn stream_priority(&self, _stream: &Self::Stream) -> Result<Option<i32>> {
        Ok(None)
    }

    /// [`Capabilities::TIMING`]: milliseconds between two finished, timed events of one device,
    /// negative if `end` came first.
    fn elapsed_ms(&self, _start: &Self::Event, _end: &Self::Event) -> Result<f64> {
        Err(Error::unsupported(Capabilities::TIMING))
    }

    /// [`Capabilities::GATES`]: makes later work on the stream wait until the gate is opened.
    fn hold(&self, _stream: &Self::Stream) -> Result<Box<dyn NativeGate>> {
        Err(Error::unsupported(Capabilities::GATES))
    }

    /// [`Capabilities::IPC`]: the bytes by which another process opens this interprocess event.
    fn ipc_handle(&self, _event: &Self::Event) -> Result<IpcHandle> {
        Err(Error::unsupported(Capabilities::IPC))
    }

    /// [`Capabilities::IPC`]: opens another process's event. Core reports an [`Error::Driver`] from
    /// here as [`Error::InvalidHandle`].
    fn open_ipc_event(&self, _device: usize, _handle: &IpcHandle) -> Result<Self::Event> {
        Err(Error::unsupported(Capabilities::IPC))
    }

    /// [`Capabilities::CAPTURE`]: whether the stream is being captured into a graph. Such a backend
    /// also says so in its [`RecordOutcome`], and its other calls must not spoil anyone's capture.
    /// For a default stream it is [`Error::Capturing`] while a blocking stream is being captured.
    fn is_capturing(&self, _stream: &Self::Stream) -> Result<bool> {
        Err(Error::unsupported(Capabilities::CAPTURE))
    }

    /// Whether the backend has a [`fence_device`](Self::fence_device) of its own.
    fn has_device_fence(&self) -> bool {
        false
    }

    /// As `synchronize_device`, for a driver in which that ruins graph captures: it must ruin none,
    /// and may stall other threads' calls. So core calls this only while the backend has no shut
    /// gate and no pending host work.
    fn fence_device(&self, device: usize) -> Result<()> {
        self.synchronize_device(device)
    }

    /// [`Capabilities::SLEEPING_WAIT`]: waits for the event or the deadline without burning a core
    /// or locking the event. Without this, core polls.
    fn wait_event(&self, _event: &Self::Event, _deadline: Option<Instant>) -> Result<Progress> {
        Err(Error::unsupported(Capabilities::SLEEPING_WAIT))
    }

    /// [`Capabilities::NOTIFY`]: wakes `waker`, from any thread, once `query_event` would no longer
    /// say pending; at once if that is so already. Without this, core polls.
    fn notify_event(&self, _event: &Self::Event, _waker: Waker) -> Result<()> {
        Err(Error::unsupported(Capabilities::NOTIFY))
    }

    /// The runtime's own handle of the stream, for the user to queue work on now, if it has one.
    fn stream_handle(&self, _stream: &Self::Stream) -> Result<Option<*mut c_void>> {
        Ok(None)
    }

    /// A number that is the same for two of a device's live values exactly if they name one native
    /// stream, such as the handle's address. It queues nothing and ruins no capture.
    ///
    /// A backend that [imports](crate::Backend::import_stream) streams gives one for those that it
    /// creates too. Importing a native stream that already has a [`Stream`](crate::Stream) then
    /// gives that one. Core itself tells different threads' per-thread streams apart.
    fn stream_identity(&self, _stream: &Self::Stream) -> Option<u64> {
        None
    }

    /// What the device's memory is. Must not initialise the device. The methods below are called
    /// only under [`Pointers`](MemoryModel::Pointers) and [`Handles`](MemoryModel::Handles), and
    /// always with the device current.
    fn memory_model(&self, _device: usize) -> MemoryModel {
        MemoryModel::None
    }

    /// Allocates at least one byte, or gives `None` if there is no room. The bytes may be anything,
    /// but must be safe to read. It must not ruin a graph capture. Nor may it wait for queued
    /// work, unless there is no room until an earlier `free_memory` has taken effect.
    fn allocate_memory(
        &self,
        _device: usize,
        _kind: MemoryKind,
        _bytes: usize,
    ) -> Result<Option<usize>> {
        Err(Error::NoDeviceMemory)
    }

    /// Frees an allocation. It may wait for the whole device, and is never called while a gate is
    /// shut.
    ///
    /// # Safety
    ///
    /// `allocation` came from `allocate_memory` with this device and kind, and nothing uses it any
    /// more.
    unsafe fn free_memory(
        &self,
        _device: usize,
        _kind: MemoryKind,
        _allocation: usize,
    ) -> Result<()> {
        Err(Error::NoDeviceMemory)
    }

    /// How much memory the device has.
    fn memory_info(&self, _device: usize) -> Result<MemoryInfo> {
        Err(Error::NoDeviceMemory)
    }

    /// Queues a copy of at least one byte, which reads and writes only in its turn on the stream.
    ///
    /// # Safety
    ///
    /// At least one end is on the stream's device. The two do not overlap, and stay valid until the
    /// copy has ended.
    unsafe fn queue_copy(
        &self,
        _stream: &Self::Stream,
        _from: Address,
        _to: Address,
        _bytes: usize,
    ) -> Result<()> {
        Err(Error::NoDeviceMemory)
    }

    /// Queues work that fills at least one byte with repeats of `pattern`.
    ///
    /// # Safety
    ///
    /// The memory is on the stream's device, and stays valid until the fill has ended. Unless the
    /// pattern's four bytes are equal, `to` and `bytes` are multiples of four.
    unsafe fn queue_fill(
        &self,
        _stream: &Self::Stream,
        _to: Address,
        _bytes: usize,
        _pattern: [u8; 4],
    ) -> Result<()> {
        Err(Error::NoDeviceMemory)
    }

    /// Whether the device has graphs of its own, which needs [`Capabilities::CAPTURE`]. Must not
    /// initialise the device. The methods below are called only if it has, and always with the
    /// device current. Without them, core records a graph's work and replays it by ordinary calls.
    fn has_native_graphs(&self, _device: usize) -> bool {
        false
    }

    /// Begins to capture a stream that is not a default one, in a mode that forbids nothing to any
    /// thread. A stream that waits for a captured record joins the capture.
    ///
    /// # Safety
    ///
    /// No other thread makes a call on the stream meanwhile.
    unsafe fn begin_capture(&self, _stream: &Self::Stream) -> Result<()> {
        Err(Error::NoNativeGraphs)
    }

    /// Ends the capture that began on this stream and this thread, and gives a graph that is ready
    /// to launch. After an error too, no stream is being captured any more. It is also called after
    /// a fault, or if the device could not be made current.
    ///
    /// # Safety
    ///
    /// No other thread makes a call on a captured stream meanwhile.
    unsafe fn end_capture(&self, _stream: &Self::Stream) -> Result<NativeGraph> {
        Err(Error::NoNativeGraphs)
    }

    /// Adds a node to a captured stream that calls `call(data)` once in each launch, unless the
    /// device has faulted. Later nodes wait until it has returned.
    ///
    /// # Safety
    ///
    /// That call is sound on any thread, for as long as a launch of the graph is pending.
    unsafe fn capture_host_fn(
        &self,
        _stream: &Self::Stream,
        _call: unsafe extern "C" fn(*mut c_void),
        _data: *mut c_void,
    ) -> Result<()> {
        Err(Error::NoNativeGraphs)
    }

    /// Adds a node to a captured stream that records the timed `event` in each launch. Once a launch
    /// has ended, `query_event` and `elapsed_ms` answer as after `record_event`.
    ///
    /// # Safety
    ///
    /// The event is of the stream's device, and outlives every launch of the graph.
    unsafe fn capture_record(&self, _event: &Self::Event, _stream: &Self::Stream) -> Result<()> {
        Err(Error::NoNativeGraphs)
    }

    /// Adds a node to a captured stream that does all of `graph`'s work.
    ///
    /// # Safety
    ///
    /// `graph` is of the stream's device. It and all that it uses outlive every launch of the outer graph.
    unsafe fn capture_graph(&self, _graph: &NativeGraph, _stream: &Self::Stream) -> Result<()> {
        Err(Error::NoNativeGraphs)
    }

    /// Queues the graph's work on a stream that is not being captured.
    ///
    /// # Safety
    ///
    /// `graph` is of the stream's device. It and all that it uses stay valid until that work has
    /// ended, and no other thread uses `graph` during the call.
    unsafe fn launch_graph(&self, _graph: &NativeGraph, _stream: &Self::Stream) -> Result<()> {
        Err(Error::NoNativeGraphs)
    }
}

/// A backend's own graph, of any type that it likes. Dropping it destroys it, and must not spoil
/// anyone's capture. Core drops one only when no launch of it is pending.
pub type NativeGraph = Box<dyn Any + Send + Sync>;

/// A backend's half of a [`Gate`](crate::Gate).
pub trait NativeGate: Send + Sync + 'static {
    /// Lets the stream go on. Called from any thread, host functions included, so it must make no
    /// driver call that they may not, and must not wait.
    fn open(self: Box<Self>);
}
