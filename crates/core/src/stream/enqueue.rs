//! Host code that a stream sets off: in its order, or once it has got to a point.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::{ReleasePoint, Stream};
use crate::device::{Error, FenceBlocker, Result, lease_timer};
use crate::marker::Marker;
use crate::observe::{self, Observation, QuerySpan, TaskKind, TaskSpan, as_task};
use crate::threading::sync::Mutex;

impl Stream {
    /// Queues host work. It runs on another thread, after earlier work and before later work.
    ///
    /// A panic fails the stream from that point: later versions and `synchronize` give
    /// [`Error::Panicked`], later host work is dropped unrun, and streams that wait for those
    /// versions fail too. Native kernels still run.
    ///
    /// The work may open gates, finish a [`Completion`](crate::Completion), drop our handles and
    /// [`defer`](crate::defer) the rest. Any other call gives
    /// [`Error::InsideHostFunction`], and it must not call the driver, nor own anything whose drop
    /// does. It must not wait for what is not ordered before it: on a GPU, all streams' host work
    /// shares one thread.
    ///
    /// Blocks only if the stream's queue is full, or while another thread
    /// [waits for a GPU](crate::Device::synchronize) or begins to wait for a blocking stream.
    #[track_caller]
    #[doc(alias = "launch_host_func", alias = "cuLaunchHostFunc")]
    pub fn enqueue(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.launch(TaskKind::HostWork(self), move |status| {
            if status.is_ok() {
                work();
            }
        })
    }

    /// Queues `callback` as host work that is told the stream's status, as CuPy's `add_callback`.
    ///
    /// Once this has returned `Ok` the callback runs exactly once, also after a panic or a device
    /// fault. On an error it is dropped unrun. The limits of [`enqueue`](Self::enqueue) hold, and
    /// on a GPU it stalls the stream for tens of microseconds;
    /// [`Marker::on_complete`](crate::Marker::on_complete) has neither drawback.
    #[track_caller]
    #[doc(alias = "cuStreamAddCallback")]
    pub fn add_callback(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.check_usable()?;
        let device = self.device();
        let ours = Arc::new(Mutex::new(Some((callback, self.0.state.callbacks().reserve()))));
        let (theirs, counted) = (Arc::clone(&ours), device.faults().callbacks_in_driver.add());
        let launched = self.launch(TaskKind::StreamCallback(self), move |status| {
            let _counted = counted;
            let taken = theirs.lock().take();
            if let Some((callback, _pending)) = taken {
                callback(status);
            }
        });
        let Err(fault @ Error::DeviceFault(_)) = launched else { return launched };
        // A faulted device takes no more work, so a worker tells the callback.
        let _lease = lease_timer()?;
        if let Some((callback, pending)) = ours.lock().take() {
            let counted = device.faults().late_callbacks.add();
            pending.run(Box::new(move || {
                let _counted = counted;
                device.wait_until_host_work_has_stopped();
                callback(Err(fault));
            }));
        }
        Ok(())
    }

    /// Drops `value` on a worker thread once the work queued so far has ended, well or not, and so
    /// has all that it waited for. It does not hold the stream, and blocks only if its queue is
    /// full.
    ///
    /// The value is never freed under a kernel. On any error from this call it is leaked. While the
    /// driver cannot be asked, or a failure has let the stream go on before work that it waited
    /// for, the value is kept and [`wait_callbacks`](Self::wait_callbacks) does not wait for it. It
    /// is dropped once that work is seen to have ended.
    ///
    /// ```
    /// # use device_sync_core::*;
    /// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
    /// let (stream, buffer) = (Stream::new(device)?, std::sync::Arc::new([0_u8; 64]));
    /// let gate = stream.hold()?;
    /// stream.keep_alive(buffer.clone())?;
    /// assert_eq!(std::sync::Arc::strong_count(&buffer), 2);
    /// gate.open();
    /// stream.wait_callbacks()?;
    /// assert_eq!(std::sync::Arc::strong_count(&buffer), 1);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "record_stream", alias = "recordStream")]
    pub fn keep_alive(&self, value: impl Send + 'static) -> Result<()> {
        let value = ManuallyDrop::new(value);
        self.check_usable()?;
        let _lease = lease_timer()?;
        let pending = self.0.state.callbacks().reserve();
        let marker = match self.mark() {
            Ok(marker) => marker,
            Err(Error::DeviceFault(_)) => Marker::new(None),
            Err(error) => return Err(error),
        };
        let point = ReleasePoint::new(&self.0.state, marker.version().cloned());
        let observed = TaskSpan::queue(TaskKind::Callback(self.id())).map(|task| (task, marker));
        let free = move |value| {
            let _running = observed.map(|(task, marker)| (task.begin(), marker.status()));
            drop(value);
        };
        point.watch(|point| pending.run(Box::new(move || point.free(value, |_| true, free))))
    }

    /// Blocks until the callbacks and releases given to this stream so far have run: those of
    /// `add_callback`, `keep_alive`, `on_complete` on its markers, and `defer` from its host work.
    ///
    /// It does not wait for the stream's later work, nor report the stream's error. From one of
    /// those callbacks it is [`Error::WouldDeadlock`]. If the driver has stopped and may never run
    /// them, it is the driver's error.
    #[doc(alias = "WaitCallback")]
    pub fn wait_callbacks(&self) -> Result<()> {
        self.check_usable()?;
        QuerySpan::ask(|point| Observation::CallbacksAsked { stream: self.id(), point })
            .answer(self.0.state.callbacks().wait())
    }

    #[inline]
    #[track_caller]
    pub(crate) fn launch(
        &self,
        kind: TaskKind<'_>,
        work: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        self.check_usable()?;
        self.0.refuse_capture()?;
        let device = self.device();
        if device.needs_timer_lease() || observe::is_active() {
            let lease = device.needs_timer_lease().then(lease_timer).transpose()?;
            let work = as_task(kind, work);
            let blocker = FenceBlocker::host_work(device.device_type());
            self.hand_to_driver(move |status| {
                work(status);
                drop((lease, blocker));
            })?;
        } else {
            self.hand_to_driver(work)?;
        }
        device.run_stranded_callbacks();
        Ok(())
    }

    #[inline]
    fn hand_to_driver(&self, work: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let (_operation, timeline) = (self.0.begin_operation(), self.0.timeline());
        self.0.call(|table, stream| {
            table.launch_host_fn(stream, timeline.host_fn(&self.0.state, work))
        })
    }
}
