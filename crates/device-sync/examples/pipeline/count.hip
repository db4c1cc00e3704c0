// Adds the bytes of `data` to a histogram of 256 counters. Launch it with 256 threads a block.
extern "C" __global__ void count(const unsigned char* data, unsigned len, unsigned* histogram) {
    __shared__ unsigned bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (unsigned at = blockIdx.x * 256 + threadIdx.x; at < len; at += gridDim.x * 256) {
        atomicAdd(&bins[data[at]], 1u);
    }
    __syncthreads();
    atomicAdd(&histogram[threadIdx.x], bins[threadIdx.x]);
}
