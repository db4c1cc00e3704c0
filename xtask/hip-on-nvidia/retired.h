// AMD's 5.2 header wraps calls that CUDA 13 has dropped or changed. This gives them a declaration and
// no body, so the header parses, and the link fails if an exported function needs one.

cudaError_t retired(...);
CUresult retired_in_driver(...);

#define cudaBindTexture retired
#define cudaBindTexture2D retired
#define cudaBindTextureToArray retired
#define cudaGetTextureAlignmentOffset retired
#define cudaGraphAddDependencies retired
#define cudaGraphExecUpdate retired
#define cudaGraphGetEdges retired
#define cudaGraphNodeGetDependencies retired
#define cudaGraphNodeGetDependentNodes retired
#define cudaGraphRemoveDependencies retired
#define cudaLaunchCooperativeKernelMultiDevice retired
#define cudaMemAdvise retired
#define cudaMemPrefetchAsync retired
#define cudaUnbindTexture retired
#undef cuCtxCreate
#define cuCtxCreate retired_in_driver
#define cuStreamGetCaptureInfo_v2 retired_in_driver

// The same for a template, an attribute and five fields.
template <class, int, cudaTextureReadMode> struct texture;
#define cudaDevAttrCooperativeMultiDeviceLaunch cudaDevAttrMax
struct WithRetiredFields : cudaDeviceProp {
    int clockRate, computeMode, cooperativeMultiDeviceLaunch, kernelExecTimeoutEnabled, memoryClockRate;
};
#define cudaDeviceProp WithRetiredFields

// Two calls that graphs need have only gained an argument for the data of edges, which may be null.
#define cudaStreamGetCaptureInfo_v2(a, b, c, d, e, f) cudaStreamGetCaptureInfo(a, b, c, d, e, nullptr, f)
#define cudaStreamUpdateCaptureDependencies(a, b, c, d) cudaStreamUpdateCaptureDependencies(a, b, nullptr, c, d)
