//! The list of waits that other waits imply.

use std::collections::BTreeSet;

use device_sync_check::{Checker, NeedlessWaits};
use device_sync_core::{Result, Stream, registry};
use device_sync_cpu::Cpu;
use device_sync_data::{StreamDataExt, Tracked};
use fastrand::Rng;

fn streams<const N: usize>(backend: &str) -> [Stream; N] {
    let device = registry::register(backend, Cpu::new()).unwrap().device(0).unwrap();
    [(); N].map(|()| Stream::new(device).unwrap())
}

fn lines(needless: &NeedlessWaits) -> Vec<u32> {
    needless.list().iter().map(|wait| wait.site.line()).collect()
}

#[test]
fn a_line_is_listed_if_every_wait_of_it_is_implied() -> Result<()> {
    let (checker, [a, b, c, d]) = (Checker::new(), streams("loop"));
    let (needless, weights, x) =
        (checker.needless_waits(), checker.buffer("w"), checker.buffer("x"));
    weights.write(&d);
    let line = line!();
    for _ in 0..5 {
        a.wait_stream(&d)?; // The first round needs it.
        a.wait_stream(&c)?;
        x.write(&a);
        b.wait_stream(&a)?;
        x.write(&b);
        c.wait_stream(&a)?; // The next wait implies it.
        c.wait_stream(&b)?;
        c.wait_stream(&b)?; // The last wait implies it.
        x.read(&c);
    }
    checker.finish().unwrap();
    assert_eq!(lines(&needless), [line + 7, line + 9]);
    let first = &needless.list()[0];
    let expected = format!("{}: other waits imply this wait of {c}, which ran 5 times", first.site);
    assert_eq!(first.to_string(), expected);
    Ok(())
}

#[test]
fn waits_that_the_host_the_library_or_the_default_stream_depend_on_are_not_listed() -> Result<()> {
    let (checker, [a, b, c]) = (Checker::new(), streams("kept"));
    let (needless, mut value) = (checker.needless_waits(), Tracked::new(()));
    a.access(&mut value).launch(|_| ())?;
    b.wait_stream(&a)?;
    b.enqueue(|| ())?;
    b.access(&value).launch(|_| ())?;
    c.wait_stream(&a)?;
    c.synchronize()?;
    c.wait_stream(&b)?;
    let default = a.device().default_stream()?;
    default.wait_stream(&a)?;
    default.wait_stream(&a)?;
    assert_eq!(lines(&needless), [0; 0]);
    Ok(())
}

/// Waits from one of several lines, and returns the line.
#[rustfmt::skip]
fn wait(way: usize, a: &Stream, b: &Stream) -> u32 {
    match way {
        0 => { a.wait_stream(b).unwrap(); line!() }
        1 => { a.wait_stream(b).unwrap(); line!() }
        2 => { a.wait_stream(b).unwrap(); line!() }
        3 => { a.wait_stream(b).unwrap(); line!() }
        4 => { a.wait_stream(b).unwrap(); line!() }
        5 => { a.wait_stream(b).unwrap(); line!() }
        6 => { a.wait_stream(b).unwrap(); line!() }
        _ => { a.wait_stream(b).unwrap(); line!() }
    }
}

#[test]
fn all_listed_lines_can_go_together_and_no_work_loses_its_order() {
    let (streams, mut listed) = (streams::<3>("random"), 0);
    for seed in 0..300 {
        let (checker, mut rng) = (Checker::new(), Rng::with_seed(seed));
        let (needless, x) = (checker.needless_waits(), checker.buffer("x"));
        // Each is work on a stream, or its wait for another from a line.
        let steps = Vec::from_iter((0..16).map(|step| {
            let (a, b) = (rng.usize(..3), rng.usize(..3));
            let waits = rng.u8(..3) > 0;
            (!waits).then(|| x.read(&streams[a]));
            (a, waits.then(|| (b, wait(step % 8, &streams[a], &streams[b]))))
        }));
        let pasts = |without: &[u32]| {
            let mut pasts = vec![BTreeSet::new(); 3];
            let mut of_work = Vec::new();
            for (step, &(a, wait)) in steps.iter().enumerate() {
                match wait {
                    Some((_, line)) if without.contains(&line) => {}
                    Some((b, _)) => pasts[a] = &pasts[a] | &pasts[b],
                    None => of_work.push((pasts[a].insert(step), pasts[a].clone())),
                }
            }
            (of_work, pasts)
        };
        assert_eq!(pasts(&lines(&needless)), pasts(&[]), "seed {seed}");
        listed += lines(&needless).len();
    }
    assert!(listed > 300, "{listed} lines were listed, which tests little");
}
