//! The contract, with a new schedule for each case.

use std::time::Duration;

use device_sync_conformance::{Subject, suite};
use device_sync_sim::{Sim, queue_fault};

// Some cases open a gate from another thread after a whole second.
suite!(
    Subject::new("sim", Sim::new().devices(2).patience(Duration::from_millis(1500)).backend())
        .fault(queue_fault)
);
