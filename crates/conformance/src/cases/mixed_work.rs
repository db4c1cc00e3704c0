//! Host work beside other work on one stream. Each case runs with host work, and again with native
//! work. Many backends run the two in different places, so order within each kind says nothing of
//! the order between them.

use std::sync::mpsc;

use device_sync_core::Capabilities;

use crate::rig::{BlockedWork, Outcome, Rig, eventually, report, stays};

cases![
    host_work_begins_only_when_the_work_ahead_of_it_has_ended,
    work_waits_while_the_host_work_ahead_of_it_is_blocked,
    a_wait_on_another_stream_covers_blocked_host_work: VISIBILITY,
    every_host_wait_covers_a_long_run_of_work: VISIBILITY,
];

/// Host work cannot read a stamp, so it tells this thread to. A long run of stamps is still going
/// by then if the host work did not wait, and a run of one shows a wait that is one stamp short.
fn host_work_begins_only_when_the_work_ahead_of_it_has_ended(rig: &Rig) -> Outcome {
    let ([stream], (sender, began)) = (rig.streams()?, mpsc::channel());
    for is_held in [false, rig.need(Capabilities::GATES).is_ok()] {
        let (stamps, mut used) = (rig.stamps()?, 0);
        for count in [1; 22].into_iter().chain([2, 8, 96]) {
            let gate = is_held.then(|| rig.hold(&stream)).transpose()?;
            (used..used + count).try_for_each(|slot| stamps.stamp(&stream, slot))?;
            used += count;
            let tell = report(&sender);
            stream.enqueue(move || tell(()))?;
            drop(gate);
            began.recv()?;
            assert!(
                stamps.read(used - 1) != 0,
                "host work began before the last of the {count} stamps ahead of it had ended"
            );
            stream.synchronize()?;
        }
    }
    Ok(())
}

/// The first stamp is queued with the host work, and the second when the host work has begun.
fn work_waits_while_the_host_work_ahead_of_it_is_blocked(rig: &Rig) -> Outcome {
    let (stamps, [stream]) = (rig.stamps()?, rig.streams()?);
    for slot in 0..2 {
        let blocked = BlockedWork::on(&stream)?;
        if slot == 0 {
            stamps.stamp(&stream, slot)?;
            blocked.wait_until_it_runs()?;
        } else {
            blocked.wait_until_it_runs()?;
            stamps.stamp(&stream, slot)?;
        }
        // A backend that batches its submissions sends them off at a record.
        let end = stream.mark()?;
        stays("a stamp waits for the host work ahead of it", || Ok(stamps.read(slot) == 0))?;
        drop(blocked);
        end.wait()?;
        assert_eq!(stamps.read(slot) as usize, slot + 1);
    }
    Ok(())
}

fn a_wait_on_another_stream_covers_blocked_host_work(rig: &Rig) -> Outcome {
    let (stamps, [producer, consumer]) = (rig.stamps()?, rig.streams()?);
    let blocked = BlockedWork::on(&producer)?;
    rig.recorded(&producer)?.block(&consumer)?;
    stamps.stamp(&consumer, 0)?;
    let end = consumer.mark()?;
    blocked.wait_until_it_runs()?;
    stays("the consumer waits for the producer's host work", || Ok(stamps.read(0) == 0))?;
    drop(blocked);
    end.wait()?;
    assert_eq!(stamps.read(0), 1);
    Ok(())
}

/// No gate is used, since a wait that covers a gate and nothing else would then pass.
fn every_host_wait_covers_a_long_run_of_work(rig: &Rig) -> Outcome {
    const RUN: usize = 24;
    let (stamps, [stream]) = (rig.stamps()?, rig.streams()?);
    for way in 0..5 {
        (way * RUN..(way + 1) * RUN).try_for_each(|slot| stamps.stamp(&stream, slot))?;
        match way {
            0 => stream.synchronize()?,
            1 => eventually(|| stream.query())?,
            2 => rig.device.synchronize()?,
            3 => stream.mark()?.wait()?,
            _ => {
                let event = rig.recorded(&stream)?;
                eventually(|| event.query())?;
            }
        }
        assert_ne!(stamps.read((way + 1) * RUN - 1), 0, "host wait {way} returned early");
    }
    Ok(())
}
