//! The checker sees tracked data with no declaration.

use std::sync::{Mutex, MutexGuard, mpsc};

use device_sync_check::{AccessKind, Checker, Finding, Place};
use device_sync_core::observe::unobserved;
use device_sync_core::{Result, Stream, registry};
use device_sync_cpu::Cpu;
use device_sync_data::{DeviceBuffer, DeviceMemoryExt, HostBuffer, StreamDataExt, Tracked};

/// A checker sees all tracked data, so a race that one test stages would show in the others.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn streams(backend: &str) -> [Stream; 2] {
    let device = registry::register(backend, Cpu::new()).unwrap().device(0).unwrap();
    ["upload", "compute"].map(|name| Stream::builder(device).name(name).build().unwrap())
}

#[test]
fn a_wait_that_is_hidden_from_the_checker_is_a_race_between_the_users_lines() -> Result<()> {
    let (_turn, checker, [upload, compute]) = (alone(), Checker::new(), streams("hidden"));
    let (mut x, line) = (DeviceBuffer::<u32>::new(&upload, 8)?, line!());
    upload.fill(x.slice_mut(..4)?, 1)?;
    // This makes the wait, so the uses after it need none.
    unobserved(|| compute.access(&x).launch(|_| ()))?;
    compute.access(x.slice(4..)?).launch(|_| ())?;
    checker.check().unwrap();
    compute.access(x.slice(2..)?).launch(|_| ())?;

    let report = checker.finish().unwrap_err();
    let [Finding::Race { buffer, bytes, first, second, .. }] = &report.findings[..] else {
        panic!("{report}")
    };
    assert!(buffer.starts_with(&format!("the DeviceBuffer made at {}:{line}:", file!())));
    assert_eq!(*bytes, Some(8..16));
    assert_eq!(
        [first, second].map(|it| (it.actor.place(), it.kind, it.site.file(), it.site.line())),
        [
            (Place::Stream(upload.id()), AccessKind::Write, file!(), line + 1),
            (Place::Stream(compute.id()), AccessKind::Read, file!(), line + 6)
        ]
    );
    Ok(())
}

#[test]
fn a_hidden_wait_of_the_host_is_a_race_too() -> Result<()> {
    let (_turn, checker, [stream, _]) = (alone(), Checker::new(), streams("host"));
    let mut value = Tracked::new(());
    stream.access(&mut value).launch(|_| ())?;
    unobserved(|| value.write().map(drop))?;
    let (_, line) = (value.read()?, line!());
    let report = checker.finish().unwrap_err();
    let [Finding::Race { second, .. }] = &report.findings[..] else { panic!("{report}") };
    assert_eq!((second.actor.place(), second.site.line()), (Place::Host, line));
    Ok(())
}

#[test]
fn a_pipeline_over_two_backends_with_reused_blocks_gives_no_finding() -> Result<()> {
    let (_turn, checker) = (alone(), Checker::new());
    let ([upload, compute], [download, _]) = (streams("near"), streams("far"));
    let mut batch = HostBuffer::<u32>::zeroed(upload.device(), 64)?;
    let (mut out, mut state) = (HostBuffer::zeroed(download.device(), 64)?, Tracked::new(0));
    for round in 0..300 {
        batch.write()?.fill(round);
        let mut x = DeviceBuffer::new(&upload, 64)?;
        upload.copy(&batch, &mut x)?;
        compute.access(&mut x).run(|x| x[0] += 1)?;
        [&upload, &compute, &download][round as usize % 3].access(&mut state).launch(|_| ())?;
        download.copy(&x, &mut out)?;
        drop(x);
        if round % 5 == 0 {
            pollster::block_on(out.ready())?;
        }
        if round % 2 == 0 {
            assert_eq!(out.read()?[..2], [round + 1, round]);
        }
    }
    state.into_inner()?;
    assert!(upload.device().memory_stats().peak_allocated < 1024);
    checker.finish().unwrap();
    Ok(())
}

#[test]
fn a_use_orders_what_the_user_declares() -> Result<()> {
    let (_turn, checker, [upload, compute]) = (alone(), Checker::new(), streams("mixed"));
    let (theirs, mut token) = (checker.buffer("theirs"), Tracked::new(()));
    upload.access(&mut token).launch(|_| theirs.write(&upload))?;
    compute.access(&token).launch(|_| theirs.read(&compute))?;
    pollster::block_on(token.ready())?;
    theirs.write_here();
    checker.finish().unwrap();
    Ok(())
}

#[test]
fn a_buffer_that_a_callback_writes_and_sends_back_needs_no_handoff() -> Result<()> {
    let (_turn, checker, [a, b]) = (alone(), Checker::new(), streams("sent"));
    let (mut x, (sender, heard)) = (HostBuffer::<u8>::zeroed(a.device(), 1)?, mpsc::channel());
    a.fill(&mut x, 1)?;
    a.mark()?.on_complete(move |_| {
        x.write().unwrap()[0] += 1;
        sender.send(x).unwrap();
    })?;
    let mut x = heard.recv().unwrap();
    b.access(&mut x).run(|x| x[0] += 1)?;
    assert_eq!(*x.read()?, [3]);
    checker.finish().unwrap();
    Ok(())
}

#[test]
fn uses_on_a_stream_that_has_failed_give_no_finding() -> Result<()> {
    let (_turn, checker, [failed, good]) = (alone(), Checker::new(), streams("failed"));
    let mut x = HostBuffer::<u8>::zeroed(good.device(), 1)?;
    failed.access(&mut x).run(|_| panic!("on purpose"))?;
    assert!(failed.synchronize().is_err() && x.read().is_err());
    failed.fill(&mut x, 1)?;
    good.fill(&mut x, 2)?;
    assert_eq!(*x.read()?, [2]);
    checker.finish().unwrap();
    Ok(())
}
