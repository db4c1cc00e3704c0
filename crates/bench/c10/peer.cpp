// c10's side of the benchmark, which loads this as a library and times `peer_run`.

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string_view>

namespace caching = c10::cuda::CUDACachingAllocator;

namespace {

using c10::cuda::CUDAStream;

// c10 has two sets of classes, and neither is always the faster. These are the ones for CUDA alone.
struct Direct {
    using DeviceGuard = c10::cuda::CUDAGuard;
    using StreamGuard = c10::cuda::CUDAStreamGuard;
    static c10::cuda::CUDAEvent new_event() { return {}; }
    // This route has no DataPtr and no look-up of the current stream.
    static bool allocate_and_free(cudaStream_t stream, std::size_t bytes) {
        void* block = caching::raw_alloc_with_stream(bytes, stream);
        caching::raw_delete(block);
        return block != nullptr;
    }

    CUDAStream a, b;
    c10::cuda::CUDAEvent event = new_event();
};

// These are the classes for any device, which go through virtual calls.
struct Virtual {
    using DeviceGuard = c10::DeviceGuard;
    using StreamGuard = c10::StreamGuard;
    static c10::Event new_event() { return {c10::DeviceType::CUDA}; }
    static bool allocate_and_free(cudaStream_t, std::size_t bytes) {
        return caching::get()->allocate(bytes).get() != nullptr;
    }

    c10::Stream a, b;
    c10::Event event = new_event();
};

struct Lane {
    Direct direct;
    Virtual generic;
};

template <class Call> bool repeat(unsigned calls, Call call) {
    bool right = true;
    while (calls--) right &= call();
    return right;
}

template <class Route> bool run(Route& route, std::string_view name, unsigned calls) {
    auto& [a, b, event] = route;
    if (name == "record") return repeat(calls, [&] { return event.record(a), true; });
    if (name == "finished") return repeat(calls, [&] { return event.query(); });
    if (name == "pending") return repeat(calls, [&] { return !event.query(); });
    if (name == "synchronize") return repeat(calls, [&] { return event.synchronize(), true; });
    if (name == "block") return repeat(calls, [&] { return event.block(b), true; });
    if (name == "reused event") return repeat(calls, [&] { return event.record(a), event.block(b), true; });
    // This is what PyTorch's Stream.wait_stream does.
    if (name == "new event") return repeat(calls, [&] {
        auto fresh = Route::new_event();
        return fresh.record(a), fresh.block(b), true;
    });
    if (name == "device guard") return repeat(calls, [&] { return typename Route::DeviceGuard{a.device()}, true; });
    if (name == "stream guard") return repeat(calls, [&] { return typename Route::StreamGuard{a}, true; });
    if (name == "allocate, free") {
        typename Route::StreamGuard current{a};
        cudaStream_t stream = c10::cuda::getCurrentCUDAStream().stream();
        return repeat(calls, [&] { return Route::allocate_and_free(stream, 4096); });
    }
    return false;
}

}  // namespace

// Events and two streams of device 0, which stay the caller's. Null on an error.
extern "C" Lane* peer_lane(cudaStream_t a, cudaStream_t b) try {
    at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
    CUDAStream first = c10::cuda::getStreamFromExternal(a, 0), second = c10::cuda::getStreamFromExternal(b, 0);
    return new Lane{{first, second}, {first, second}};
} catch (const std::exception& error) {
    std::fprintf(stderr, "c10: %s\n", error.what());
    return nullptr;
}

// Makes the named call `calls` times, and says whether each gave the expected answer.
extern "C" bool peer_run(Lane* lane, bool is_virtual, const char* name, unsigned calls) try {
    return is_virtual ? run(lane->generic, name, calls) : run(lane->direct, name, calls);
} catch (const std::exception& error) {
    std::fprintf(stderr, "c10: %s\n", error.what());
    return false;
}

// A block from the caching allocator, for the lane's first stream. Null on an error.
extern "C" void* peer_allocate(Lane* lane, std::size_t bytes) try {
    return caching::raw_alloc_with_stream(bytes, lane->direct.a.stream());
} catch (const std::exception& error) {
    std::fprintf(stderr, "c10: %s\n", error.what());
    return nullptr;
}

extern "C" void peer_free(void* block) try {
    caching::raw_delete(block);
} catch (const std::exception& error) {
    std::fprintf(stderr, "c10: %s\n", error.what());
}

// Gives the cache back to the driver, resets the peaks, and chooses how the allocator grows from now on.
extern "C" bool peer_empty_cache(bool expandable) try {
    caching::emptyCache();
    caching::resetPeakStats(0);
    caching::setAllocatorSettings(expandable ? "expandable_segments:True" : "expandable_segments:False");
    return true;
} catch (const std::exception& error) {
    std::fprintf(stderr, "c10: %s\n", error.what());
    return false;
}

// The most bytes that the allocator has held on device 0. Negative on an error.
extern "C" std::int64_t peer_peak_reserved() try {
    // The first entry is for the small and the large pool together.
    return caching::getDeviceStats(0).reserved_bytes[0].peak;
} catch (const std::exception& error) {
    std::fprintf(stderr, "c10: %s\n", error.what());
    return -1;
}
