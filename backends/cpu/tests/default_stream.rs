//! The default stream forgets idle blocking streams, and must never forget a busy one.

use std::time::Duration;

use device_sync_core::{Error, Result, Stream, registry};
use device_sync_cpu::Cpu;

#[test]
fn a_blocking_stream_counts_again_however_it_was_last_found_idle() -> Result<()> {
    let device = registry::register("relisted", Cpu::new())?.device(0)?;
    let (default, blocking) = (device.default_stream()?, || Stream::builder(device).blocking(true));
    let (busy, idle) = (blocking().build()?, blocking().build()?);
    let looks: [fn(&Stream) -> Result<()>; 3] =
        [|it| it.query().map(drop), Stream::synchronize, |it| it.mark()?.wait()];
    for look in looks.into_iter().cycle().take(6) {
        look(&default)?;
        let gate = busy.hold()?;
        idle.enqueue(|| ()).and_then(|()| idle.synchronize())?;
        // A query must leave the busy stream for the next query, and for the record after that.
        assert_eq!([default.query()?, default.query()?], [false; 2]);
        let waited = default.mark()?.wait_timeout(Duration::from_millis(1));
        assert!(matches!(waited, Err(Error::Timeout { .. })), "{waited:?}");
        assert!(!default.query()?);
        gate.open();
        device.synchronize()?;
        busy.enqueue(|| ()).and_then(|()| busy.synchronize())?;
    }
    Ok(())
}
