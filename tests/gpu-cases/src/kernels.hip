// The kernels of kernels.ptx, for AMD GPUs.

// *slot = ++*counter, after a moment, so that a missing wait has time to show.
extern "C" __global__ void stamp(unsigned* counter, unsigned* slot) {
    for (long long end = clock64() + 20000; clock64() < end;) {}
    *slot = atomicAdd(counter, 1u) + 1;
}

extern "C" __global__ void fault() { __builtin_trap(); }
