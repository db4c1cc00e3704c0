//! Which call fails, and how. A process has one plan at a time.

use std::cell::Cell;
use std::ffi::c_void;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

/// A way in which the chosen call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// The backend's call gives an error.
    ErrorOnce,
    /// So does every later one, until [`heal`].
    ErrorFromThenOn,
    /// The device that the call is about faults.
    Fault,
    /// The backend's other device faults, and the call goes on.
    FaultElsewhere,
    /// The backend panics.
    Panic,
    /// The system refuses a thread.
    ThreadOnce,
    /// It refuses every later one too, until [`heal`].
    ThreadsFromThenOn,
}

impl Way {
    pub(crate) const ALL: [Self; 7] = [
        Self::ErrorOnce,
        Self::ErrorFromThenOn,
        Self::Fault,
        Self::FaultElsewhere,
        Self::Panic,
        Self::ThreadOnce,
        Self::ThreadsFromThenOn,
    ];

    pub(crate) fn is_about_threads(self) -> bool {
        matches!(self, Self::ThreadOnce | Self::ThreadsFromThenOn)
    }
}

/// Something that can fail.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Site {
    Call,
    /// A poll that has been answered "pending" before. To count them all would never end.
    RepeatedPoll,
    /// A method or a drop that can only panic.
    Infallible,
    Thread,
}

struct Plan {
    way: Option<Way>,
    /// How many more sites pass before one fails.
    countdown: u64,
    has_struck: bool,
    /// How many sites there have been, but for repeated polls.
    activity: u64,
}

static PLAN: Mutex<Plan> =
    Mutex::new(Plan { way: None, countdown: 0, has_struck: false, activity: 0 });

thread_local! {
    /// This thread is starting one of the harness's own threads.
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

/// Has the `nth` call or thread from now, counted from 1, fail in this way.
pub fn arm(way: Way, nth: u64) {
    let mut plan = PLAN.lock();
    (plan.way, plan.countdown, plan.has_struck) = (Some(way), nth - 1, false);
}

/// Ends the failure, and says whether it has struck. A faulted device stays so.
pub fn heal() -> bool {
    let mut plan = PLAN.lock();
    plan.way = None;
    plan.has_struck
}

pub(crate) fn activity() -> u64 {
    PLAN.lock().activity
}

/// The way in which this site is to fail, if it is.
pub(crate) fn strike(site: Site) -> Option<Way> {
    let mut plan = PLAN.lock();
    plan.activity += u64::from(site != Site::RepeatedPoll);
    let way = plan.way.filter(|&way| match site {
        Site::Call | Site::RepeatedPoll => !way.is_about_threads(),
        Site::Infallible => way == Way::Panic,
        Site::Thread => way.is_about_threads(),
    })?;
    if plan.has_struck {
        return matches!(way, Way::ErrorFromThenOn | Way::ThreadsFromThenOn).then_some(way);
    }
    if site != Site::RepeatedPoll {
        plan.has_struck = plan.countdown == 0;
        plan.countdown = plan.countdown.saturating_sub(1);
    }
    plan.has_struck.then_some(way)
}

/// Starts a thread that is never refused.
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    IS_EXEMPT.set(true);
    let handle = thread::spawn(body);
    IS_EXEMPT.set(false);
    handle
}

/// Stands in for the C library's, and refuses as that does at a limit on processes.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut c_void,
    attributes: *mut c_void,
    start: *mut c_void,
    argument: *mut c_void,
) -> i32 {
    type Create = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void, *mut c_void) -> i32;
    if !IS_EXEMPT.get() && strike(Site::Thread).is_some() {
        return libc::EAGAIN;
    }
    // SAFETY: the next function of this name has this type, and gets the caller's own arguments.
    unsafe {
        let create = libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr());
        std::mem::transmute::<*mut c_void, Create>(create)(thread, attributes, start, argument)
    }
}
