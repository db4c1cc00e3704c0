/* An OpenCL library that passes every call on to the real loader, and counts some of them. It is
 * linked to that loader, so a function that is missing here is found there. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static atomic_int unset, releases, early_releases, markers;
static atomic_int memory_size, release_micros;
static _Thread_local int waits;

int spy_releases(void) { return releases; }
int spy_early_releases(void) { return early_releases; }
int spy_markers(void) { return markers; }
int spy_waits_on_this_thread(void) { return waits; }

void spy_set_memory_size(int bytes) { memory_size = bytes; }
void spy_set_release_micros(int micros) { release_micros = micros; }

int clGetDeviceInfo(void *device, unsigned what, size_t size, void *value, size_t *needed) {
    const unsigned global_mem_size = 0x101F;
    int code = REAL(clGetDeviceInfo)(device, what, size, value, needed);
    if (code == 0 && what == global_mem_size && value && memory_size)
        *(uint64_t *)value = memory_size;
    return code;
}

void *clCreateUserEvent(void *context, int *error) {
    unset++;
    return REAL(clCreateUserEvent)(context, error);
}

int clSetUserEventStatus(void *event, int status) {
    unset--;
    return REAL(clSetUserEventStatus)(event, status);
}

static void count_release(void) {
    early_releases += unset > 0;
    if (release_micros)
        usleep(release_micros);
    releases++;
}

int clReleaseCommandQueue(void *queue) {
    count_release();
    return REAL(clReleaseCommandQueue)(queue);
}

int clReleaseMemObject(void *buffer) {
    count_release();
    return REAL(clReleaseMemObject)(buffer);
}

int clWaitForEvents(unsigned count, void *const *events) {
    waits++;
    return REAL(clWaitForEvents)(count, events);
}

int clEnqueueMarkerWithWaitList(void *queue, unsigned count, void *const *events, void **marker) {
    markers++;
    return REAL(clEnqueueMarkerWithWaitList)(queue, count, events, marker);
}
