/* The example plugin with its table altered by the statements in ALTER, and with every optional entry
 * that the example lacks. Calls that are refused put what they were given into the error's text. */
#define device_sync_plugin example_plugin
#include "threads.c"
#undef device_sync_plugin

#include <stddef.h>
#include <stdio.h>
#include <string.h>

enum { REFUSED = -7, BURNT = -8 };

static char said[100];
static int32_t current = -1;

const char *say(ds_status status) { return status == BURNT ? "on fire" : said; }
int32_t is_burnt(ds_status status) { return status == BURNT; }
ds_status burn(ds_stream *stream, int32_t *done) { return (void)stream, (void)done, BURNT; }
ds_status get(int32_t *device) { return *device = current, 0; }
ds_status set(int32_t device) { return current = device, 0; }
ds_status none(uint32_t *count) { return *count = 0, 0; }
void farewell(void) { puts("farewell"); }
ds_status forbidden(ds_event *event, ds_stream *stream) { return (void)event, (void)stream, abort(), 0; }
ds_status never_wait(ds_event *event, ds_stream *stream) { return (void)event, (void)stream, 0; }

ds_status refuse_stream(uint32_t device, int32_t priority, ds_stream **out) {
    return (void)out, sprintf(said, "device %u of %d, priority %d", device, current, priority), REFUSED;
}

ds_status any_priority(uint32_t device, int32_t priority, ds_stream **out) { return (void)priority, create_stream(device, out); }
ds_status identify(uint32_t device, uint8_t uuid[DS_UUID_SIZE]) { return memset(uuid, 0xa0 + (int)device, DS_UUID_SIZE), 0; }
ds_status levels(uint32_t device, int32_t *most, int32_t *least) { return *most = -3, *least = (int32_t)device, 0; }
ds_status level(ds_stream *stream, int32_t *priority) { return (void)stream, *priority = -2, 0; }

ds_status pick_event(uint32_t device, uint32_t flags, ds_event **out) {
    if (flags == DS_EVENT_INTERPROCESS) return create_event(device, flags, out);
    return sprintf(said, "timing %d, blocking %d", !!(flags & DS_EVENT_TIMING), !!(flags & DS_EVENT_BLOCKING)), REFUSED;
}

ds_status give(ds_event *event, uint8_t handle[DS_IPC_HANDLE_SIZE]) {
    return (void)event, memset(handle, 42, DS_IPC_HANDLE_SIZE), 0;
}

ds_status take(uint32_t device, const uint8_t handle[DS_IPC_HANDLE_SIZE], ds_event **out) {
    return handle[DS_IPC_HANDLE_SIZE - 1] == 42 ? create_event(device, 0, out) : REFUSED;
}

ds_status misalign(uint32_t device, uint32_t kind, uint64_t bytes, void **out) {
    return (void)device, (void)kind, (void)bytes, *out = (void *)(DS_MEMORY_ALIGNMENT + 8), 0;
}

ds_status refuse_copy(ds_stream *stream, void *to, uint32_t to_kind, const void *from, uint32_t from_kind, uint64_t bytes) {
    (void)stream, (void)to, (void)from;
    return sprintf(said, "%d bytes from kind %u to kind %u on %d", (int)bytes, from_kind, to_kind, current), REFUSED;
}

#ifndef NO_ENTRY
const ds_plugin *device_sync_plugin(void) {
    /* With room for a table from a later header. */
    static ds_plugin tables[2], *t = tables;
    *t = *example_plugin();
    ALTER;
    return t;
}
#endif
