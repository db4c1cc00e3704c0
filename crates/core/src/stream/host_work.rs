//! Host code that a stream sets off: in its order, or once it has got to a point.

use std::hint::cold_path;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::Stream;
use crate::backend::HostFn;
use crate::observe::{self, Observation, Question, Task, TaskKind, as_task};
use crate::poller::{self, Action};
use crate::sync::Mutex;
use crate::{Error, Result, Status};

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
    /// Blocks only if the stream's queue is full.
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
        self.enter()?;
        let callbacks = Arc::clone(self.0.track.callbacks());
        let ours = Arc::new(Mutex::new(Some((callback, callbacks.promise()))));
        let (theirs, token) = (Arc::clone(&ours), callbacks.driver_token());
        let launched = self.launch(TaskKind::StreamCallback(self), move |status| {
            let taken = theirs.lock().take();
            if let Some((callback, _promise)) = taken {
                callback(status);
            }
            drop(token);
        });
        let Err(fault @ Error::DeviceFault(_)) = launched else { return launched };
        // A faulted device takes no more work, so a worker tells the callback.
        if let Some((callback, promise)) = ours.lock().take() {
            promise.run(Box::new(move || {
                callbacks.wait_for_driver();
                callback(Err(fault));
            }));
        }
        Ok(())
    }

    /// Drops `value` on a worker thread once the work queued so far has ended, well or not. Never
    /// blocks, and does not hold the stream.
    ///
    /// Where the end of that work cannot be shown, the value is leaked rather than freed under a
    /// kernel: on any error from this call, when the driver cannot be asked, and after a fault on a
    /// device whose streams have waited for other devices.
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
        self.enter()?;
        let (promise, device) = (self.0.track.callbacks().promise(), self.device());
        let marked = self.mark();
        let observed = Task::queue(TaskKind::Callback(self.id()))
            .and_then(|task| Some((task, marked.clone().ok()?)));
        let release = move || {
            promise.run(Box::new(move || {
                let _running = observed.map(|(task, marker)| (task.begin(), marker.status()));
                if let Some(fault) = device.fault() {
                    let _ = device.after_wait(Err(fault));
                }
                drop(ManuallyDrop::into_inner(value));
            }));
        };
        let on_end = move |ended: Result<Status>| match ended {
            // A fault ends this device's work, but not another's that a stream here waited for.
            Ok(Status::Failed(_)) if device.fault().is_some() && device.has_waited_abroad() => {}
            Ok(_) => release(),
            Err(_) => {}
        };
        match marked {
            Ok(marker) => {
                let version = marker.version().ok_or(Error::NotRecorded)?;
                poller::watch(version, Action::Call(Box::new(on_end))).map(drop)
            }
            Err(fault @ Error::DeviceFault(_)) => {
                on_end(Ok(Status::Failed(fault)));
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Blocks until the callbacks and releases given to this stream so far have run: those of
    /// `add_callback`, `keep_alive`, `on_complete` on its markers, and `defer` from its host work.
    ///
    /// It does not wait for the stream's later work, nor report the stream's error. From one of
    /// those callbacks it is [`Error::WouldDeadlock`].
    #[doc(alias = "WaitCallback")]
    pub fn wait_callbacks(&self) -> Result<()> {
        self.enter()?;
        Question::ask(|point| Observation::CallbacksAsked { stream: self.id(), point })
            .answer(self.0.track.wait_callbacks())
    }

    #[inline]
    #[track_caller]
    fn launch(
        &self,
        kind: TaskKind<'_>,
        work: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        self.enter()?;
        self.0.refuse_capture()?;
        if observe::is_active() {
            cold_path();
            return self.hand_to_driver(as_task(kind, work));
        }
        self.hand_to_driver(work)
    }

    #[inline]
    fn hand_to_driver(&self, work: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let life = self.0.life();
        self.0.call(|table, stream| table.launch_host_fn(stream, HostFn::new(life.turn(), work)))
    }
}
