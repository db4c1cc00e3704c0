//! Filling the table at run time.

use std::env;
use std::path::{Path, PathBuf};

use device_sync_core::{Error, Result};
use device_sync_driver_api::Library;

use crate::abi::Table;

const OVERRIDE: &str = "DEVICE_SYNC_HIP_LIBRARY";

/// The newest first.
const NAMES: &[&str] = if cfg!(windows) {
    &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"]
} else {
    &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"]
};

pub(crate) fn load() -> Result<(Library, Table)> {
    let library = open()?;
    // SAFETY: the library is a HIP runtime.
    let table = unsafe { Table::load(&library) }?;
    Ok((library, table))
}

fn open() -> Result<Library> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let not_found = |library: &Path, detail: String| Error::DriverNotFound {
        library: library.display().to_string().into(),
        detail: detail.into(),
    };
    if let Some(path) = variable(OVERRIDE) {
        return open_file(&path)
            .map_err(|why| not_found(&path, format!("{why} (from {OVERRIDE})")));
    }
    // Two copies in one process would not know each other's streams.
    if let Some(library) = NAMES.iter().find_map(|name| already_loaded(name)) {
        return Ok(library);
    }
    let (folder, setting) = installed_in(cfg!(windows), variable);
    let paths = NAMES.iter().map(PathBuf::from).chain(NAMES.iter().map(|name| folder.join(name)));
    // A file that is there and does not load says more than those that are absent.
    let mut broken = None;
    for path in paths {
        match open_file(&path) {
            Ok(library) => return Ok(library),
            Err(why) if is_absent(&path, &why) => {}
            Err(why) => broken = broken.or(Some(not_found(&path, why))),
        }
    }
    let nowhere = format!(
        "no version of it is on the library path or in {}; install ROCm, or set {setting} or {OVERRIDE}",
        folder.display()
    );
    Err(broken.unwrap_or_else(|| not_found(Path::new(NAMES[NAMES.len() - 1]), nowhere)))
}

/// The folder that ROCm's installer puts the runtime in, and the variable that moves it.
fn installed_in(
    is_windows: bool,
    variable: impl Fn(&'static str) -> Option<PathBuf>,
) -> (PathBuf, &'static str) {
    let (setting, folder) = if is_windows { ("HIP_PATH", "bin") } else { ("ROCM_PATH", "lib") };
    let root = variable(setting).or_else(|| variable("ROCM_PATH"));
    (root.unwrap_or_else(|| "/opt/rocm".into()).join(folder), setting)
}

fn open_file(path: &Path) -> Result<Library, String> {
    // SAFETY: this runs the runtime's initializers, as linking to it would.
    unsafe { Library::open(path) }
}

/// The loader's message is all there is to tell a missing file from a missing dependency.
fn is_absent(path: &Path, why: &str) -> bool {
    cfg!(windows) || why.starts_with(&format!("{}: cannot open", path.display()))
}

fn already_loaded(name: &str) -> Option<Library> {
    // SAFETY: nothing is loaded, so no initializer runs.
    #[cfg(unix)]
    let library = unsafe {
        libloading::os::unix::Library::open(Some(name), libc::RTLD_NOLOAD | libc::RTLD_LAZY)
    };
    #[cfg(windows)]
    let library = libloading::os::windows::Library::open_already_loaded(name);
    Some(Library::new(name, library.ok()?.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_windows_looks_under_hip_path() {
        let both = |name: &str| Some(PathBuf::from(name));
        assert_eq!(installed_in(true, both), (Path::new("HIP_PATH").join("bin"), "HIP_PATH"));
        assert_eq!(installed_in(false, both), (Path::new("ROCM_PATH").join("lib"), "ROCM_PATH"));
        let rocm_alone = |name: &str| both(name).filter(|_| name == "ROCM_PATH");
        assert_eq!(installed_in(true, rocm_alone).0, Path::new("ROCM_PATH").join("bin"));
    }
}
