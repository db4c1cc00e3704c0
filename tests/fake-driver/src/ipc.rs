//! Interprocess events: two counters in a page that both processes map. The handle is its path.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::AtomicU64;
use std::{process, ptr};

use crate::devices::put;
use crate::engine::{Code, Event, INVALID_HANDLE, INVALID_VALUE, Status, call, free_handle};

#[repr(C)]
pub(crate) struct Counters {
    pub(crate) recorded: AtomicU64,
    pub(crate) reached: AtomicU64,
}

#[repr(C)]
pub(crate) struct Handle([u8; 64]);

pub(crate) struct Page {
    file: File,
    pub(crate) counters: &'static Counters,
}

impl Page {
    pub(crate) fn create() -> Status<Self> {
        // SAFETY: a new descriptor, which nothing else owns.
        let file =
            unsafe { File::from_raw_fd(libc::memfd_create(c"event".as_ptr(), libc::MFD_CLOEXEC)) };
        file.set_len(size_of::<Counters>() as u64).map_err(|_| INVALID_VALUE)?;
        Ok(Self::map(file))
    }

    fn map(file: File) -> Self {
        let (len, access) = (size_of::<Counters>(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the file has that length, any bytes are valid counters, and it is never unmapped.
        let counters = unsafe {
            let page =
                libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
            assert_ne!(page, libc::MAP_FAILED);
            &*page.cast()
        };
        Self { file, counters }
    }
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuIpcGetEventHandle(out: &mut Handle, event: usize) -> Code {
    call("cuIpcGetEventHandle", |driver| {
        let page = driver
            .events
            .get(&event)
            .and_then(|event| event.page.as_ref())
            .ok_or(INVALID_HANDLE)?;
        let path = format!("/proc/{}/fd/{}\0", process::id(), page.file.as_raw_fd());
        out.0[..path.len()].copy_from_slice(path.as_bytes());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuIpcOpenEventHandle(out: &mut usize, handle: Handle) -> Code {
    call("cuIpcOpenEventHandle", |driver| {
        let path = CStr::from_bytes_until_nul(&handle.0).ok().and_then(|path| path.to_str().ok());
        let path = path.filter(|path| path.starts_with("/proc/")).ok_or(INVALID_VALUE)?;
        let file = File::options().read(true).write(true).open(path).map_err(|_| INVALID_VALUE)?;
        let (context, event) = (driver.current()?, free_handle(&driver.events));
        driver
            .events
            .insert(event, Event { context, page: Some(Page::map(file)), ..Event::default() });
        put(out, event)
    })
}
