// c10's side of the benchmark, which loads this as a library and times `peer_run`.

#include <ATen/Context.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string_view>

namespace caching = c10::cuda::CUDACachingAllocator;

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
    // The allocator's direct route, with no DataPtr and no look-up of the current stream.
    if (name == "allocate, free") return repeat(calls, [stream = lane.a.stream()] {
        void* block = caching::raw_alloc_with_stream(4096, stream);
        caching::raw_delete(block);
        return block != nullptr;
    });
    if (name == "empty cache") {
        caching::emptyCache();
        caching::resetPeakStats(0);
        return true;
    }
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

// A block from the caching allocator, for the lane's first stream. Null on an error.
extern "C" void* peer_allocate(Lane* lane, std::size_t bytes) try {
    return caching::raw_alloc_with_stream(bytes, lane->a.stream());
} catch (const std::exception& error) {
    std::fprintf(stderr, "c10: %s\n", error.what());
    return nullptr;
}

extern "C" void peer_free(void* block) try {
    caching::raw_delete(block);
} catch (const std::exception& error) {
    std::fprintf(stderr, "c10: %s\n", error.what());
}

// The most bytes that the allocator has held on device 0. Negative on an error.
extern "C" std::int64_t peer_peak_reserved() try {
    // The first entry is for the small and the large pool together.
    return caching::getDeviceStats(0).reserved_bytes[0].peak;
} catch (const std::exception& error) {
    std::fprintf(stderr, "c10: %s\n", error.what());
    return -1;
}
