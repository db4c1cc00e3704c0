//! The timeline's file. It is the one test here, since a trace takes in the whole process.

use std::thread;
use std::time::Duration;

use device_sync_check::Trace;
use device_sync_core::{Stream, registry};
use device_sync_cpu::Cpu;
use serde_json::Value;

const NASTY: &str = "a \"quoted\" \\ name\n\u{1} 🚀";

fn read(trace: &Trace) -> Value {
    let mut bytes = Vec::new();
    trace.write(&mut bytes).unwrap();
    serde_json::from_slice(&bytes).unwrap()
}

#[test]
fn tracks_spans_and_arrows_have_the_times_at_which_the_streams_got_there()
-> device_sync_core::Result<()> {
    let (trace, device) = (Trace::start(), registry::register("cpu", Cpu::new())?.device(0)?);
    assert_eq!(read(&trace)["traceEvents"], Value::Array(Vec::new()));
    let [a, b] = [NASTY, "b"].map(|name| Stream::builder(device).name(name).build().unwrap());
    let (gate, span) = (a.hold()?, trace.span(&a, NASTY));
    a.enqueue(|| thread::sleep(Duration::from_millis(5)))?;
    drop(span);
    let marker = a.mark()?;
    b.wait(&marker).and(b.wait(&marker))?;
    assert_eq!(read(&trace)["otherData"]["leftOut"], 5);
    thread::sleep(Duration::from_millis(5));
    gate.open();
    device.synchronize()?;

    let file = read(&trace);
    let all = |key: &str, value: &str| {
        Vec::from_iter(
            file["traceEvents"].as_array().unwrap().iter().filter(|event| event[key] == value),
        )
    };
    let number = |event: &Value, key: &str| event[key].as_f64().unwrap();
    assert_eq!(
        Vec::from_iter(all("name", "thread_name").iter().map(|it| &it["args"]["name"])),
        [NASTY, "b"]
    );
    let (span, work) = (all("name", NASTY)[0], all("name", "host work")[0]);
    assert!(
        number(span, "ts") >= 4000.0
            && number(span, "dur") >= 5000.0
            && number(work, "dur") >= 5000.0
    );
    assert_eq!((all("ph", "s").len(), all("ph", "f").len()), (2, 2));
    for (from, to) in all("ph", "s").into_iter().zip(all("ph", "f")) {
        assert!(from["id"] == to["id"] && from["tid"] == a.id().get() && to["tid"] == b.id().get());
        assert!(
            number(span, "ts") + 4000.0 < number(from, "ts")
                && number(from, "ts") <= number(to, "ts")
        );
    }
    assert_eq!(file["otherData"]["leftOut"], 0);
    assert!(trace.save("/no/such/folder/trace.json").is_err());
    Ok(())
}
