// AMD ships HIP for NVIDIA GPUs as a header of inline functions over CUDA. This makes a library of
// it, under the name of AMD's runtime, so that the HIP backend can load it. It shows that the backend's
// logic and signatures work on a real GPU. It shows nothing about AMD's hardware.

#include <cstdint>
#include <cstdio>

#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_profiler_api.h>
#include <cuda_runtime.h>

#include "retired.h"

// AMD hides its graph and wait-value calls from a host compiler, though they are host code.
#define __CUDACC__ 1
#include <hip/hip_runtime_api.h>
#undef __CUDACC__

// The header's functions are static, so each is exported by a twin that takes its symbol's name.
// AS_IS passes the arguments on, and the build inlines AMD's function into the twin.
#define EXPORT(name, parameters, value)                         \
    auto exported_##name parameters -> decltype(value) asm(#name); \
    auto exported_##name parameters -> decltype(value) { return value; }
#define AS_IS(name, parameters, ...) EXPORT(name, parameters, name(__VA_ARGS__))

AS_IS(hipDeviceGetAttribute, (int* a, hipDeviceAttribute_t b, int c), a, b, c)
AS_IS(hipDeviceGetName, (char* a, int b, hipDevice_t c), a, b, c)
AS_IS(hipDeviceGetStreamPriorityRange, (int* a, int* b), a, b)
AS_IS(hipDeviceSynchronize, ())
AS_IS(hipEventCreateWithFlags, (hipEvent_t* a, unsigned b), a, b)
AS_IS(hipEventDestroy, (hipEvent_t a), a)
AS_IS(hipEventElapsedTime, (float* a, hipEvent_t b, hipEvent_t c), a, b, c)
AS_IS(hipEventQuery, (hipEvent_t a), a)
AS_IS(hipEventRecord, (hipEvent_t a, hipStream_t b), a, b)
AS_IS(hipFree, (void* a), a)
AS_IS(hipGetDevice, (int* a), a)
AS_IS(hipGetDeviceCount, (int* a), a)
AS_IS(hipGetErrorName, (hipError_t a), a)
AS_IS(hipGetErrorString, (hipError_t a), a)
AS_IS(hipGetLastError, ())
AS_IS(hipGraphAddChildGraphNode, (hipGraphNode_t* a, hipGraph_t b, const hipGraphNode_t* c, size_t d, hipGraph_t e), a, b, c, d, e)
AS_IS(hipGraphAddEmptyNode, (hipGraphNode_t* a, hipGraph_t b, const hipGraphNode_t* c, size_t d), a, b, c, d)
AS_IS(hipGraphAddEventRecordNode, (hipGraphNode_t* a, hipGraph_t b, const hipGraphNode_t* c, size_t d, hipEvent_t e), a, b, c, d, e)
AS_IS(hipGraphAddHostNode, (hipGraphNode_t* a, hipGraph_t b, const hipGraphNode_t* c, size_t d, const hipHostNodeParams* e), a, b, c, d, e)
AS_IS(hipGraphDestroy, (hipGraph_t a), a)
AS_IS(hipGraphExecDestroy, (hipGraphExec_t a), a)
AS_IS(hipGraphGetNodes, (hipGraph_t a, hipGraphNode_t* b, size_t* c), a, b, c)
AS_IS(hipGraphInstantiateWithFlags, (hipGraphExec_t* a, hipGraph_t b, unsigned long long c), a, b, c)
AS_IS(hipGraphLaunch, (hipGraphExec_t a, hipStream_t b), a, b)
AS_IS(hipGraphNodeGetType, (hipGraphNode_t a, hipGraphNodeType* b), a, b)
AS_IS(hipHostFree, (void* a), a)
AS_IS(hipHostGetDevicePointer, (void** a, void* b, unsigned c), a, b, c)
AS_IS(hipIpcGetEventHandle, (hipIpcEventHandle_t* a, hipEvent_t b), a, b)
AS_IS(hipIpcOpenEventHandle, (hipEvent_t* a, hipIpcEventHandle_t b), a, b)
AS_IS(hipMalloc, (void** a, size_t b), a, b)
AS_IS(hipMemGetInfo, (size_t* a, size_t* b), a, b)
AS_IS(hipMemcpyAsync, (void* a, const void* b, size_t c, hipMemcpyKind d, hipStream_t e), a, b, c, d, e)
AS_IS(hipMemcpyDtoHAsync, (void* a, hipDeviceptr_t b, size_t c, hipStream_t d), a, b, c, d)
AS_IS(hipMemsetD32Async, (hipDeviceptr_t a, int b, size_t c, hipStream_t d), a, b, c, d)
AS_IS(hipMemsetD8Async, (hipDeviceptr_t a, unsigned char b, size_t c, hipStream_t d), a, b, c, d)
AS_IS(hipModuleGetFunction, (hipFunction_t* a, hipModule_t b, const char* c), a, b, c)
AS_IS(hipModuleLaunchKernel, (hipFunction_t a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f, unsigned g, unsigned h, hipStream_t i, void** j, void** k), a, b, c, d, e, f, g, h, i, j, k)
AS_IS(hipModuleLoadData, (hipModule_t* a, const void* b), a, b)
AS_IS(hipPeekAtLastError, ())
AS_IS(hipSetDevice, (int a), a)
AS_IS(hipStreamAddCallback, (hipStream_t a, hipStreamCallback_t b, void* c, unsigned d), a, b, c, d)
AS_IS(hipStreamBeginCapture, (hipStream_t a, hipStreamCaptureMode b), a, b)
AS_IS(hipStreamCreateWithFlags, (hipStream_t* a, unsigned b), a, b)
AS_IS(hipStreamCreateWithPriority, (hipStream_t* a, unsigned b, int c), a, b, c)
AS_IS(hipStreamDestroy, (hipStream_t a), a)
AS_IS(hipStreamEndCapture, (hipStream_t a, hipGraph_t* b), a, b)
AS_IS(hipStreamGetCaptureInfo_v2, (hipStream_t a, hipStreamCaptureStatus* b, unsigned long long* c, hipGraph_t* d, const hipGraphNode_t** e, size_t* f), a, b, c, d, e, f)
AS_IS(hipStreamGetFlags, (hipStream_t a, unsigned* b), a, b)
AS_IS(hipStreamGetPriority, (hipStream_t a, int* b), a, b)
AS_IS(hipStreamIsCapturing, (hipStream_t a, hipStreamCaptureStatus* b), a, b)
AS_IS(hipStreamQuery, (hipStream_t a), a)
AS_IS(hipStreamSynchronize, (hipStream_t a), a)
AS_IS(hipStreamUpdateCaptureDependencies, (hipStream_t a, hipGraphNode_t* b, size_t c, unsigned d), a, b, c, d)
AS_IS(hipStreamWaitEvent, (hipStream_t a, hipEvent_t b, unsigned c), a, b, c)
AS_IS(hipStreamWaitValue64, (hipStream_t a, void* b, uint64_t c, unsigned d, uint64_t e), a, b, c, d, e)

// These four are ours. The header cuts a UUID short at its first zero byte, makes AMD's own memory
// flags zero at compile time, would give CUDA's version for HIP's, and in version 5.2 lacks the
// exchange of capture modes.
EXPORT(hipDeviceGetUuid, (CUuuid* a, hipDevice_t b), hipCUResultTohipError(cuDeviceGetUuid(a, b)))
EXPORT(hipHostMalloc, (void** a, size_t b, unsigned c), hipHostMalloc(a, b, c & 0xff))
EXPORT(hipRuntimeGetVersion, (int* a), (*a = HIP_VERSION, hipSuccess))
EXPORT(hipThreadExchangeStreamCaptureMode, (cudaStreamCaptureMode* a),
       hipCUDAErrorTohipError(cudaThreadExchangeStreamCaptureMode(a)))
