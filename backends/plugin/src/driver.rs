//! The plugin's table: finding it, checking it, and reading its return codes.

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::ptr::{self, NonNull};

use device_sync_core::backend::{IpcHandle, Progress};
use device_sync_core::{Capabilities, Error, Result};
use libloading::Library;

const ENTRY: &str = "device_sync_plugin";
const ABI_VERSION: u32 = 1;

pub(crate) type Status = i32;

/// A stream, an event, a gate or an address of the plugin's.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Raw(pub(crate) *mut c_void);

// SAFETY: the header has a plugin take its handles from any thread.
unsafe impl Send for Raw {}
// SAFETY: as above.
unsafe impl Sync for Raw {}

pub(crate) type HostCallback = unsafe extern "C" fn(*mut c_void, Status);

macro_rules! table {
    (
        required { $($must:ident($($a:ty),*) $(-> $x:ty)?;)* }
        optional { $($may:ident($($b:ty),*) $(-> $y:ty)?;)* }
        memory { $($memory:ident($($c:ty),*);)* }
        after_memory { $($later:ident($($d:ty),*);)* }
    ) => {
        /// `ds_plugin`, field for field.
        #[derive(Default)]
        #[repr(C)]
        struct Declared {
            size: u32,
            abi_version: u32,
            name: Option<NonNull<c_char>>,
            $($must: Option<unsafe extern "C" fn($($a),*) $(-> $x)?>,)*
            $($may: Option<unsafe extern "C" fn($($b),*) $(-> $y)?>,)*
            version: Option<NonNull<c_char>>,
            on_exit: Option<unsafe extern "C" fn()>,
            stream_handle: Option<unsafe extern "C" fn(Raw, &mut Raw) -> Status>,
            $($memory: Option<unsafe extern "C" fn($($c),*) -> Status>,)*
            $($later: Option<unsafe extern "C" fn($($d),*) -> Status>,)*
        }

        /// The entries of a plugin that has memory.
        #[derive(Debug)]
        pub(crate) struct MemoryEntries {
            $(pub(crate) $memory: unsafe extern "C" fn($($c),*) -> Status,)*
        }

        /// A plugin that has every required entry. It is never unloaded.
        #[derive(Debug)]
        pub(crate) struct Table {
            pub(crate) name: String,
            pub(crate) version: Option<String>,
            pub(crate) on_exit: Option<unsafe extern "C" fn()>,
            pub(crate) stream_handle: Option<unsafe extern "C" fn(Raw, &mut Raw) -> Status>,
            pub(crate) memory: Option<MemoryEntries>,
            $(pub(crate) $must: unsafe extern "C" fn($($a),*) $(-> $x)?,)*
            $(pub(crate) $may: Option<unsafe extern "C" fn($($b),*) $(-> $y)?>,)*
            $(pub(crate) $later: Option<unsafe extern "C" fn($($d),*) -> Status>,)*
        }

        impl Declared {
            /// If it has only some of them, the name of the first that is missing.
            fn memory(&self) -> Result<Option<MemoryEntries>, &'static str> {
                if $(self.$memory.is_none())&&* {
                    return Ok(None);
                }
                Ok(Some(MemoryEntries { $($memory: self.$memory.ok_or(stringify!($memory))?,)* }))
            }

            /// The name of the first required entry that is missing, if any.
            ///
            /// # Safety
            ///
            /// Its texts are C strings.
            unsafe fn complete(self, memory: Option<MemoryEntries>) -> Result<Table, &'static str> {
                // SAFETY: the caller's promise.
                let read = |first: NonNull<c_char>| unsafe { text(first.as_ptr()) };
                Ok(Table {
                    name: self.name.and_then(read).ok_or("name")?,
                    version: self.version.and_then(read),
                    on_exit: self.on_exit,
                    stream_handle: self.stream_handle,
                    memory,
                    $($must: self.$must.ok_or(stringify!($must))?,)*
                    $($may: self.$may,)*
                    $($later: self.$later,)*
                })
            }
        }
    };
}

table! {
    required {
        error_text(Status) -> *const c_char;
        device_count(&mut u32) -> Status;
        create_stream(u32, &mut Raw) -> Status;
        destroy_stream(Raw);
        query_stream(Raw, &mut i32) -> Status;
        synchronize_stream(Raw) -> Status;
        launch_host_fn(Raw, HostCallback, *mut c_void) -> Status;
        create_event(u32, u32, &mut Raw) -> Status;
        destroy_event(Raw);
        record_event(Raw, Raw) -> Status;
        block_event(Raw, Raw) -> Status;
        query_event(Raw, &mut i32) -> Status;
    }
    optional {
        create_stream_with_priority(u32, i32, &mut Raw) -> Status;
        elapsed_ms(Raw, Raw, &mut f64) -> Status;
        hold(Raw, &mut Raw) -> Status;
        open_gate(Raw);
        get_device(&mut i32) -> Status;
        set_device(i32) -> Status;
        is_fault(Status) -> i32;
        ipc_handle(Raw, &mut IpcHandle) -> Status;
        open_ipc_event(u32, &IpcHandle, &mut Raw) -> Status;
        device_name(u32) -> *const c_char;
    }
    memory {
        allocate_memory(u32, u32, u64, &mut Raw);
        free_memory(u32, u32, Raw);
        memory_info(u32, &mut u64, &mut u64);
        queue_copy(Raw, Raw, u32, Raw, u32, u64);
        queue_fill(Raw, Raw, u64, &[u8; 4]);
    }
    after_memory {
        device_uuid(u32, &mut [u8; 16]);
        priority_range(u32, &mut i32, &mut i32);
        stream_priority(Raw, &mut i32);
    }
}

/// # Safety
///
/// `raw` is null or a C string.
pub(crate) unsafe fn text(raw: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!raw.is_null()).then(|| unsafe { CStr::from_ptr(raw) }.to_string_lossy().into_owned())
}

impl Table {
    /// # Safety
    ///
    /// As for [`Plugin::load`](crate::Plugin::load).
    pub(crate) unsafe fn load(path: &Path) -> Result<Self> {
        let library = || path.display().to_string().into();
        let unfit = |problem: String| Error::IncompatibleDriver {
            library: library(),
            problem: problem.into(),
        };
        if !path.is_absolute() {
            return Err(unfit(
                "a plugin's path must be absolute, so that nothing is searched".into(),
            ));
        }
        // SAFETY: the caller's promise. The library stays loaded, since it may have started
        // threads.
        let loaded = Box::leak(Box::new(unsafe { Library::new(path) }.map_err(|error| {
            let detail = std::error::Error::source(&error).unwrap_or(&error).to_string().into();
            Error::DriverNotFound { library: library(), detail }
        })?));
        // SAFETY: the header declares this type.
        let entry = unsafe { loaded.get::<unsafe extern "C" fn() -> *const [u32; 2]>(ENTRY) };
        let entry = entry.map_err(|_| unfit(format!("it is no plugin, as it has no {ENTRY}")))?;
        let mut declared = Declared::default();
        // SAFETY: every version of the table starts with these two, and has the size that it says.
        unsafe {
            let theirs = entry();
            let &[size, version] =
                theirs.as_ref().ok_or_else(|| unfit(format!("{ENTRY} gave no table")))?;
            if version != ABI_VERSION {
                return Err(unfit(format!(
                    "it has ABI version {version}, and this program needs {ABI_VERSION}"
                )));
            }
            // Whole entries only. An older table is shorter, and a newer one has more than we know.
            let known = (size as usize).min(size_of::<Declared>()) / size_of::<usize>()
                * size_of::<usize>();
            ptr::copy_nonoverlapping(theirs.cast::<u8>(), (&raw mut declared).cast(), known);
        }
        let memory = declared.memory();
        let memory = memory.map_err(|entry| {
            unfit(format!("its table has some memory entries, but lacks {entry}"))
        })?;
        // SAFETY: the header has them be C strings.
        let table = unsafe { declared.complete(memory) };
        let table =
            table.map_err(|entry| unfit(format!("its table lacks the required entry {entry}")))?;
        let pairs = [
            ("hold and open_gate", table.hold.is_some(), table.open_gate.is_some()),
            ("get_device and set_device", table.get_device.is_some(), table.set_device.is_some()),
            (
                "ipc_handle and open_ipc_event",
                table.ipc_handle.is_some(),
                table.open_ipc_event.is_some(),
            ),
        ];
        match pairs.into_iter().find(|(_, first, second)| first != second) {
            Some((pair, ..)) => Err(unfit(format!("its table has only one of {pair}"))),
            None => Ok(table),
        }
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        let mut all = Capabilities::empty();
        all.set(Capabilities::PRIORITIES, self.create_stream_with_priority.is_some());
        all.set(Capabilities::TIMING, self.elapsed_ms.is_some());
        all.set(Capabilities::GATES, self.hold.is_some());
        all.set(Capabilities::IPC, self.ipc_handle.is_some());
        all
    }

    pub(crate) fn check(&self, call: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: both take any status, and the text is null or a C string.
        let (message, is_fault) = unsafe {
            (text((self.error_text)(status)), self.is_fault.is_some_and(|is| is(status) != 0))
        };
        let make = if is_fault { Error::fault } else { Error::driver };
        Err(make(call, status.into(), message.unwrap_or("an error with no text".into())))
    }

    /// The thread's device or -1, if the plugin keeps one.
    pub(crate) fn current_device(&self) -> Result<Option<i32>> {
        // SAFETY: `device` is valid to write.
        self.get_device
            .map(|get| self.get("get_device", -1, |device| unsafe { get(device) }))
            .transpose()
    }

    /// As `current_device`, and then sets it.
    pub(crate) fn exchange_device(&self, device: i32) -> Result<Option<i32>> {
        let found = self.current_device()?;
        // SAFETY: the call takes no pointer.
        self.set_device
            .map_or(Ok(()), |set| self.check("set_device", unsafe { set(device) }))
            .map(|()| found)
    }

    /// The value that a call writes.
    pub(crate) fn get<T>(
        &self,
        name: &str,
        mut value: T,
        call: impl FnOnce(&mut T) -> Status,
    ) -> Result<T> {
        self.check(name, call(&mut value)).map(|()| value)
    }

    pub(crate) fn make(&self, name: &str, call: impl FnOnce(&mut Raw) -> Status) -> Result<Raw> {
        self.get(name, Raw(ptr::null_mut()), call)
    }

    pub(crate) fn ask(
        &self,
        name: &str,
        call: impl FnOnce(&mut i32) -> Status,
    ) -> Result<Progress> {
        Ok(if self.get(name, 0, call)? == 0 { Progress::Pending } else { Progress::Done })
    }
}
