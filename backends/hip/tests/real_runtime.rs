//! AMD's real runtime loads and answers, with or without a GPU, by whichever route this build uses.

use device_sync_core::Error;

#[test]
#[ignore = "needs libamdhip64; `cargo xtask hip` runs it"]
fn the_runtime_gives_its_version_and_devices_or_none() {
    let hip = device_sync_hip::device_type().unwrap();
    let count = hip.device_count();
    assert!(matches!(count, Ok(1..) | Err(Error::NoDevice { .. })), "{count:?}");
    let version = hip.driver_version().unwrap().unwrap();
    assert!(version.split_once('.').unwrap().0.parse::<u32>().unwrap() >= 5, "{version}");
    // SAFETY: neither is called.
    unsafe {
        device_sync_hip::symbol::<extern "C" fn()>("hipMalloc").unwrap();
        let missing = device_sync_hip::symbol::<extern "C" fn()>("hipNothing");
        assert!(matches!(missing, Err(Error::MissingSymbol { .. })));
    }
    println!("HIP {version}: {count:?}");
}
