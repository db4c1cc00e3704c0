//! Buffers on plugins that have memory, and on those that have none.

#![cfg(unix)]

mod build;

use std::path::Path;
use std::time::Duration;

use device_sync_core::backend::MemoryKind;
use device_sync_core::{Device, DeviceGuardImpl, Error, Result, Stream, registry};
use device_sync_data::{DeviceBuffer, DeviceMemoryExt, HostBuffer, StreamDataExt, Tracked};
use device_sync_plugin::{Plugin, PluginStreamExt};

fn load(name: &str, source: &str, defines: &[&str]) -> Result<Device> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(source);
    // SAFETY: our own plugins.
    let plugin = unsafe { Plugin::load(build::build(name, &source, defines)) }?;
    registry::register(name, plugin)?.device(1)
}

fn altered(name: &str, alter: &str) -> Result<Device> {
    load(name, "altered.c", &[&format!("ALTER={alter}")])
}

/// The folder `released` has the first header of ABI 1 and its example, which must never change.
#[test]
fn a_released_plugin_has_host_buffers_and_tracked_values_but_no_device_memory() -> Result<()> {
    let device = load("released", "released/threads.c", &[])?;
    let (a, b) = (Stream::new(device)?, Stream::new(device)?);
    assert!(!device.has_memory());
    assert_eq!(DeviceBuffer::<u8>::new(&a, 1).err(), Some(Error::NoDeviceMemory));
    assert!(matches!(a.native_handle(), Err(Error::NoNativeHandle { .. })));

    let (mut x, mut y) = (HostBuffer::zeroed(device, 3)?, HostBuffer::zeroed(device, 3)?);
    let (mut value, gate) = (Tracked::new(5), a.hold()?);
    a.fill(&mut x, 7)?;
    b.copy(&x, &mut y)?;
    let c = Stream::new(device)?;
    a.access(&mut value).launch(|mut value| value.replace(6))?;
    assert_eq!(c.access(&value).launch(|value| *value)?, 6);
    assert!(matches!(y.read_timeout(Duration::from_millis(20)), Err(Error::Timeout { .. })));
    assert!(!c.query()?);
    gate.open();
    assert_eq!(*y.read()?, [7; 3]);
    assert_eq!(value.into_inner()?, 6);
    Ok(())
}

#[test]
fn the_example_copies_and_fills_in_stream_order_and_across_devices() -> Result<()> {
    let device = altered("whole", "(void)0")?;
    let (a, b) = (Stream::new(device)?, Stream::new(device.device_type().device(0)?)?);
    let gate = a.hold()?;
    let mut x = DeviceBuffer::from_slice(&a, &[1_u32, 2, 3, 4])?;
    a.fill(x.slice_mut(1..3)?, 0x0102_0304)?;
    let mut y = DeviceBuffer::zeroed(&b, 4)?;
    b.copy(x.slice(2..)?, y.slice_mut(1..3)?)?;
    assert!(!b.query()?);
    gate.open();
    assert_eq!(y.to_vec(&b)?, [0, 0x0102_0304, 4, 0]);
    assert_eq!(a.access(&x).launch(|x| x.as_ptr())??.addr() % 256, 0);
    assert_eq!(a.native_handle()?, a.plugin_stream()?);
    Ok(())
}

#[test]
fn memory_is_counted_runs_out_and_goes_back() -> Result<()> {
    let device = altered("counted", "(void)0")?;
    let (stream, total) = (Stream::new(device)?, device.memory_info()?.total);
    let most = DeviceBuffer::<u8>::new(&stream, total / 4 * 3)?;
    assert_eq!(device.memory_info()?.free, total / 4);
    assert!(matches!(DeviceBuffer::<u8>::new(&stream, total / 2), Err(Error::OutOfMemory(_))));
    drop(most);
    device.empty_cache()?;
    assert_eq!(device.memory_info()?.free, total);
    Ok(())
}

#[test]
fn a_copy_tells_the_plugin_the_kind_of_each_end_with_its_device_current() -> Result<()> {
    let alter = "t->error_text = say; t->queue_copy = refuse_copy; t->get_device = get; t->set_device = set";
    let device = altered("kinds", alter)?;
    let stream = Stream::new(device)?;
    let (mut host, mut x) = (HostBuffer::<u16>::zeroed(device, 3)?, DeviceBuffer::new(&stream, 3)?);
    let said = |outcome: Result<()>| outcome.unwrap_err().to_string();
    assert!(said(stream.copy(&host, &mut x)).contains("6 bytes from kind 1 to kind 0 on 1"));
    assert!(said(stream.copy(&x, &mut host)).contains("6 bytes from kind 0 to kind 1 on 1"));
    Ok(())
}

#[test]
fn misaligned_memory_and_a_device_that_is_not_there_are_refused() -> Result<()> {
    let device = altered("misaligned", "t->allocate_memory = misalign")?;
    let refused = DeviceBuffer::<u8>::new(&Stream::new(device)?, 1).unwrap_err();
    assert!(refused.to_string().contains("not aligned to 256 bytes"), "{refused}");
    let plugin = device.device_type().downcast::<Plugin>()?;
    let absent =
        [plugin.allocate_memory(2, MemoryKind::Device, 1).err(), plugin.memory_info(2).err()];
    assert!(matches!(
        absent,
        [Some(Error::InvalidHandle { .. }), Some(Error::InvalidHandle { .. })]
    ));
    Ok(())
}
