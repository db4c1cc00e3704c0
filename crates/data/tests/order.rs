//! Orders that the kit cannot set up, because its gates would record the uses before them.

use device_sync_core::backend::Progress;
use device_sync_core::{DeviceGuardImpl, Result, Stream, registry};
use device_sync_cpu::Cpu;
use device_sync_data::{StreamDataExt, Tracked};

#[test]
fn an_ended_use_does_not_stand_in_for_a_later_one_that_shares_its_record() -> Result<()> {
    let ty = registry::register("shared-record", Cpu::new())?;
    let (cpu, device) = (ty.downcast::<Cpu>()?, ty.device(0)?);
    let (source, reader) = (Stream::new(device)?, Stream::new(device)?);
    let [mut ended, mut pending] = [(); 2].map(Tracked::new);
    let fail = || std::panic::resume_unwind(Box::new("writer"));
    source.access(&mut ended).launch(|_| source.enqueue(fail))??;
    // The stream is asked, and not the value, so that the use is seen to end with no record.
    while source.query() == Ok(false) {}
    // Core sees no more of this hold than it would of a kernel.
    let kernel = source.access(&pending).launch(|_| cpu.hold(cpu.native_stream(&source)?))??;
    reader.access((&ended, &mut pending)).launch(|_| ())?;
    let has_waited = cpu.query_stream(cpu.native_stream(&reader)?)? == Progress::Pending;
    kernel.open();
    assert!(has_waited);
    Ok(())
}
