//! A program that `cargo xtask package` builds outside the checkout.

use device_sync::{Error, Stream};
use device_sync_check::Checker;
use device_sync_sim::Sim;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (device, checker) = (device_sync::select("auto")?, Checker::new());
    let (first, second, buffer) = (Stream::new(device)?, Stream::new(device)?, checker.buffer("x"));
    buffer.write(&first);
    second.wait_stream(&first)?;
    buffer.read(&second);
    second.synchronize()?;
    checker.finish()?;
    Sim::new().seeds(3).try_run(|ty| Stream::new(ty.device(0)?)?.enqueue(|| ()))?;
    assert!(!matches!(device_sync::select("opencl"), Err(Error::UnknownBackend { .. })));
    println!("a program outside the checkout ran on {device}");
    Ok(())
}
