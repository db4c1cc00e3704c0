//! A program means what it would mean if each use ran to its end when it was queued.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use device_sync_core::observe::{self, Observation};
use device_sync_core::{Error, Stream};
use device_sync_data::{DeviceBuffer, StreamDataExt, Tracked};
use pollster::block_on;

use super::{LEN, assert_all, filled, on_host, streams};
use crate::rig::{Outcome, Rig, assert_err, open_soon, stays_busy};

cases![
    a_reader_waits_for_the_last_writer,
    a_writer_waits_for_a_slow_reader_behind_a_quick_one,
    a_writer_waits_for_the_last_writer,
    a_refill_waits_for_the_pending_upload,
    the_host_reads_beside_a_pending_reader,
    host_access_can_be_awaited_or_given_a_timeout,
    host_work_gets_its_buffers_as_slices,
    a_tracked_value_orders_the_work_that_names_it,
    a_use_waits_once_for_a_stream_and_not_for_what_is_implied: FEW_WAITS,
    a_crossing_does_not_wait_behind_a_later_gate_or_wait: OVERLAP,
    uploads_run_ahead_of_a_held_consumer: OVERLAP,
    a_use_outlives_its_dropped_stream,
    the_default_stream_orders_data_like_any_other,
];

fn a_reader_waits_for_the_last_writer(rig: &Rig) -> Outcome {
    let [writer, reader] = streams(rig)?;
    let (mut x, mut out) = (filled(&writer, 1)?, on_host(rig, 0)?);
    let gate = rig.hold(&writer)?;
    writer.fill(&mut x, 2)?;
    reader.copy(&x, &mut out)?;
    stays_busy(&reader)?;
    open_soon(gate);
    assert_all(&out.read()?, 2);
    Ok(())
}

fn a_writer_waits_for_a_slow_reader_behind_a_quick_one(rig: &Rig) -> Outcome {
    let [slow, quick, writer] = streams(rig)?;
    let (mut x, mut late, mut early) = (filled(&writer, 1)?, on_host(rig, 0)?, on_host(rig, 0)?);
    let gate = rig.hold(&slow)?;
    slow.copy(&x, &mut late)?;
    quick.copy(&x, &mut early)?;
    // Readers do not wait for each other.
    assert_all(&early.read()?, 1);
    writer.fill(&mut x, 2)?;
    stays_busy(&writer)?;
    gate.open();
    assert_all(&late.read()?, 1);
    assert_all(&x.to_vec(&quick)?, 2);
    Ok(())
}

fn a_writer_waits_for_the_last_writer(rig: &Rig) -> Outcome {
    let [first, second] = streams(rig)?;
    let mut x = filled(&first, 1)?;
    let gate = rig.hold(&first)?;
    first.fill(&mut x, 2)?;
    second.fill(&mut x, 3)?;
    stays_busy(&second)?;
    gate.open();
    assert_all(&x.to_vec(&first)?, 3);
    Ok(())
}

fn a_refill_waits_for_the_pending_upload(rig: &Rig) -> Outcome {
    let [stream] = streams(rig)?;
    let (mut staging, mut x) = (on_host(rig, 1)?, filled(&stream, 0)?);
    let gate = rig.hold(&stream)?;
    stream.copy(&staging, &mut x)?;
    assert_err!(staging.write_timeout(Duration::ZERO).map(drop), Error::Timeout { .. });
    open_soon(gate);
    staging.write()?.fill(2);
    assert_all(&x.to_vec(&stream)?, 1);
    Ok(())
}

fn the_host_reads_beside_a_pending_reader(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let (from, mut to) = (on_host(rig, 1)?, on_host(rig, 0)?);
    let gate = rig.hold(&stream)?;
    stream.copy(&from, &mut to)?;
    assert_all(&from.read()?, 1);
    gate.open();
    assert_all(&to.read()?, 1);
    Ok(())
}

fn host_access_can_be_awaited_or_given_a_timeout(rig: &Rig) -> Outcome {
    let (stream, mut out) = (Stream::builder(rig.device).name("late").build()?, on_host(rig, 0)?);
    let gate = rig.hold(&stream)?;
    stream.fill(&mut out, 5)?;
    let brief = Duration::from_millis(1);
    for outcome in [out.read_timeout(brief).map(drop), block_on(out.ready().timeout(brief))] {
        assert_err!(&outcome, Error::Timeout { .. });
        let text = outcome.map_err(|error| error.to_string()).err().unwrap_or_default();
        assert!(text.contains("late") && text.contains("held"), "{text}");
    }
    open_soon(gate);
    block_on(out.ready())?;
    assert_all(&out.read_timeout(Duration::ZERO)?, 5);
    Ok(())
}

fn host_work_gets_its_buffers_as_slices(rig: &Rig) -> Outcome {
    let [first, second] = rig.streams()?;
    let (mut parts, mut sum) = (vec![on_host(rig, 1)?, on_host(rig, 2)?], on_host(rig, 0)?);
    let gate = rig.hold(&first)?;
    first.access(&mut parts).run(|parts| parts.into_iter().flatten().for_each(|it| *it *= 10))?;
    second.access((&parts, sum.slice_mut(1..3)?)).run(|(parts, sum)| {
        sum.fill(parts.iter().map(|part| part[0]).sum());
    })?;
    stays_busy(&second)?;
    gate.open();
    assert_eq!(sum.read()?[..4], [0, 30, 30, 0]);
    Ok(())
}

fn a_tracked_value_orders_the_work_that_names_it(rig: &Rig) -> Outcome {
    let (stamps, [writer, slow, quick], mut token) =
        (rig.stamps()?, rig.streams()?, Tracked::new(()));
    let (first_gate, second_gate) = (rig.hold(&writer)?, rig.hold(&slow)?);
    writer.access(&mut token).launch(|_| stamps.stamp(&writer, 0))??;
    slow.access(&token).launch(|()| stamps.stamp(&slow, 2))??;
    quick.access(&token).launch(|()| stamps.stamp(&quick, 1))??;
    writer.access(&mut token).launch(|_| stamps.stamp(&writer, 3))??;
    stays_busy(&quick)?;
    first_gate.open();
    quick.synchronize()?;
    stays_busy(&writer)?;
    second_gate.open();
    token.write()?;
    assert_eq!([0, 1, 2, 3].map(|slot| stamps.read(slot)), [1, 2, 3, 4]);
    Ok(())
}

fn a_use_waits_once_for_a_stream_and_not_for_what_is_implied(rig: &Rig) -> Outcome {
    let ([a, b, c], waits) = (rig.streams()?, Arc::new(AtomicUsize::new(0)));
    let [mut x, mut y, mut z] = [(); 3].map(|()| Tracked::new(()));
    let (counter, ours) = (Arc::clone(&waits), [a.id(), b.id(), c.id()]);
    let _counting = observe::subscribe(Arc::new(move |it: &Observation<'_>| {
        if matches!(it, Observation::Waited { stream, .. } if ours.contains(&stream.id())) {
            counter.fetch_add(1, Ordering::Relaxed);
        }
    }));
    let (_gate, new_waits) = (rig.hold(&a)?, || waits.swap(0, Ordering::Relaxed));
    for _ in 0..10 {
        a.access(&mut x).launch(|_| ())?;
        a.access((&x, &mut y)).launch(|_| ())?;
    }
    assert_eq!(new_waits(), 0, "data stayed on its stream");
    b.access((&x, &y, &mut z)).launch(|_| ())?;
    assert_eq!(new_waits(), 1, "both inputs came from one stream");
    b.access((&x, &y, &mut z)).launch(|_| ())?;
    assert_eq!(new_waits(), 0, "the stream had waited already");
    c.access((&x, &z)).launch(|_| ())?;
    assert_eq!(new_waits(), 1, "the wait for the second stream implies the first");
    Ok(())
}

fn a_crossing_does_not_wait_behind_a_later_gate_or_wait(rig: &Rig) -> Outcome {
    for is_own_gate in [true, false] {
        let [source, held, reader] = streams(rig)?;
        let (mut x, mut out) = (filled(&source, 1)?, on_host(rig, 0)?);
        let earlier = rig.hold(&source)?;
        // The two calls are apart so that the library learns nothing from the first about the second.
        let _later = if is_own_gate {
            source.fill(&mut x, 2)?;
            rig.hold(&source)?
        } else {
            source.fill(&mut x, 2)?;
            let gate = rig.hold(&held)?;
            source.wait_stream(&held)?;
            gate
        };
        reader.copy(&x, &mut out)?;
        earlier.open();
        assert_all(&out.read()?, 2);
    }
    Ok(())
}

fn uploads_run_ahead_of_a_held_consumer(rig: &Rig) -> Outcome {
    const BATCHES: usize = 8;
    let [upload, compute] = streams(rig)?;
    let mut all = DeviceBuffer::<u32>::zeroed(&compute, BATCHES * LEN)?;
    let staging = (0..BATCHES as u32).map(|it| on_host(rig, it)).collect::<Outcome<Vec<_>>>()?;
    let mut batches = Vec::new();
    let gate = rig.hold(&compute)?;
    for (index, staging) in staging.iter().enumerate() {
        let mut batch = DeviceBuffer::new(&upload, LEN)?;
        upload.copy(staging, &mut batch)?;
        compute.copy(&batch, all.slice_mut(index * LEN..(index + 1) * LEN)?)?;
        batches.push(batch);
    }
    upload.synchronize()?;
    gate.open();
    for (index, batch) in all.to_vec(&upload)?.chunks(LEN).enumerate() {
        assert_all(batch, index as u32);
    }
    Ok(())
}

fn a_use_outlives_its_dropped_stream(rig: &Rig) -> Outcome {
    let [writer, reader] = streams(rig)?;
    let (mut x, mut out) = (filled(&writer, 1)?, on_host(rig, 0)?);
    let gate = rig.hold(&writer)?;
    writer.fill(&mut x, 2)?;
    drop(writer);
    reader.copy(&x, &mut out)?;
    stays_busy(&reader)?;
    gate.open();
    assert_all(&out.read()?, 2);
    Ok(())
}

fn the_default_stream_orders_data_like_any_other(rig: &Rig) -> Outcome {
    let ([other], default) = (streams(rig)?, rig.device.default_stream()?);
    let (mut x, mut y) = (filled(&other, 1)?, filled(&other, 0)?);
    let gate = rig.hold(&other)?;
    other.fill(&mut x, 2)?;
    default.copy(&x, &mut y)?;
    stays_busy(&default)?;
    other.fill(&mut x, 3)?;
    gate.open();
    assert_all(&y.to_vec(&other)?, 2);
    Ok(())
}
