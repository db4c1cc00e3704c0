//! Wrong programs. Each is its own corrected twin when `lab.fixed` is set.

use device_sync_core::{Completion, Marker, Result, Stream};

use crate::lab::Lab;

pub(crate) fn a_consumer_with_no_wait(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x) = (lab.streams(), lab.cell());
    x.set(&a, 1)?;
    lab.fix(|| b.wait_stream(&a))?;
    x.expect(&b, 1)?;
    b.synchronize().and(a.synchronize())
}

pub(crate) fn a_host_read_before_synchronize(lab: &Lab<'_>) -> Result<()> {
    let ([a], x) = (lab.streams(), lab.cell());
    x.set(&a, 1)?;
    lab.fix(|| a.synchronize())?;
    x.expect_here(1);
    a.synchronize()
}

pub(crate) fn a_buffer_reused_while_another_stream_reads_it(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x) = (lab.streams(), lab.cell());
    x.set(&a, 1).and(b.wait_stream(&a)).and(x.expect(&b, 1))?;
    lab.fix(|| a.wait_stream(&b))?;
    x.set(&a, 2)?;
    lab.device().synchronize()
}

pub(crate) fn block_before_record(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x, mut done) = (lab.streams(), lab.cell(), lab.event());
    x.set(&a, 1)?;
    lab.fix(|| done.record(&a))?;
    done.block(&b).and(done.record(&a)).and(x.expect(&b, 1))?;
    lab.device().synchronize()
}

pub(crate) fn record_before_the_work(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x, mut done) = (lab.streams(), lab.cell(), lab.event());
    done.record(&a).and(x.set(&a, 1))?;
    lab.fix(|| done.record(&a))?;
    done.block(&b).and(x.expect(&b, 1))?;
    lab.device().synchronize()
}

pub(crate) fn record_once_in_a_loop(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x, mut done) = (lab.streams(), lab.cell(), lab.event());
    for round in 1..=3 {
        a.wait_stream(&b).and(x.set(&a, round))?;
        if lab.fixed { done.record(&a) } else { done.record_once(&a) }?;
        done.block(&b).and(x.expect(&b, round))?;
    }
    lab.device().synchronize()
}

pub(crate) fn a_double_buffer_overwritten_while_it_is_read(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], halves, mut read) =
        (lab.streams(), [lab.cell(), lab.cell()], [lab.event(), lab.event()]);
    for round in 0..6 {
        let (half, read) = (&halves[round as usize % 2], &mut read[round as usize % 2]);
        lab.fix(|| if read.was_marked_for_recording() { read.block(&a) } else { Ok(()) })?;
        half.set(&a, round)
            .and(b.wait_stream(&a))
            .and(half.expect(&b, round))
            .and(read.record(&b))?;
    }
    lab.device().synchronize()
}

pub(crate) fn a_join_that_waits_for_only_the_last_stream(lab: &Lab<'_>) -> Result<()> {
    let ([join, workers @ ..], parts) = (lab.streams::<4>(), [(); 3].map(|()| lab.cell()));
    let mut done = lab.event();
    for (worker, part) in workers.iter().zip(&parts) {
        part.set(worker, 1).and(done.record(worker))?;
        lab.fix(|| done.block(&join))?;
    }
    done.block(&join)?;
    parts.iter().try_for_each(|part| part.expect(&join, 1))?;
    lab.device().synchronize()
}

pub(crate) fn a_wait_left_out_in_one_round_of_forty(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x) = (lab.streams(), lab.cell());
    for round in 1..=40 {
        a.wait_stream(&b).and(x.set(&a, round))?;
        if round != 29 || lab.fixed {
            b.wait_stream(&a)?;
        }
        x.expect(&b, round)?;
    }
    lab.device().synchronize()
}

pub(crate) fn a_wait_the_wrong_way_round(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x) = (lab.streams(), lab.cell());
    x.set(&a, 1)?;
    if lab.fixed { b.wait_stream(&a) } else { a.wait_stream(&b) }?;
    x.expect(&b, 1).and(lab.device().synchronize())
}

pub(crate) fn a_wait_after_the_launch(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x) = (lab.streams(), lab.cell());
    x.set(&a, 1).and(lab.fix(|| b.wait_stream(&a)))?;
    x.expect(&b, 1).and(b.wait_stream(&a)).and(b.synchronize())
}

pub(crate) fn a_record_on_the_wrong_stream(lab: &Lab<'_>) -> Result<()> {
    let ([a, b, other], x, mut done) = (lab.streams(), lab.cell(), lab.event());
    x.set(&a, 1).and(done.record(if lab.fixed { &a } else { &other }))?;
    done.block(&b).and(x.expect(&b, 1)).and(lab.device().synchronize())
}

pub(crate) fn synchronizing_the_wrong_stream(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x) = (lab.streams(), lab.cell());
    x.set(&a, 1).and(if lab.fixed { &a } else { &b }.synchronize())?;
    x.expect_here(1);
    a.synchronize()
}

pub(crate) fn a_host_write_while_a_copy_reads(lab: &Lab<'_>) -> Result<()> {
    let ([a], staging) = (lab.streams(), lab.cell());
    for round in 1..=2 {
        staging.set_here(round);
        staging.expect(&a, round).and(lab.fix(|| a.mark()?.wait()))?;
    }
    a.synchronize()
}

pub(crate) fn two_writers(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x) = (lab.streams(), lab.cell());
    x.set(&a, 1).and(lab.fix(|| b.wait_stream(&a))).and(x.set(&b, 2))?;
    lab.device().synchronize()?;
    x.expect_here(2);
    Ok(())
}

pub(crate) fn trusting_the_default_stream_with_a_non_blocking_one(lab: &Lab<'_>) -> Result<()> {
    let (a, default, x) = (lab.blocking(lab.fixed), lab.device().default_stream()?, lab.cell());
    x.set(&a, 1).and(x.expect(&default, 1)).and(lab.device().synchronize())
}

pub(crate) fn trusting_two_blocking_streams_to_order_each_other(lab: &Lab<'_>) -> Result<()> {
    let (a, b, x) = (lab.blocking(true), lab.blocking(true), lab.cell());
    x.set(&a, 1).and(lab.fix(|| lab.device().default_stream()?.mark().map(drop)))?;
    x.expect(&b, 1).and(lab.device().synchronize())
}

pub(crate) fn synchronizing_the_wrong_device(lab: &Lab<'_>) -> Result<()> {
    let (second, x) = (lab.ty.device(1)?, lab.cell());
    x.set(&Stream::new(second)?, 1)
        .and(if lab.fixed { second } else { lab.device() }.synchronize())?;
    x.expect_here(1);
    second.synchronize()
}

pub(crate) fn a_reset_that_loses_the_record(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x, mut done) = (lab.streams(), lab.cell(), lab.event());
    x.set(&a, 1).and(done.record(&a)).and(lab.fix(|| done.block(&b)))?;
    done.reset();
    if !lab.fixed {
        done.block(&b)?;
    }
    x.expect(&b, 1).and(lab.device().synchronize())
}

pub(crate) fn polling_an_older_marker(lab: &Lab<'_>) -> Result<()> {
    let ([a], x) = (lab.streams(), lab.cell());
    let older = x.set(&a, 1).and(a.mark())?;
    let newer = x.set(&a, 2).and(a.mark())?;
    while !if lab.fixed { &newer } else { &older }.query()? {}
    x.expect_here(2);
    a.synchronize()
}

pub(crate) fn taking_wait_any_for_all(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], x, y) = (lab.streams(), lab.cell(), lab.cell());
    let markers = [x.set(&a, 1).and(a.mark())?, y.set(&b, 1).and(b.mark())?];
    let first = Marker::wait_any(&markers, None)?;
    lab.fix(|| markers[1 - first].wait())?;
    [&x, &y].into_iter().for_each(|cell| cell.expect_here(1));
    lab.device().synchronize()
}

pub(crate) fn a_future_that_is_never_awaited(lab: &Lab<'_>) -> Result<()> {
    let ([a], x) = (lab.streams(), lab.cell());
    let done = x.set(&a, 1).and(a.mark())?.into_future();
    lab.fix(|| pollster::block_on(done))?;
    x.expect_here(1);
    a.synchronize()
}

pub(crate) fn a_completion_finished_by_the_host_and_not_the_work(lab: &Lab<'_>) -> Result<()> {
    let ([a], x, done) = (lab.streams(), lab.cell(), Completion::new());
    let theirs = done.clone();
    x.set(&a, 1)?;
    if lab.fixed {
        a.enqueue(move || theirs.set_finished().unwrap())
    } else {
        theirs.set_finished()
    }?;
    done.finish()?;
    x.expect_here(1);
    a.synchronize()
}

pub(crate) fn a_gate_opened_before_the_input_is_written(lab: &Lab<'_>) -> Result<()> {
    let ([a], x) = (lab.streams(), lab.cell());
    let gate = a.hold()?;
    x.expect(&a, 1)?;
    let still_shut = lab.fixed.then_some(gate);
    x.set_here(1);
    drop(still_shut);
    a.synchronize()
}

pub(crate) fn a_buffer_freed_under_a_kernel(lab: &Lab<'_>) -> Result<()> {
    let [a] = lab.streams();
    let owner = lab.cell().lend(&a)?;
    lab.fix(|| a.keep_alive(owner))?;
    a.synchronize().and(a.wait_callbacks())
}

pub(crate) fn a_buffer_kept_alive_on_the_wrong_stream(lab: &Lab<'_>) -> Result<()> {
    let [a, b] = lab.streams();
    let (owner, keeper) = (lab.cell().lend(&a)?, if lab.fixed { &a } else { &b });
    keeper.keep_alive(owner).and(keeper.wait_callbacks()).and(a.synchronize())
}

pub(crate) fn a_callback_on_an_earlier_marker(lab: &Lab<'_>) -> Result<()> {
    let ([a], x) = (lab.streams(), lab.cell());
    let (early, late, theirs) = (a.mark()?, x.set(&a, 1).and(a.mark())?, x.clone());
    if lab.fixed { late } else { early }.on_complete(move |_| theirs.expect_here(1))?;
    a.wait_callbacks().and(a.synchronize())
}

pub(crate) fn halves_that_overlap(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], whole, low) = (lab.streams(), lab.cell(), lab.cell());
    let (high, from) = if lab.fixed { (lab.cell(), 512) } else { (low.clone(), 511) };
    let (low, high) = (whole.part(0..512, &low), whole.part(from..1024, &high));
    low.set(&a, 1).and(high.set(&b, 2)).and(low.expect(&a, 1)).and(high.expect(&b, 2))?;
    lab.device().synchronize()
}

pub(crate) fn no_wait_across_backends(lab: &Lab<'_>) -> Result<()> {
    let ([a], b, x) = (lab.streams(), Stream::new(lab.abroad)?, lab.cell());
    x.set(&a, 1).and(lab.fix(|| b.wait_gated(&a.mark()?)))?;
    x.expect(&b, 1).and(b.synchronize()).and(a.synchronize())
}

pub(crate) fn reading_a_callbacks_result_after_synchronize(lab: &Lab<'_>) -> Result<()> {
    let ([a], x) = (lab.streams(), lab.cell());
    let theirs = x.clone();
    a.mark()?.on_complete(move |_| theirs.set_here(1))?;
    a.synchronize().and(lab.fix(|| a.wait_callbacks()))?;
    x.expect_here(1);
    a.wait_callbacks()
}

pub(crate) fn a_wait_for_nothing_that_no_data_shows(lab: &Lab<'_>) -> Result<()> {
    let ([a, b], mut done) = (lab.streams(), lab.event());
    lab.fix(|| done.record(&a)).and(done.block(&b))
}
