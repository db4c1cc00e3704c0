//! What the process has used of the heap and the processor.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

/// The system's allocator, with counts. A test that reads them makes this its `#[global_allocator]`.
/// The fake driver has an allocator of its own, and is not counted.
#[derive(Debug)]
pub struct Counting;

static BYTES: AtomicIsize = AtomicIsize::new(0);

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

impl Counting {
    /// The bytes that the process has allocated and not freed.
    pub fn bytes(&self) -> isize {
        BYTES.load(Relaxed)
    }

    /// How many allocations this thread has made.
    pub fn allocations(&self) -> u64 {
        ALLOCATIONS.get()
    }
}

// SAFETY: it only counts, and passes each call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES.fetch_add(layout.size().cast_signed(), Relaxed);
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.fetch_sub(layout.size().cast_signed(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The processor time that all of the process's threads have used.
pub fn process_seconds() -> f64 {
    seconds(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// The processor time that this thread has used.
pub fn thread_seconds() -> f64 {
    seconds(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn seconds(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid to write.
    assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
