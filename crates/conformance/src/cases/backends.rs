//! Waits between the subject and another backend.

use device_sync_core::Stream;

use super::failure::assert_panicked;
use crate::rig::{Outcome, Rig, boom, open_soon};

/// The subject as source and the other backend as target, then the other way round.
pub(super) fn both_ways(rig: &Rig) -> Outcome<[(Stream, Stream); 2]> {
    let (ours, theirs) = (rig.device, rig.foreign_device()?);
    Ok([(Stream::new(ours)?, Stream::new(theirs)?), (Stream::new(theirs)?, Stream::new(ours)?)])
}

cases![a_wait_blocks_the_caller_until_the_version_ends, a_failure_crosses_backends,];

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
