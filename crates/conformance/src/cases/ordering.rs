//! What waits order. Each case runs with host work, and again with native work.

use device_sync_core::Gate;

use crate::Stamps;
use crate::rig::{Outcome, Rig, eventually, open_soon, stays, stays_busy};

cases![
    a_stream_runs_its_work_in_order: STREAM_ORDER,
    a_gate_holds_its_own_stream_only: HELD_STREAMS,
    block_wait_and_wait_stream_each_hold_the_consumer,
    a_wait_leaves_out_the_producers_later_work: BINDING,
    re_recording_on_the_blocked_stream_does_not_deadlock: BINDING,
    a_block_keeps_its_version_when_a_newer_one_finishes: BINDING,
    a_consumer_runs_after_the_last_of_three_producers,
    waits_chain_through_a_stream_with_no_work,
    a_stream_may_wait_for_itself,
    two_streams_take_turns_on_re_recorded_events,
    work_is_visible_after_every_kind_of_host_wait,
];

fn a_stream_runs_its_work_in_order(rig: &Rig) -> Outcome {
    let (stamps, [stream]) = (rig.stamps()?, rig.streams()?);
    (0..<dyn Stamps>::SLOTS).try_for_each(|slot| stamps.stamp(&stream, slot))?;
    stream.synchronize()?;
    assert!((0..<dyn Stamps>::SLOTS).all(|slot| stamps.read(slot) as usize == slot + 1));
    Ok(())
}

fn a_gate_holds_its_own_stream_only(rig: &Rig) -> Outcome {
    let (stamps, [held, free]) = (rig.stamps()?, rig.streams()?);
    let gate = rig.hold(&held)?;
    stamps.stamp(&held, 0)?;
    stamps.stamp(&free, 1)?;
    free.synchronize()?;
    stays("held work does not run", || Ok(stamps.read(0) == 0))?;
    gate.open();
    held.synchronize()?;
    assert_eq!((stamps.read(1), stamps.read(0)), (1, 2));
    Ok(())
}

fn block_wait_and_wait_stream_each_hold_the_consumer(rig: &Rig) -> Outcome {
    let (stamps, [producer, a, b, c]) = (rig.stamps()?, rig.streams()?);
    let gate = rig.hold(&producer)?;
    stamps.stamp(&producer, 0)?;
    rig.recorded(&producer)?.block(&a)?;
    b.wait(&producer.mark()?)?;
    c.wait_stream(&producer)?;
    for (slot, consumer) in [(1, &a), (2, &b), (3, &c)] {
        stamps.stamp(consumer, slot)?;
    }
    stays("no consumer runs", || Ok((1..=3).all(|slot| stamps.read(slot) == 0)))?;
    gate.open();
    [a, b, c].iter().try_for_each(|consumer| consumer.synchronize())?;
    assert_eq!(stamps.read(0), 1);
    assert!((1..=3).all(|slot| stamps.read(slot) > 1));
    Ok(())
}

fn a_wait_leaves_out_the_producers_later_work(rig: &Rig) -> Outcome {
    let (stamps, [producer, first, second]) = (rig.stamps()?, rig.streams()?);
    let early = rig.hold(&producer)?;
    stamps.stamp(&producer, 0)?;
    first.wait_stream(&producer)?;
    let _late = rig.hold(&producer)?;
    second.wait_stream(&producer)?;
    stamps.stamp(&first, 1)?;
    early.open();
    first.synchronize()?;
    assert_eq!((stamps.read(0), stamps.read(1)), (1, 2));
    stays_busy(&second)?;
    Ok(())
}

fn re_recording_on_the_blocked_stream_does_not_deadlock(rig: &Rig) -> Outcome {
    let (stamps, [a, b]) = (rig.stamps()?, rig.streams()?);
    let gates = (rig.hold(&a)?, rig.hold(&b)?);
    stamps.stamp(&a, 0)?;
    let mut event = rig.recorded(&a)?;
    event.block(&b)?;
    stamps.stamp(&b, 1)?;
    event.record(&b)?;
    drop(gates);
    event.synchronize()?;
    assert_eq!((stamps.read(0), stamps.read(1)), (1, 2));
    Ok(())
}

fn a_block_keeps_its_version_when_a_newer_one_finishes(rig: &Rig) -> Outcome {
    let (stamps, [a, b, c]) = (rig.stamps()?, rig.streams()?);
    let (gate_a, gate_c) = (rig.hold(&a)?, rig.hold(&c)?);
    let mut event = rig.recorded(&a)?;
    event.block(&c)?;
    stamps.stamp(&c, 0)?;
    event.record(&b)?;
    event.synchronize()?;
    // Only now does C reach its wait, with the newer version already finished.
    gate_c.open();
    stays("C waits for A", || Ok(stamps.read(0) == 0))?;
    gate_a.open();
    c.synchronize()?;
    assert_eq!(stamps.read(0), 1);
    Ok(())
}

fn a_consumer_runs_after_the_last_of_three_producers(rig: &Rig) -> Outcome {
    let (stamps, [a, b, c, consumer]) = (rig.stamps()?, rig.streams()?);
    let producers = [a, b, c];
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    for (slot, order) in orders.into_iter().enumerate() {
        let mut gates: Vec<Option<Gate>> = Vec::new();
        for producer in &producers {
            gates.push(Some(rig.hold(producer)?));
            consumer.wait_stream(producer)?;
        }
        stamps.stamp(&consumer, slot)?;
        for index in order {
            stays("the consumer waits", || Ok(stamps.read(slot) == 0))?;
            gates[index] = None;
            producers[index].synchronize()?;
        }
        consumer.synchronize()?;
        assert_ne!(stamps.read(slot), 0);
    }
    Ok(())
}

fn waits_chain_through_a_stream_with_no_work(rig: &Rig) -> Outcome {
    let (stamps, [a, b, c]) = (rig.stamps()?, rig.streams()?);
    let gate = rig.hold(&a)?;
    stamps.stamp(&a, 0)?;
    b.wait_stream(&a)?;
    c.wait_stream(&b)?;
    stamps.stamp(&c, 1)?;
    stays_busy(&c)?;
    gate.open();
    c.synchronize()?;
    assert_eq!((stamps.read(0), stamps.read(1)), (1, 2));
    Ok(())
}

fn a_stream_may_wait_for_itself(rig: &Rig) -> Outcome {
    let (stamps, [stream]) = (rig.stamps()?, rig.streams()?);
    let gate = rig.hold(&stream)?;
    stream.wait_stream(&stream)?;
    stream.wait(&stream.mark()?)?;
    stamps.stamp(&stream, 0)?;
    gate.open();
    stream.synchronize()?;
    assert_eq!(stamps.read(0), 1);
    Ok(())
}

fn two_streams_take_turns_on_re_recorded_events(rig: &Rig) -> Outcome {
    let (stamps, streams) = (rig.stamps()?, rig.streams::<2>()?);
    let mut event = rig.event();
    for slot in 0..<dyn Stamps>::SLOTS {
        event.block(&streams[slot % 2])?;
        stamps.stamp(&streams[slot % 2], slot)?;
        event.record(&streams[slot % 2])?;
    }
    event.synchronize()?;
    assert!((0..<dyn Stamps>::SLOTS).all(|slot| stamps.read(slot) as usize == slot + 1));
    Ok(())
}

fn work_is_visible_after_every_kind_of_host_wait(rig: &Rig) -> Outcome {
    let (stamps, [stream]) = (rig.stamps()?, rig.streams()?);
    for slot in 0..7 {
        let gate = rig.hold(&stream)?;
        stamps.stamp(&stream, slot)?;
        let (event, marker) = (rig.recorded(&stream)?, stream.mark()?);
        // The wait must begin while the work is still held, or it shows nothing.
        open_soon(gate);
        match slot {
            0 => stream.synchronize()?,
            1 => event.synchronize()?,
            2 => marker.wait()?,
            3 => rig.device.synchronize()?,
            4 => eventually(|| stream.query())?,
            5 => eventually(|| event.query())?,
            _ => eventually(|| marker.query())?,
        }
        assert_ne!(stamps.read(slot), 0, "host wait {slot} returned early");
    }
    Ok(())
}
