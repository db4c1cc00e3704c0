// c10's side of the benchmark, which loads this as a library and times `peer_run`.

#include <ATen/Context.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>

#include <cstdio>
#include <string_view>

namespace {

using c10::cuda::CUDAEvent;
using c10::cuda::CUDAStream;

// CUDAEvent is c10's direct route, without the virtual calls of c10::Event.
struct Lane {
    CUDAStream a, b;
    CUDAEvent event;
};

template <class Call> bool repeat(unsigned calls, Call call) {
    bool right = true;
    while (calls--) right &= call();
    return right;
}

bool run(Lane& lane, std::string_view name, unsigned calls) {
    auto& [a, b, event] = lane;
    if (name == "record") return repeat(calls, [&] { return event.record(a), true; });
    if (name == "finished") return repeat(calls, [&] { return event.query(); });
    if (name == "pending") return repeat(calls, [&] { return !event.query(); });
    if (name == "synchronize") return repeat(calls, [&] { return event.synchronize(), true; });
    if (name == "block") return repeat(calls, [&] { return event.block(b), true; });
    if (name == "record, block") return repeat(calls, [&] { return event.record(a), event.block(b), true; });
    // What PyTorch's Stream.wait_stream does.
    if (name == "wait_stream") return repeat(calls, [&] {
        CUDAEvent fresh;
        return fresh.record(a), fresh.block(b), true;
    });
    if (name == "device guard") return repeat(calls, [&] { return c10::cuda::CUDAGuard{a.device_index()}, true; });
    if (name == "stream guard") return repeat(calls, [&] { return c10::cuda::CUDAStreamGuard{a}, true; });
    return false;
}

}  // namespace

// An event and two streams of device 0, which stay the caller's. Null on an error.
extern "C" Lane* peer_lane(cudaStream_t a, cudaStream_t b) try {
    at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
    return new Lane{c10::cuda::getStreamFromExternal(a, 0), c10::cuda::getStreamFromExternal(b, 0), {}};
} catch (const std::exception& error) {
    std::fprintf(stderr, "c10: %s\n", error.what());
    return nullptr;
}

// Makes the named call `calls` times, and says whether each gave the expected answer.
extern "C" bool peer_run(Lane* lane, const char* name, unsigned calls) try {
    return run(*lane, name, calls);
} catch (const std::exception& error) {
    std::fprintf(stderr, "c10: %s\n", error.what());
    return false;
}
