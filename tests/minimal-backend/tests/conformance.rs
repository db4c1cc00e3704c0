//! The whole contract.

use device_sync_conformance::{Subject, suite};

suite!(Subject::new("minimal", minimal_backend::Minimal::default()));
