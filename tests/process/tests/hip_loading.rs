//! Finding the HIP runtime, and runtimes that are missing, old or empty.

#![cfg(target_os = "linux")]

use std::ffi::OsStr;
use std::path::Path;
use std::{env, fs};

use device_sync::{
    Capabilities, Error, Event, EventFlags, Priority, Stream, backends, explain, select,
};
use device_sync_process_tests::{Fake, HIP_LIBRARY, in_own_process_with, no_driver};
use tempfile::TempDir;

const NAMES: [&str; 4] =
    ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"];
/// A copy without this is refused by name, which shows which file was taken.
const TELLTALE: &str = "hipEventQuery";

fn with_library(path: &Path, body: impl FnOnce()) {
    let no_cuda = no_driver();
    in_own_process_with(
        &[(HIP_LIBRARY, path.as_os_str()), ("LD_LIBRARY_PATH", no_cuda.path().as_os_str())],
        body,
    );
}

/// Runs `body` with `present` on the library path and a runtime under `ROCM_PATH`. Empty files hide
/// any runtime that this machine has.
fn with_search(present: &[&str], body: impl FnOnce()) {
    let (root, copy) = (TempDir::new().unwrap(), Fake::copy_without(&[TELLTALE], "hip.so"));
    let (path, rocm) = (root.path().join("path"), root.path().join("lib"));
    [&path, &rocm].into_iter().try_for_each(fs::create_dir).unwrap();
    fs::hard_link(copy.path().join("hip.so"), rocm.join(NAMES[1])).unwrap();
    for name in NAMES {
        match present.contains(&name) {
            true => fs::hard_link(copy.path().join("hip.so"), path.join(name)).unwrap(),
            false => fs::write(path.join(name), "").unwrap(),
        }
    }
    let variables = [
        (HIP_LIBRARY, OsStr::new("")),
        ("LD_LIBRARY_PATH", path.as_os_str()),
        ("ROCM_PATH", root.path().as_os_str()),
    ];
    in_own_process_with(&variables, body);
}

fn taken() -> String {
    match select("hip") {
        Err(Error::MissingSymbol { library, symbol }) if &*symbol == TELLTALE => {
            library.to_string()
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_newest_version_is_taken() {
    with_search(&NAMES[1..], || assert_eq!(taken(), NAMES[1]));
}

#[test]
fn the_bare_name_comes_before_rocm_path() {
    with_search(&NAMES[3..], || assert_eq!(taken(), NAMES[3]));
}

#[test]
fn rocm_path_comes_last() {
    with_search(&[], || {
        assert_eq!(taken(), format!("{}/lib/{}", env::var("ROCM_PATH").unwrap(), NAMES[1]))
    });
}

#[test]
fn a_copy_in_the_process_comes_before_a_newer_one() {
    let run = || {
        // A file of its own: the loader knows hard links for one library.
        let newer = Path::new(&env::var_os("LD_LIBRARY_PATH").unwrap()).join(NAMES[0]);
        fs::copy(Fake::path(), newer).unwrap();
        // SAFETY: our own library, which has no initializers.
        let _theirs = unsafe { libloading::Library::new(NAMES[2]) }.unwrap();
        assert_eq!(taken(), NAMES[2]);
    };
    with_search(&NAMES[2..3], run);
}

#[test]
fn a_file_that_does_not_load_is_named() {
    with_search(&[], || {
        fs::remove_dir_all(Path::new(&env::var_os("ROCM_PATH").unwrap()).join("lib")).unwrap();
        let error = select("hip").unwrap_err();
        assert!(
            matches!(&error, Error::DriverNotFound { library, .. } if &**library == NAMES[0]),
            "{error}"
        );
    });
}

#[test]
fn an_override_never_falls_back() {
    with_library(Path::new("/no/such/hip.so"), || {
        let error = select("hip").unwrap_err();
        assert!(matches!(error, Error::DriverNotFound { .. }));
        assert!(
            error.to_string().contains("/no/such/hip.so")
                && error.to_string().contains(HIP_LIBRARY)
        );
        assert_eq!(explain("auto").unwrap().skipped[1].1, error);
    });
}

#[test]
fn auto_takes_hip_where_there_is_no_cuda() {
    let copy = Fake::copy_without(&["cuInit"], "hip.so");
    with_library(&copy.path().join("hip.so"), || {
        assert_eq!(select("auto").unwrap().to_string(), "hip:0");
        assert_eq!(select("ROCm:1").unwrap().to_string(), "hip:1");
    });
}

#[test]
fn no_device_quotes_the_variables_and_keeps_the_version() {
    let (path, os) = (Fake::path(), OsStr::new);
    let variables = [
        (HIP_LIBRARY, path.as_os_str()),
        ("HIP_VISIBLE_DEVICES", os("-1")),
        ("ROCR_VISIBLE_DEVICES", os("")),
    ];
    in_own_process_with(&variables, || {
        Fake::install().set_devices(0);
        assert!(matches!(select("hip"), Err(Error::NoDevice { .. })));
        assert_eq!(
            backends()[1].to_string(),
            r#"hip (HIP 7.0): hip sees no device (HIP_VISIBLE_DEVICES="-1", ROCR_VISIBLE_DEVICES="")"#
        );
    });
}

#[test]
fn an_old_runtime_loses_only_the_features_that_it_lacks() {
    let lacking = [
        "hipEventElapsedTime",
        "hipIpcOpenEventHandle",
        "hipStreamCreateWithPriority",
        "hipStreamGetDevice",
        "hipStreamIsCapturing",
        "hipStreamWaitValue64",
    ];
    with_library(&Fake::copy_without(&lacking, "hip.so").path().join("hip.so"), || {
        let device = select("hip").unwrap();
        let (stream, other) = (Stream::new(device).unwrap(), Stream::new(device).unwrap());
        assert_eq!(device.capabilities(), Capabilities::empty());
        stream.enqueue(|| ()).and(other.wait_stream(&stream)).and(other.synchronize()).unwrap();
        for refused in [
            Event::on(device, EventFlags::TIMING).unwrap_err(),
            Event::on(device, EventFlags::INTERPROCESS).unwrap_err(),
            Stream::builder(device).priority(Priority::High).build().unwrap_err(),
            stream.hold().unwrap_err(),
        ] {
            assert!(matches!(refused, Error::Unsupported { .. }), "{refused}");
        }
    });
}
