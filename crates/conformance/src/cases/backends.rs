//! Waits between the subject and another backend.

use std::sync::mpsc;

use device_sync_core::Stream;

use super::failure::assert_panicked;
use super::timeouts::{streams_of, stuck};
use crate::rig::{Outcome, Rig, boom, open_soon, report, stays};

/// The subject as source and the other backend as target, then the other way round.
fn both_ways(rig: &Rig) -> Outcome<[(Stream, Stream); 2]> {
    let (ours, theirs) = (rig.device, rig.foreign_device()?);
    Ok([(Stream::new(ours)?, Stream::new(theirs)?), (Stream::new(theirs)?, Stream::new(ours)?)])
}

cases![
    a_wait_blocks_the_caller_until_the_version_ends,
    a_failure_crosses_backends,
    a_gated_wait_holds_the_stream_and_not_the_caller,
    a_gated_wait_fails_later_work_only
];

fn a_wait_blocks_the_caller_until_the_version_ends(rig: &Rig) -> Outcome {
    for (source, target) in both_ways(rig)? {
        for way in 0..3 {
            let gate = rig.hold(&source)?;
            let event = rig.recorded(&source)?;
            open_soon(gate);
            match way {
                0 => target.wait(&event.marker()?)?,
                1 => event.block(&target)?,
                _ => target.wait_stream(&source)?,
            }
            assert!(event.query()?, "way {way} returned early");
        }
        target.synchronize()?;
    }
    Ok(())
}

fn a_failure_crosses_backends(rig: &Rig) -> Outcome {
    for (source, target) in both_ways(rig)? {
        source.enqueue(boom("abroad"))?;
        target.wait_stream(&source)?;
        assert_panicked(target.synchronize(), "abroad");
    }
    Ok(())
}

fn a_gated_wait_holds_the_stream_and_not_the_caller(rig: &Rig) -> Outcome {
    for (source, target) in both_ways(rig)? {
        let (gate, (sender, ran)) = (rig.hold(&source)?, mpsc::channel());
        let marker = source.mark()?;
        target.wait_gated(&marker)?;
        target.enqueue(move || report(&sender)(()))?;
        stays("the target waits", || Ok(ran.try_recv().is_err()))?;
        assert_eq!(streams_of(&stuck(&target.mark()?)), [target.id(), source.id()]);
        gate.open();
        target.synchronize()?;
        assert_eq!((ran.try_recv(), marker.query()), (Ok(()), Ok(true)));
        target.wait_gated(&marker)?;
        target.wait_gated(&target.mark()?)?;
        target.synchronize()?;
    }
    Ok(())
}

fn a_gated_wait_fails_later_work_only(rig: &Rig) -> Outcome {
    for (source, target) in both_ways(rig)? {
        let (source_gate, target_gate) = (rig.hold(&source)?, rig.hold(&target)?);
        let (sender, ran) = mpsc::channel();
        let (before, after) = (report(&sender), report(&sender));
        source.enqueue(boom("abroad"))?;
        target.enqueue(move || before("before"))?;
        target.wait_gated(&source.mark()?)?;
        target.enqueue(move || after("after"))?;
        source_gate.open();
        // Runs once the failure has been passed on.
        source.keep_alive(target_gate)?;
        assert_panicked(target.synchronize(), "abroad");
        assert_eq!(ran.try_iter().collect::<Vec<_>>(), ["before"]);
    }
    Ok(())
}
