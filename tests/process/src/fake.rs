//! Loading and steering the fake driver.

use std::path::PathBuf;
use std::{env, fs};

use libloading::Library;
use tempfile::TempDir;

/// The variable that points the HIP backend at a library.
pub const HIP_LIBRARY: &str = "DEVICE_SYNC_HIP_LIBRARY";

/// The fake driver, loaded into this process, where the CUDA backend will find it first.
#[derive(Debug)]
pub struct Fake(&'static Library);

impl Fake {
    /// The variable that says which runtime the HIP face acts as: a version of AMD's, such as `6.2`,
    /// or `layer` for AMD's layer over CUDA. Without it that is version 7.0.
    pub const HIP_RELEASE: &str = "FAKE_HIP_RELEASE";

    /// The library's file, for `LD_PRELOAD`.
    pub fn path() -> PathBuf {
        env::current_exe().expect("the test binary").with_file_name("libdevice_sync_fake_driver.so")
    }

    /// Loads it, with two devices.
    pub fn install() -> Self {
        Self::open(Self::path())
    }

    /// Loads it as an older driver that lacks these symbols.
    pub fn install_without(symbols: &[&str]) -> Self {
        Self::open(Self::copy_without(symbols, "older.so").path().join("older.so"))
    }

    /// A folder with a copy of it, called `name`, that lacks these symbols.
    pub fn copy_without(symbols: &[&str], name: &str) -> TempDir {
        let mut image = fs::read(Self::path()).expect("the fake driver is built");
        for symbol in symbols {
            // The loader compares names, so one that is spelt otherwise is not found.
            let name = format!("\0{symbol}\0");
            let at = image.windows(name.len()).position(|bytes| bytes == name.as_bytes());
            image[at.expect("the fake driver has the symbol") + 1] = b'x';
        }
        let folder = TempDir::new().expect("a temporary folder");
        fs::write(folder.path().join(name), image).expect("a writable folder");
        folder
    }

    fn open(path: PathBuf) -> Self {
        // SAFETY: our own library, which has no initializers.
        Self(Box::leak(Box::new(unsafe { Library::new(path) }.expect("the fake driver loads"))))
    }

    fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: callers give the type from the driver's `control.rs`, and it is never unloaded.
        *unsafe { self.0.get(name) }.expect("the fake driver has its controls")
    }

    fn figure(&self, name: &str) -> u64 {
        self.function::<extern "C" fn() -> u64>(name)()
    }

    /// Sets how many devices it has, before the backend starts.
    pub fn set_devices(&self, count: i32) {
        self.function::<extern "C" fn(i32)>("fake_set_devices")(count);
    }

    /// Sets the code that every HIP call gives after a fault, from version 7 on.
    pub fn set_hip_fault_code(&self, code: u32) {
        self.function::<extern "C" fn(u32)>("fake_set_hip_fault_code")(code);
    }

    /// Has the HIP face tell every callback of success, also as the layer over CUDA.
    pub fn hide_hip_callback_status(&self) {
        self.function::<extern "C" fn()>("fake_hide_hip_callback_status")();
    }

    /// Makes the next call of this name, without any `_v2`, fail with `code`.
    pub fn fail_next(&self, call: &str, code: u32) {
        self.fail(call, code, false);
    }

    /// As [`fail_next`](Self::fail_next), for a call on any thread but this one.
    pub fn fail_next_elsewhere(&self, call: &str, code: u32) {
        self.fail(call, code, true);
    }

    fn fail(&self, call: &str, code: u32, is_elsewhere: bool) {
        let fail = self.function::<extern "C" fn(*const u8, usize, u32, bool)>("fake_fail");
        fail(call.as_ptr(), call.len(), code, is_elsewhere);
    }

    /// How many of the failures that were asked for have yet to happen.
    pub fn failures_left(&self) -> u64 {
        self.figure("fake_failures_left")
    }

    /// How many calls it has had whose names start with `prefix`.
    pub fn calls(&self, prefix: &str) -> u64 {
        self.function::<extern "C" fn(*const u8, usize) -> u64>("fake_calls")(
            prefix.as_ptr(),
            prefix.len(),
        )
    }

    /// How many such calls `body` makes.
    pub fn calls_in(&self, prefix: &str, body: impl FnOnce()) -> u64 {
        let before = self.calls(prefix);
        body();
        self.calls(prefix) - before
    }

    /// The devices that have a context.
    pub fn initialised(&self) -> Vec<usize> {
        let mask = self.figure("fake_initialised");
        (0..64).filter(|device| mask >> device & 1 == 1).collect()
    }

    /// Streams created and not destroyed.
    pub fn live_streams(&self) -> u64 {
        self.figure("fake_live_streams")
    }

    /// Events created and not destroyed.
    pub fn live_events(&self) -> u64 {
        self.figure("fake_live_events")
    }

    /// Calls made from a host function or with a dead handle.
    pub fn violations(&self) -> u64 {
        self.figure("fake_violations")
    }
}

/// A folder for `LD_LIBRARY_PATH` that keeps any real driver from loading.
pub fn no_driver() -> TempDir {
    let folder = TempDir::new().expect("a temporary folder");
    for name in ["libcuda.so", "libcuda.so.1"] {
        fs::write(folder.path().join(name), "").expect("a writable folder");
    }
    folder
}
