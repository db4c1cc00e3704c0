//! The usual way to hear from a stream without blocking: a function that the driver's thread calls.

use std::ffi::c_void;
use std::future::poll_fn;
use std::mem;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};

use crate::gpu::bare::{Bare, Handle};

/// What the driver's thread calls.
pub(super) trait Listener: Send + Sync {
    fn hear(&self);
}

/// The driver's two calls that queue a function.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Launch,
    Callback,
}

pub(super) const ROUTES: [(&str, Route); 2] =
    [("cuLaunchHostFunc", Route::Launch), ("cuStreamAddCallback", Route::Callback)];

impl Route {
    /// Has `listener` called once, after the work that is on `stream`.
    pub(super) fn queue<L: Listener>(self, bare: &Bare, stream: Handle, listener: &Arc<L>) -> bool {
        unsafe extern "C" fn launched<L: Listener>(listener: *const c_void) {
            // SAFETY: it is the reference from below.
            unsafe { Arc::from_raw(listener.cast::<L>()) }.hear();
        }
        unsafe extern "C" fn called_back<L: Listener>(_: Handle, _: u32, listener: *const c_void) {
            // SAFETY: it is the reference from below.
            unsafe { launched::<L>(listener) }
        }
        let listener = Arc::into_raw(Arc::clone(listener)).cast();
        // SAFETY: the driver calls the function once, and that takes the reference back.
        let code = unsafe {
            match self {
                Self::Launch => (bare.host_function)(stream, launched::<L>, listener),
                Self::Callback => (bare.add_callback)(stream, called_back::<L>, listener, 0),
            }
        };
        code == 0
    }

    /// Awaits the work that is on `stream`.
    pub(super) async fn wait(self, bare: &Bare, stream: Handle) -> bool {
        let state = Arc::<Awaited>::default();
        let queued = self.queue(bare, stream, &state);
        poll_fn(|context| match &mut *state.lock().unwrap_or_else(PoisonError::into_inner) {
            (false, waker) if queued => {
                *waker = Some(context.waker().clone());
                Poll::Pending
            }
            _ => Poll::Ready(queued),
        })
        .await
    }
}

/// Whether the work has ended, and the task that awaits it.
type Awaited = Mutex<(bool, Option<Waker>)>;

impl Listener for Awaited {
    fn hear(&self) {
        let (_, waker) =
            mem::replace(&mut *self.lock().unwrap_or_else(PoisonError::into_inner), (true, None));
        waker.into_iter().for_each(Waker::wake);
    }
}
