//! The contract, on the CPU backend.

use device_sync_conformance::{Subject, suite};

suite!(Subject::new("cpu", device_sync_cpu::Cpu::with_devices(2)));
