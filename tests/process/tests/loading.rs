//! Drivers that are missing, stubs, old or empty, and choosing a device among them.

#![cfg(target_os = "linux")]

use std::ffi::OsStr;

use device_sync::{
    Capabilities, DeviceSpec, Error, Event, EventFlags, Priority, Stream, backends, default_device,
    explain, select,
};
use device_sync_process_tests::{Fake, in_own_process, in_own_process_with, no_driver};

/// The one error that `cuda` gives, `auto` keeps as its reason and `backends` reports.
fn why_no_cuda() -> Error {
    let error = select("cuda").unwrap_err();
    let selection = explain("auto").unwrap();
    assert_eq!(selection.device, select("cpu").unwrap());
    let reasons = backends().into_iter().filter_map(|it| Some((it.device_type, it.devices.err()?)));
    assert_eq!(selection.skipped, reasons.collect::<Vec<_>>());
    assert_eq!(backends()[0].devices, Err(error.clone()));
    assert!(selection.to_string().contains(&error.to_string()));
    let gpu = select("gpu").unwrap_err();
    assert!(
        matches!(gpu, Error::NothingWorks { .. }) && gpu.to_string().contains(&error.to_string())
    );
    error
}

#[test]
fn no_driver_is_its_own_error() {
    in_own_process_with(&[("LD_LIBRARY_PATH", no_driver().path().as_os_str())], || {
        assert!(matches!(why_no_cuda(), Error::DriverNotFound { .. }));
        assert_eq!(backends()[0].driver_version, None);
    });
}

#[test]
fn a_stub_is_its_own_error() {
    in_own_process(|| {
        Fake::install().fail_next("cuInit", 34);
        assert!(matches!(why_no_cuda(), Error::StubDriver { .. }));
    });
}

#[test]
fn a_missing_symbol_is_named() {
    in_own_process(|| {
        Fake::install_without(&["cuStreamWaitEvent"]);
        assert!(
            matches!(why_no_cuda(), Error::MissingSymbol { symbol, .. } if &*symbol == "cuStreamWaitEvent")
        );
    });
}

fn no_device_with(hidden: &str) {
    in_own_process_with(&[("CUDA_VISIBLE_DEVICES", OsStr::new(hidden))], || {
        Fake::install().set_devices(0);
        let error = why_no_cuda();
        assert!(matches!(error, Error::NoDevice { .. }));
        assert_eq!(
            error.to_string(),
            format!("cuda sees no device (CUDA_VISIBLE_DEVICES=\"{hidden}\")")
        );
        assert_eq!(backends()[0].driver_version.as_deref(), Some("12.8"));
    });
}

#[test]
fn no_device_quotes_an_empty_variable() {
    no_device_with("");
}

#[test]
fn no_device_quotes_a_negative_variable() {
    no_device_with("-1");
}

#[test]
fn the_driver_does_the_counting() {
    in_own_process_with(&[("CUDA_VISIBLE_DEVICES", OsStr::new("GPU-8932f937"))], || {
        Fake::install().set_devices(1);
        assert_eq!(select("cuda").unwrap().to_string(), "cuda:0");
        assert_eq!(
            select("cuda:3").unwrap_err().to_string(),
            "cuda:3 does not exist: 1 device is visible (CUDA_VISIBLE_DEVICES=\"GPU-8932f937\")"
        );
    });
}

#[test]
fn any_other_failure_to_start_gives_the_drivers_words() {
    in_own_process(|| {
        Fake::install().fail_next("cuInit", 803);
        assert!(matches!(why_no_cuda(), Error::Driver(e) if e.code == 803 && e.call == "cuInit"));
    });
}

#[test]
fn an_old_driver_loses_only_the_features_that_it_lacks() {
    in_own_process(|| {
        Fake::install_without(&[
            "cuEventElapsedTime",
            "cuStreamWaitValue64_v2",
            "cuStreamCreateWithPriority",
        ]);
        let device = select("cuda").unwrap();
        let stream = Stream::new(device).unwrap();
        stream.enqueue(|| ()).unwrap();
        stream.mark().unwrap().wait().unwrap();
        let missing = [
            (Event::on(device, EventFlags::TIMING).unwrap_err(), Capabilities::TIMING),
            (stream.hold().unwrap_err(), Capabilities::GATES),
            (device.pool_stream(Priority::High).unwrap_err(), Capabilities::PRIORITIES),
        ];
        for (error, ability) in missing {
            assert_eq!(error, Error::unsupported(ability));
        }
    });
}

#[test]
fn auto_passes_over_a_gpu_that_refuses_a_context() {
    in_own_process(|| {
        let fake = Fake::install();
        fake.fail_next("cuDevicePrimaryCtxRetain", 2);
        let selection = explain("auto").unwrap();
        assert_eq!(selection.device.to_string(), "cuda:1");
        assert!(selection.to_string().contains("CUDA_ERROR_OUT_OF_MEMORY"));
        assert_eq!(fake.initialised(), [1]);
        assert_eq!(selection.device.device_type().current_device(), Ok(None));
        assert_eq!(select("gpu").unwrap().to_string(), "cuda:0");
        assert_eq!(select("gpu:1").unwrap().to_string(), "cuda:1");
    });
}

#[test]
fn nothing_starts_before_it_is_needed() {
    in_own_process(|| {
        let fake = Fake::install();
        "cuda:1".parse::<DeviceSpec>().unwrap();
        Stream::new(select("cpu").unwrap()).unwrap();
        assert_eq!(fake.calls("cu"), 0);
        select("cuda:1").unwrap();
        assert!(backends()[0].to_string().contains("cuda:1  Fake GPU"));
        assert_eq!(fake.initialised(), []);
    });
}

#[test]
fn the_default_device_follows_the_variable() {
    in_own_process_with(&[("DEVICE_SYNC_DEVICE", OsStr::new(" CUDA:1\r\n"))], || {
        Fake::install();
        assert_eq!(default_device().unwrap().to_string(), "cuda:1");
    });
}

#[test]
fn an_empty_variable_is_as_unset() {
    in_own_process_with(&[("DEVICE_SYNC_DEVICE", OsStr::new(""))], || {
        Fake::install();
        assert_eq!(default_device().unwrap().to_string(), "cuda:0");
    });
}

#[test]
fn a_variable_that_is_not_text_is_an_error() {
    let bytes = std::os::unix::ffi::OsStrExt::from_bytes(b"cuda\xff");
    in_own_process_with(&[("DEVICE_SYNC_DEVICE", bytes)], || {
        assert!(matches!(default_device(), Err(Error::InvalidSpec { .. })));
    });
}

const SECOND_UUID: &str = "GPU-0f1c0e2a-7b3d-4c8e-9a61-0d2f4b6c8e01";

#[test]
fn a_uuid_chooses_its_device_and_initialises_none() {
    let name = format!("cuda:{SECOND_UUID}");
    in_own_process_with(&[("DEVICE_SYNC_DEVICE", OsStr::new(&name))], || {
        let (fake, device) = (Fake::install(), default_device().unwrap());
        assert_eq!(
            (device.index(), &*device.uuid().unwrap().unwrap().to_string()),
            (1, SECOND_UUID)
        );
        assert_eq!(
            [select(name.to_uppercase()), select(name.to_lowercase())],
            [Ok(device), Ok(device)]
        );
        assert!(backends()[0].to_string().ends_with(SECOND_UUID));
        assert_eq!(fake.initialised(), []);
        assert_eq!(select(format!("gpu:{SECOND_UUID}")), Ok(device));
    });
}

#[test]
fn an_unknown_uuid_is_an_error_that_lists_those_there_are() {
    in_own_process(|| {
        Fake::install();
        let unknown = SECOND_UUID.replace("01", "ff");
        let error = select(format!("cuda:{unknown}")).unwrap_err();
        assert!(matches!(error, Error::NoSuchUuid { .. }));
        assert!(error.to_string().contains(&format!("cuda:1 is {SECOND_UUID}")), "{error}");
        assert!(matches!(select(format!("gpu:{unknown}")), Err(Error::NothingWorks { .. })));
        assert!(matches!(select(format!("cpu:{SECOND_UUID}")), Err(Error::NoSuchUuid { .. })));
    });
}

#[test]
fn a_stream_tells_the_level_that_the_driver_gave_it() {
    in_own_process(|| {
        let (fake, device) = (Fake::install(), select("cuda:1").unwrap());
        assert_eq!((device.priority_range(), fake.initialised()), (Ok(Some(-5..=0)), vec![1]));
        let pooled = device.pool_stream(Priority::High).unwrap();
        assert_eq!((pooled.priority(), pooled.priority_level()), (Priority::High, Ok(Some(-5))));
    });
}

#[test]
fn a_driver_without_uuids_ranges_or_green_contexts_still_works() {
    in_own_process(|| {
        Fake::install_without(&[
            "cuDeviceGetUuid_v2",
            "cuCtxGetStreamPriorityRange",
            "cuStreamGetGreenCtx",
        ]);
        let device = select("cuda").unwrap();
        assert_eq!((device.uuid(), device.priority_range()), (Ok(None), Ok(None)));
        assert_eq!(device.pool_stream(Priority::High).unwrap().priority_level(), Ok(Some(-5)));
    });
}

#[test]
fn a_gpu_that_denies_interprocess_events_offers_none_and_says_why() {
    in_own_process_with(&[("FAKE_ATTRIBUTE_125", OsStr::new("0"))], || {
        Fake::install();
        let error = Event::on(select("cuda").unwrap(), EventFlags::INTERPROCESS).unwrap_err();
        assert_eq!(error, Error::unsupported(Capabilities::IPC));
        assert!(error.to_string().contains("IPC: the driver reports that"), "{error}");
    });
}

#[test]
fn a_driver_too_old_to_be_asked_keeps_its_interprocess_events() {
    in_own_process_with(&[("FAKE_ATTRIBUTE_125", OsStr::new("unknown"))], || {
        Fake::install();
        assert!(select("cuda").unwrap().capabilities().contains(Capabilities::IPC));
    });
}
