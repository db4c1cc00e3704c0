//! Plugins that are old, new, broken or no plugins, and what crosses the table.

#![cfg(unix)]

mod build;

use std::path::{Path, PathBuf};
use std::process::Command;

use device_sync_core::backend::{EventOptions, StreamOptions};
use device_sync_core::{
    Capabilities, Device, DeviceGuard, DeviceGuardImpl, Error, Event, EventFlags, Priority, Stream,
    registry,
};
use device_sync_plugin::{Plugin, PluginEventExt, PluginStreamExt};

fn altered(name: &str, define: &str) -> PathBuf {
    build::build(name, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/altered.c").as_ref(), &[define])
}

fn load(path: impl AsRef<Path>) -> Result<Plugin, Error> {
    // SAFETY: our own plugins, or files that do not load.
    unsafe { Plugin::load(path) }
}

fn device(name: &str, alter: &str) -> Device {
    registry::register(name, load(altered(name, &format!("ALTER={alter}"))).unwrap())
        .unwrap()
        .device(1)
        .unwrap()
}

#[test]
fn an_unfit_library_is_refused_by_name() {
    let cases = [
        ("NO_ENTRY", "it is no plugin, as it has no device_sync_plugin"),
        ("ALTER=t = NULL", "device_sync_plugin gave no table"),
        ("ALTER=t->abi_version = 2", "it has ABI version 2, and this program needs 1"),
        ("ALTER=t->name = NULL", "its table lacks the required entry name"),
        ("ALTER=t->block_event = NULL", "its table lacks the required entry block_event"),
        (
            "ALTER=t->size = offsetof(ds_plugin, query_event) + 3",
            "its table lacks the required entry query_event",
        ),
        ("ALTER=t->size = 0", "its table lacks the required entry name"),
        ("ALTER=t->open_gate = NULL", "its table has only one of hold and open_gate"),
        ("ALTER=t->set_device = set", "its table has only one of get_device and set_device"),
        ("ALTER=t->free_memory = NULL", "its table has some memory entries, but lacks free_memory"),
        (
            "ALTER=t->size = offsetof(ds_plugin, queue_fill)",
            "its table has some memory entries, but lacks queue_fill",
        ),
    ];
    for (number, (define, problem)) in cases.into_iter().enumerate() {
        let path = altered(&format!("unfit{number}"), define);
        assert_eq!(
            load(&path).unwrap_err().to_string(),
            format!("{} cannot be used: {problem}", path.display())
        );
    }
}

#[test]
fn nothing_is_searched_for_and_a_file_that_is_no_library_is_named() {
    for relative in ["libc.so.6", "./libthreads.so", ""] {
        assert!(load(relative).unwrap_err().to_string().contains("must be absolute"));
    }
    for path in ["/no/such/plugin.so", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")] {
        assert!(
            matches!(load(path), Err(Error::DriverNotFound { library, .. }) if &*library == path)
        );
    }
}

#[test]
fn a_table_from_an_older_header_loads_without_what_it_lacks() {
    let device = device("older", "t->size = offsetof(ds_plugin, create_stream_with_priority)");
    let (a, b) = (Stream::new(device).unwrap(), device.default_stream().unwrap());
    a.enqueue(|| ()).and(b.wait_stream(&a)).and(b.synchronize()).unwrap();
    assert_eq!(
        (device.capabilities(), device.name()),
        (Capabilities::empty(), Ok("threads".into()))
    );
    assert!(matches!(a.hold(), Err(Error::Unsupported { .. })));
    assert!(matches!(Event::on(device, EventFlags::TIMING), Err(Error::Unsupported { .. })));
}

#[test]
fn a_table_from_a_newer_header_loads_with_all_that_we_know() {
    let device = device("newer", "t->size = sizeof tables");
    assert_eq!(device.capabilities(), Capabilities::TIMING | Capabilities::GATES);
    assert_eq!(device.name().unwrap(), "second set of threads");
    assert_eq!(device.device_type().driver_version().unwrap().unwrap(), "1.0");
    assert!(!Stream::new(device).unwrap().plugin_stream().unwrap().is_null());
    assert!(!Event::on(device, EventFlags::empty()).unwrap().plugin_event().unwrap().is_null());
}

#[test]
fn priorities_flags_devices_handles_faults_and_error_text_cross_the_table() {
    let device = device(
        "full",
        "t->error_text = say; t->create_stream_with_priority = refuse_stream; t->create_event = pick_event; \
         t->get_device = get; t->set_device = set; t->ipc_handle = give; t->open_ipc_event = take; \
         t->is_fault = is_burnt; t->query_stream = burn",
    );
    let refused = Stream::builder(device).priority(Priority::Level(-3)).build().unwrap_err();
    assert_eq!(
        refused.to_string(),
        "create_stream_with_priority gave device 1 of 1, priority -3 (code -7)"
    );
    for (flags, said) in [
        (EventFlags::TIMING, "timing 1, blocking 0"),
        (EventFlags::BLOCKING, "timing 0, blocking 1"),
    ] {
        assert!(Event::on(device, flags).unwrap_err().to_string().contains(said));
    }
    let guard = DeviceGuard::new(device).unwrap();
    assert_eq!(
        (guard.original_device(), device.device_type().current_device()),
        (None, Ok(Some(device)))
    );

    let handle = Event::on(device, EventFlags::INTERPROCESS).unwrap().ipc_handle().unwrap();
    assert!(Event::from_ipc_handle(device, &handle).is_ok());
    assert!(matches!(Event::from_ipc_handle(device, &[0; 64]), Err(Error::InvalidHandle { .. })));
    assert!(
        matches!(Stream::new(device).unwrap().query(), Err(Error::DeviceFault(fault)) if fault.message == "on fire")
    );
}

#[test]
fn a_wait_for_the_device_leaves_out_later_work() {
    let device = device("later", "(void)0");
    let [a, b] = [(); 2].map(|()| Stream::new(device).unwrap());
    let first = a.hold().unwrap();
    let waiter = std::thread::spawn(move || device.synchronize());
    std::thread::sleep(std::time::Duration::from_millis(300));
    let (_later, deadline) =
        (b.hold().unwrap(), std::time::Instant::now() + std::time::Duration::from_secs(20));
    first.open();
    while !waiter.is_finished() {
        assert!(std::time::Instant::now() < deadline);
        std::thread::yield_now();
    }
}

#[test]
fn the_command_fails_a_plugin_that_is_wrong_has_no_device_or_is_none() {
    let passes = |file: &Path| {
        let mut kit = Command::new(env!("CARGO_BIN_EXE_device-sync-plugin-kit"));
        kit.arg(file).arg("ordering::a_consumer_runs_after").output().unwrap().status.success()
    };
    assert!(passes(&altered("right", "ALTER=(void)0")));
    assert!(!passes(&altered("wrong", "ALTER=t->block_event = never_wait")));
    assert!(!passes(&altered("empty", "ALTER=t->device_count = none")));
    assert!(!passes("no-such-file".as_ref()));
}

#[test]
fn safe_calls_to_the_backend_break_none_of_the_headers_promises() {
    let (device, foreign) = (
        device("strict", "t->record_event = t->block_event = forbidden"),
        device("foreign", "(void)0"),
    );
    let [ours, theirs] = [device, foreign].map(|it| it.device_type().downcast::<Plugin>().unwrap());
    let (plain, mut interprocess) = (EventOptions::default(), EventOptions::default());
    interprocess.flags = EventFlags::INTERPROCESS;
    let (event, stream) = (
        ours.create_event(1, &plain).unwrap(),
        ours.create_stream(0, &StreamOptions::default()).unwrap(),
    );
    let (their_event, their_stream) = (
        theirs.create_event(1, &plain).unwrap(),
        theirs.create_stream(1, &StreamOptions::default()).unwrap(),
    );
    let refused = [
        ours.create_stream(2, &StreamOptions::default()).map(drop),
        ours.create_event(1 << 32, &plain).map(drop),
        ours.create_event(0, &interprocess).map(drop),
        ours.device_name(2).map(drop),
        ours.exchange_device(2).map(drop),
        ours.synchronize_device(2),
        ours.record_event(&event, &stream).map(drop),
        ours.record_event(&event, &their_stream).map(drop),
        ours.record_event(&their_event, &stream).map(drop),
        ours.block_event(&event, &their_stream),
        ours.block_event(&their_event, &stream),
        ours.query_stream(&their_stream).map(drop),
        ours.hold(&their_stream).map(drop),
        ours.elapsed_ms(&event, &event).map(drop),
        ours.elapsed_ms(&event, &their_event).map(drop),
    ];
    assert!(refused.iter().all(Result::is_err), "{refused:?}");

    let (sender, heard) = std::sync::mpsc::channel();
    Stream::new(foreign)
        .unwrap()
        .enqueue(move || sender.send(theirs.query_event(&their_event)).unwrap())
        .unwrap();
    assert_eq!(heard.recv(), Ok(Err(Error::InsideHostFunction)));
}

#[test]
fn a_plugin_hears_once_that_exit_has_begun() {
    let mut kit = Command::new(env!("CARGO_BIN_EXE_device-sync-plugin-kit"));
    kit.arg(altered("parting", "ALTER=t->on_exit = farewell"))
        .arg("ordering::a_consumer_runs_after");
    assert_eq!(
        String::from_utf8(kit.output().unwrap().stdout).unwrap().matches("farewell").count(),
        1
    );
}

#[test]
fn a_uuid_and_levels_of_priority_cross_the_table() {
    let all = "t->create_stream_with_priority = any_priority; t->device_uuid = identify; \
               t->priority_range = levels; t->stream_priority = level";
    let up_to = |entry| device(entry, &format!("{all}; t->size = offsetof(ds_plugin, {entry})"));
    let high = |device| Stream::builder(device).priority(Priority::High).build()?.priority_level();
    let (full, older, oldest) =
        (device("levels", all), up_to("stream_priority"), up_to("device_uuid"));
    let uuid = full.uuid().unwrap().unwrap();
    assert_eq!((uuid.to_bytes(), full.device_type().device_by_uuid(uuid)), ([0xa1; 16], Ok(full)));
    assert_eq!((full.priority_range(), high(full)), (Ok(Some(-3..=1)), Ok(Some(-2))));
    assert_eq!(high(older), Ok(Some(-3)));
    assert_eq!(
        (oldest.uuid(), oldest.priority_range(), high(oldest)),
        (Ok(None), Ok(None), Ok(None))
    );
}

#[test]
fn a_missing_capability_names_the_entry_that_it_needs() {
    let refused =
        Stream::new(device("gateless", "t->hold = NULL; t->open_gate = NULL")).unwrap().hold();
    assert_eq!(
        refused.unwrap_err().to_string(),
        "this device does not offer GATES: the plugin's table has no hold; see Device::capabilities"
    );
}
