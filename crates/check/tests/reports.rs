//! What the checker says, and the edges that the corpus leaves out.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;

use device_sync_check::{Checker, Finding};
use device_sync_core::{Completion, Event, Result, Stream, defer, registry};
use device_sync_cpu::Cpu;

fn streams(backend: &str) -> [Stream; 2] {
    let device = registry::register(backend, Cpu::new()).unwrap().device(0).unwrap();
    ["upload", "compute"].map(|name| Stream::builder(device).name(name).build().unwrap())
}

#[test]
fn a_report_names_the_buffer_both_streams_both_lines_and_the_wait() {
    let (checker, [upload, compute]) = (Checker::new(), streams("a"));
    let (input, line) = (checker.buffer("input"), line!());
    for _ in 0..100 {
        input.range(16..).range(..48).write(&upload);
        input.range(32..=99).read(&compute);
    }
    let (first, second) =
        (format!("{}:{}:39", file!(), line + 2), format!("{}:{}:30", file!(), line + 3));
    let expected = format!(
        "the checker found 1 mistake
nothing orders two accesses to \"input\", bytes 32..64:
  written by {upload} at {first}
  read by {compute} at {second}
  fix: call `compute.wait_stream(&upload)` after queueing {first} and before queueing {second}"
    );
    assert_eq!(checker.check().unwrap_err().to_string(), expected);
    assert_eq!(format!("{:?}", checker.finish().unwrap_err()), expected);
}

#[test]
fn past_the_limit_findings_are_cut_off_and_the_report_says_so() {
    let (checker, [upload, compute]) = (Checker::new(), streams("b"));
    let buffers = Vec::from_iter(
        (0..=Checker::MAX_FINDINGS).map(|number| checker.buffer(number.to_string())),
    );
    buffers
        .iter()
        .for_each(|buffer| [&upload, &compute].into_iter().for_each(|stream| buffer.write(stream)));
    let report = checker.finish().unwrap_err();
    assert!(
        report.truncated && report.to_string().starts_with("the checker found over 1000 mistakes")
    );
}

#[test]
fn a_channel_out_of_host_work_needs_a_handoff() -> Result<()> {
    let [stream, _] = streams("c");
    for told in [false, true] {
        let (checker, (sender, heard)) = (Checker::new(), mpsc::channel());
        let (result, handoff) = (checker.buffer("result"), checker.handoff());
        let (theirs, their_handoff) = (result.clone(), handoff.clone());
        stream.enqueue(move || {
            (theirs.write_here(), their_handoff.send(), sender.send(()).unwrap()).0
        })?;
        heard.recv().unwrap();
        told.then(|| handoff.receive());
        result.read_here();
        assert_eq!(checker.finish().is_ok(), told);
    }
    Ok(())
}

#[test]
fn threads_count_as_one_host() -> Result<()> {
    let (checker, [stream, _]) = (Checker::new(), streams("d"));
    let buffer = checker.buffer("shared");
    buffer.write(&stream);
    std::thread::scope(|scope| {
        scope.spawn(|| stream.synchronize().map(|()| buffer.write_here())).join().unwrap()
    })?;
    buffer.read_here();
    assert_eq!(checker.finish(), Ok(()));
    Ok(())
}

#[test]
fn deferred_work_and_a_completions_callback_come_after_what_set_them_off() -> Result<()> {
    let (checker, [stream, _]) = (Checker::new(), streams("e"));
    let (buffer, first, last) = (checker.buffer("passed on"), Completion::new(), Completion::new());
    let ([a, b, c], [done, all_done]) =
        ([(); 3].map(|()| buffer.clone()), [first.clone(), last.clone()]);
    first.on_complete(move |_| (c.write_here(), all_done.set_finished().unwrap()).0)?;
    stream.enqueue(move || {
        (a.write_here(), defer(move || (b.write_here(), done.set_finished().unwrap()).0)).0
    })?;
    pollster::block_on(last)?;
    buffer.read_here();
    assert_eq!(checker.finish(), Ok(()));
    Ok(())
}

#[test]
fn work_behind_a_gate_that_stays_shut_is_checked_or_reported() -> Result<()> {
    let (checker, [upload, compute]) = (Checker::new(), streams("f"));
    let (buffer, _gate) = (checker.buffer("held"), compute.hold()?);
    compute.enqueue(|| ())?;
    buffer.read(&compute);
    buffer.write(&upload);
    let findings = checker.finish().unwrap_err().findings;
    assert!(
        matches!(findings[..], [Finding::NeverRan { .. }, Finding::Race { .. }]),
        "{findings:?}"
    );
    Ok(())
}

#[test]
fn a_buffer_dropped_before_the_gate_of_its_launch_opens_is_freed_in_use() -> Result<()> {
    let (checker, [stream, _]) = (Checker::new(), streams("g"));
    let gate = stream.hold()?;
    checker.buffer("early").read(&stream);
    gate.open();
    assert!(matches!(checker.finish().unwrap_err().findings[..], [Finding::FreedInUse { .. }]));
    Ok(())
}

#[test]
fn two_threads_that_share_a_stream_raise_no_alarm() -> Result<()> {
    let (checker, [producer, shared]) = (Checker::new(), streams("h"));
    let (buffer, done) = (checker.buffer("passed"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                shared.enqueue(|| ()).and(shared.synchronize()).unwrap()
            }
        });
        let round = |_| {
            let theirs = buffer.clone();
            buffer.write(&producer);
            shared
                .wait_stream(&producer)
                .and(shared.enqueue(move || theirs.read_here()))
                .and(shared.synchronize())
        };
        ((0..5000).try_for_each(round), done.store(true, Relaxed)).0
    })?;
    assert_eq!(checker.finish(), Ok(()));
    Ok(())
}

#[test]
fn finish_waits_for_deferred_work_and_for_all_that_no_gate_holds() -> Result<()> {
    let (checker, [stream, other]) = (Checker::new(), streams("i"));
    let (buffer, slow) =
        (checker.buffer("late"), || std::thread::sleep(std::time::Duration::from_millis(30)));
    std::thread::scope(|scope| scope.spawn(|| other.enqueue(slow)).join().unwrap())?;
    other.enqueue(|| ())?;
    stream.mark()?.on_complete(move |_| slow())?;
    buffer.write(&stream);
    let (_gate, theirs) = (stream.hold()?, buffer.clone());
    defer(move || theirs.write_here());
    assert!(matches!(checker.finish().unwrap_err().findings[..], [Finding::Race { .. }]));
    Ok(())
}

#[test]
fn a_dropped_streams_callbacks_stay_in_order() -> Result<()> {
    let (checker, [gone, other]) = (Checker::new(), streams("j"));
    let (buffer, marker) = (checker.buffer("in turn"), gone.mark()?);
    drop(gone);
    for _ in 0..2 {
        let (theirs, (sender, ran)) = (buffer.clone(), mpsc::channel());
        marker.on_complete(move |_| (theirs.write_here(), sender.send(()).unwrap()).0)?;
        ran.recv().unwrap();
        (0..1000).try_for_each(|_| other.mark().map(drop))?;
    }
    assert_eq!(checker.finish(), Ok(()));
    Ok(())
}

#[test]
fn each_wait_for_an_unrecorded_event_has_its_own_line_and_can_be_allowed() -> Result<()> {
    let [stream, _] = streams("k");
    for is_allowed in [false, true] {
        let checker =
            if is_allowed { Checker::new().allow_unrecorded_waits() } else { Checker::new() };
        let (event, line) = (Event::new(stream.device().device_type()), line!());
        event.block(&stream)?;
        event.block(&stream)?;
        let findings = checker.finish().err().map(|report| report.findings).unwrap_or_default();
        let lines = Vec::from_iter(findings.iter().map(|finding| match finding {
            Finding::NeverRecorded { site, .. } => (site.file(), site.line() - line),
            other => panic!("{other}"),
        }));
        assert_eq!(lines, if is_allowed { vec![] } else { vec![(file!(), 1), (file!(), 2)] });
    }
    Ok(())
}

#[test]
fn a_loops_first_round_may_wait_for_an_unrecorded_event() -> Result<()> {
    let (checker, [upload, compute]) = (Checker::new(), streams("l"));
    let (buffer, mut read) = (checker.buffer("x"), Event::new(upload.device().device_type()));
    for _ in 0..2 {
        read.block(&upload)?;
        buffer.write(&upload);
        compute.wait_stream(&upload)?;
        buffer.read(&compute);
        read.record(&compute)?;
    }
    assert_eq!(checker.finish(), Ok(()));
    Ok(())
}

#[test]
fn an_event_that_is_recorded_again_too_early_has_both_records_named() -> Result<()> {
    let [upload, compute] = streams("m");
    for keeps_marker in [false, true] {
        let (checker, other) = (Checker::new(), Stream::new(upload.device())?);
        let (buffer, mut done) = (checker.buffer("x"), Event::new(upload.device().device_type()));
        buffer.write(&upload);
        let (_, line) = (done.record(&upload)?, line!());
        let _marker = keeps_marker.then(|| done.marker());
        done.record(&other)?;
        done.block(&compute)?;
        buffer.read(&compute);
        let report = checker.finish().unwrap_err();
        let [Finding::Race { rerecord: Some(it), .. }] = report.findings[..] else {
            panic!("{report}")
        };
        assert_eq!((it.replaced.map(|it| it.line()), it.site.line()), (Some(line), line + 2));
        assert!(report.to_string().contains(&format!("recorded again at {}", it.site)));
    }
    Ok(())
}

#[test]
fn two_streams_of_one_name_are_told_apart_in_the_fix() {
    let (checker, [a, _], [b, _]) = (Checker::new(), streams("n"), streams("o"));
    let buffer = checker.buffer("x");
    [&a, &b].into_iter().for_each(|stream| buffer.write(stream));
    let fix = checker.finish().unwrap_err().findings[0].fix();
    assert!(fix.contains(&format!("`stream_{}.wait_stream(&stream_{})`", b.id(), a.id())), "{fix}");
}

#[test]
fn a_check_that_has_seen_no_access_fails() -> Result<()> {
    assert_eq!(Checker::new().finish().unwrap_err().findings, [Finding::NothingDeclared]);
    let (checker, [upload, compute]) = (Checker::new(), streams("p"));
    upload.enqueue(|| ()).and(compute.wait_stream(&upload))?;
    assert_eq!(checker.check(), Ok(()));
    assert_eq!(checker.finish().unwrap_err().findings, [Finding::NothingDeclared]);
    Ok(())
}
