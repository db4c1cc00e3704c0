//! The contract, on whichever CUDA driver this machine has.

device_sync_conformance::suite!(device_sync_cuda_cases::subject());
