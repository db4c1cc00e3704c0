//! The contract, on whichever CUDA driver this machine has.

// SAFETY: this is the first thing that the process does.
device_sync_conformance::suite!(unsafe { device_sync_cuda_cases::subject() });
