//! A trace past its limit. It is the one test here, since a trace takes in the whole process.

use device_sync_check::Trace;
use device_sync_core::{Stream, registry};
use device_sync_cpu::Cpu;

#[test]
fn entries_past_the_limit_are_counted_and_left_out() {
    let (trace, device) =
        (Trace::start(), registry::register("cpu", Cpu::new()).unwrap().device(0).unwrap());
    let stream = Stream::new(device).unwrap();
    (0..Trace::MAX_ENTRIES + 7).for_each(|_| drop(stream.mark()));
    stream.synchronize().unwrap();
    let mut file = Vec::new();
    trace.write(&mut file).unwrap();
    let file = String::from_utf8(file).unwrap();
    assert_eq!(file.matches("\"record\"").count(), Trace::MAX_ENTRIES);
    assert!(file.ends_with("\"otherData\":{\"leftOut\":7}}\n"));
}
