//! Device names, and registering backends.

use device_sync::cpu::Cpu;
use device_sync::{DeviceSpec, DeviceType, Error, register, select};

fn spec(text: &str) -> DeviceSpec {
    text.parse().unwrap()
}

#[test]
fn an_index_round_trips_or_is_refused() {
    register("many", Cpu::with_devices(257)).unwrap();
    for index in [0, 127, 128, 255, 256] {
        let name = format!("many:{index}");
        assert_eq!(spec(&name).to_string(), name);
        assert_eq!(
            select(&name).map(|device| (device.index(), device.to_string())),
            Ok((index, name))
        );
    }
    for index in [257, 65_536, u32::MAX] {
        assert!(matches!(select(format!("many:{index}")), Err(Error::NoSuchDevice { .. })));
    }
    assert!(matches!(select("many:4294967296"), Err(Error::InvalidSpec { .. })));
}

#[test]
fn a_bad_name_says_what_is_wrong_and_what_is_accepted() {
    let cases = [
        ("cuda:0,1", "several devices"),
        ("cuda:1x", "digits alone"),
        ("cuda:", "missing"),
        ("cuda:-1", "no sign"),
        ("cuda:+1", "no sign"),
        ("cuda:01", "leading zero"),
        ("cuda:0:0", "digits alone"),
        ("cuda :0", "a letter followed by"),
        ("auto:0", "takes no index"),
        (":0", "empty"),
        ("", "empty"),
        ("cuda0", "one of: cuda, hip, cpu"),
        ("cdua", "one of: cuda, hip, cpu"),
    ];
    for (text, problem) in cases {
        let message = select(text).unwrap_err().to_string();
        let parts = [&format!("{text:?}"), problem, "auto, gpu, BACKEND or BACKEND:INDEX"];
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn case_space_and_aliases_give_the_clean_form() {
    for text in ["CUDA:0", " cuda:0 ", "cuda:0\r\n"] {
        assert_eq!(spec(text), spec("cuda:0"));
    }
    assert_eq!(spec("ROCm:0").to_string(), "hip:0");
    assert_eq!(select(spec(" CPU")), select("cpu:0"));
    assert_eq!(DeviceSpec::default(), spec("auto"));
}

#[test]
fn a_spec_is_a_string_to_serde() {
    assert_eq!(serde_json::to_string(&spec("CUDA:1")).unwrap(), "\"cuda:1\"");
    assert_eq!(serde_json::from_str::<DeviceSpec>("\"cuda:1\"").unwrap(), spec("cuda:1"));
    let by_uuid = "\"cuda:GPU-5f1c0e2a-7b3d-4c8e-9a61-0d2f4b6c8e1a\"";
    let read = serde_json::from_str::<DeviceSpec>(&by_uuid.to_uppercase()).unwrap();
    assert_eq!(serde_json::to_string(&read).unwrap(), by_uuid);
    assert!(
        serde_json::from_str::<DeviceSpec>("\"cuda:\"")
            .unwrap_err()
            .to_string()
            .contains("missing")
    );
}

#[test]
fn reserved_taken_and_malformed_names_cannot_be_registered() {
    for name in ["auto", "GPU", "", "a:b", "1st", &"x".repeat(33)] {
        assert!(
            matches!(register(name, Cpu::new()), Err(Error::InvalidBackendName { .. })),
            "{name}"
        );
    }
    for name in ["cpu", "CUDA"] {
        assert!(matches!(register(name, Cpu::new()), Err(Error::DuplicateBackend { .. })));
    }
    let longest = register(&"X".repeat(32), Cpu::new()).unwrap();
    assert_eq!(select("x".repeat(32)).unwrap().device_type(), longest);
}

#[test]
fn racing_registrations_of_one_name_have_one_winner() {
    let racers = [(); 8].map(|()| std::thread::spawn(|| register("raced", Cpu::new()).is_ok()));
    assert_eq!(racers.into_iter().map(|racer| u32::from(racer.join().unwrap())).sum::<u32>(), 1);
}

#[test]
fn the_device_count_has_a_limit() {
    let most = register("most", Cpu::with_devices(DeviceType::MAX_DEVICES)).unwrap();
    assert_eq!(most.device_count(), Ok(DeviceType::MAX_DEVICES));
    let more = register("more", Cpu::with_devices(usize::MAX)).unwrap();
    assert!(matches!(more.device_count(), Err(Error::TooManyDevices { .. })));
}

#[test]
fn an_error_quotes_only_the_start_of_a_huge_name() {
    let huge = "é".repeat(1 << 20);
    for error in [select(&huge).unwrap_err(), register(&huge, Cpu::new()).unwrap_err()] {
        let message = error.to_string();
        assert!(message.len() < 400 && message.contains("éé...\""), "{message}");
    }
}

#[test]
#[cfg(not(feature = "opencl"))]
fn a_backend_that_is_left_out_names_its_feature() {
    let message = select(" OpenCL:0").unwrap_err().to_string();
    assert!(message.contains("build device-sync with the feature \"opencl\""), "{message}");
    assert!(!select("vulkan").unwrap_err().to_string().contains("feature"));
}
