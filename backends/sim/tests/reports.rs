//! What the report of a failure says.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use device_sync_core::{DeviceType, Result, Stream};
use device_sync_data::{HostBuffer, StreamDataExt};
use device_sync_sim::Sim;

fn named<const N: usize>(ty: DeviceType, names: [&str; N]) -> [Stream; N] {
    names.map(|name| Stream::builder(ty.device(0).unwrap()).name(name).build().unwrap())
}

/// The place of the line in this file that ends in a comment of this one word.
fn line(word: &str) -> String {
    let is_it = |line: &str| line.ends_with(&format!("// {word}"));
    format!("{}:{}", file!(), include_str!("reports.rs").lines().position(is_it).unwrap() + 1)
}

/// Closures that set a value, and that require it to be set.
fn write_and_read() -> (impl Fn() + Send + 'static, impl Fn() + Send + 'static) {
    let (written, read) = {
        let value = Arc::new(AtomicU32::new(0));
        (Arc::clone(&value), value)
    };
    // This does not call the panic hook, which is slow with backtraces.
    let fail = || std::panic::resume_unwind(Box::new("not written"));
    (move || written.store(1, SeqCst), move || _ = (read.load(SeqCst) == 0).then(fail))
}

fn noise(streams: &[Stream]) -> Result<()> {
    streams.iter().cycle().take(9).try_for_each(|stream| stream.enqueue(|| ()))
}

/// Holds every failing seed among the first 16 to `expected`.
fn assert_shrunk(sim: Sim, expected: &[String], test: fn(DeviceType) -> Result<()>) {
    let failures =
        Vec::from_iter((0..16).filter_map(|seed| sim.clone().seed(seed).try_run(test).err()));
    assert!(failures.len() > 1);
    for failure in failures {
        assert_eq!(failure.decisions, expected, "{failure}");
        assert!(failure.to_string().contains(&expected[0]));
    }
}

#[test]
fn a_missing_wait_is_shrunk_to_the_two_pieces_that_it_would_order() {
    let expected =
        format!("\"compute\" ran {} before \"upload\" ran {}", line("read"), line("write"));
    assert_shrunk(Sim::new(), &[expected], |ty| {
        let (streams, (write, read)) =
            (named(ty, ["upload", "compute", "other"]), write_and_read());
        noise(&streams)?;
        streams[0].enqueue(write)?; // write
        noise(&streams)?;
        streams[1].enqueue(read)?; // read
        noise(&streams)?;
        streams[1].synchronize()
    });
}

#[test]
fn tracked_uses_are_named_by_the_users_lines() {
    let expected = format!("\"b\" ran {} before \"a\" ran {}", line("second"), line("first"));
    assert_shrunk(Sim::new(), &[expected], |ty| {
        let ([a, b], (write, read)) = (named(ty, ["a", "b"]), write_and_read());
        let shared = HostBuffer::<u8>::zeroed(a.device(), 1)?;
        a.access(&shared).run(move |_| write())?; // first
        b.access(&shared).run(move |_| read())?; // second
        b.synchronize()
    });
}

#[test]
fn a_host_that_looks_too_early_is_blamed_and_not_the_work_beside_it() {
    assert_shrunk(
        Sim::new(),
        &[format!("the host went on before \"a\" ran {}", line("early"))],
        |ty| {
            let (streams, (write, read)) = (named(ty, ["a", "b"]), write_and_read());
            streams[0].enqueue(write)?; // early
            noise(&streams[1..]).and_then(|()| streams[1].synchronize())?;
            read();
            noise(&streams)
        },
    );
}

#[test]
fn a_failure_after_a_deadline_names_the_timeout() {
    let expected = [
        format!("a wait for \"a\" to reach {} timed out", line("mark")),
        format!("the host went on before \"a\" ran {}", line("late")),
    ];
    assert_shrunk(Sim::new().stalls(), &expected, |ty| {
        let (streams, (write, read)) = (named(ty, ["a", "b"]), write_and_read());
        noise(&streams)?;
        streams[0].enqueue(write)?; // late
        let marker = streams[0].mark()?; // mark
        let _ = pollster::block_on(marker.timeout(Duration::from_secs(60)));
        read();
        Ok(())
    });
}

#[test]
fn a_failure_that_needs_no_decision_has_none_and_shrinking_can_be_turned_off() {
    let run = |sim: Sim| {
        let mut calls = 0;
        let failure = sim.try_run(|ty| {
            calls += 1;
            noise(&named(ty, ["a"])).and(Err(device_sync_core::Error::NotTimed))
        });
        assert!(failure.unwrap_err().decisions.is_empty());
        calls
    };
    assert_eq!([run(Sim::new()), run(Sim::new().no_shrinking())], [3, 1]);
}

#[test]
fn a_starved_stream_is_called_by_its_name() {
    let failure = Sim::new().seed(3).try_run(|ty| noise(&named(ty, ["a", "b"])).map(|()| panic!()));
    assert!(failure.unwrap_err().to_string().contains("in that schedule, \"b\" is starved"));
}

#[test]
fn a_closure_may_return_a_boxed_error() {
    let failure = Sim::new().try_run(|ty| -> Result<(), Box<dyn std::error::Error>> {
        Stream::new(ty.device("0".parse()?)?)?;
        Err("my own")?
    });
    assert_eq!(failure.unwrap_err().cause, "my own");
}
