/* A backend for device-sync, as a shared library. Plain C99.
 *
 * Export `device_sync_plugin`, and check the result with `device-sync-plugin-kit FILE`.
 *
 * The plugin offers in-order streams and events. Versions, pooling, the default stream, guards,
 * callbacks, futures and fork handling come from the library.
 *
 * What the library promises:
 * - `device_count` is called first, and every `device` is below it.
 * - Calls come from any thread, several at once, but never from inside a host function. The
 *   exceptions are `open_gate`, `error_text` and `is_fault`.
 * - A stream is destroyed only when idle. An event may be destroyed or recorded again while pending.
 * - An event is recorded on streams of its own device only, by one thread at a time.
 * - With `set_device`, the right device is current while a handle is made or destroyed. For other
 *   calls any device may be current.
 *
 * What the plugin must hold, since users free memory on the strength of it:
 * - A stream runs its work in the order given.
 * - "Done", and success from `synchronize_stream`, mean that the work has ended and that its effects
 *   are visible to the caller.
 * - A call that fails has queued nothing, and destroying a handle cancels nothing.
 */
#ifndef DEVICE_SYNC_PLUGIN_H
#define DEVICE_SYNC_PLUGIN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only if old plugins cannot work. New entries are optional, go at the end and keep it. */
#define DS_ABI_VERSION 1

/* 0 is success. Any other value is an error of the plugin's own, which `error_text` describes. */
typedef int32_t ds_status;

/* The plugin defines these as it likes. */
typedef struct ds_stream ds_stream;
typedef struct ds_event ds_event;
typedef struct ds_gate ds_gate;

/* The flags of `create_event`. Each is passed only if the entries that it needs are there. */
#define DS_EVENT_TIMING 1u       /* It keeps the time at which it was reached. */
#define DS_EVENT_BLOCKING 2u     /* Its user would rather sleep than spin. A hint. */
#define DS_EVENT_INTERPROCESS 4u /* Another process may open it. */

#define DS_IPC_HANDLE_SIZE 64
#define DS_UUID_SIZE 16

/* Where memory lives. */
#define DS_MEMORY_DEVICE 0u /* On the device. The library never dereferences it. */
#define DS_MEMORY_PINNED 1u /* On the host, where every device can copy to and from it. */

/* Every allocation starts at a multiple of this. */
#define DS_MEMORY_ALIGNMENT 256

/* `status` is 0, or the error that has stopped the stream's earlier work. */
typedef void (*ds_host_fn)(void *data, ds_status status);

typedef struct ds_plugin {
    uint32_t size;        /* sizeof(ds_plugin). Entries past it count as null. */
    uint32_t abi_version; /* DS_ABI_VERSION */

    /* Required. A plugin that lacks one is refused. */

    const char *name; /* The runtime's name, for people. */
    /* Text that stays valid until this thread's next call. */
    const char *(*error_text)(ds_status status);
    ds_status (*device_count)(uint32_t *count);
    ds_status (*create_stream)(uint32_t device, ds_stream **stream);
    void (*destroy_stream)(ds_stream *stream);
    ds_status (*query_stream)(ds_stream *stream, int32_t *done);
    ds_status (*synchronize_stream)(ds_stream *stream);
    /* Calls `function` exactly once, in the stream's order, also after a fault. It may block. */
    ds_status (*launch_host_fn)(ds_stream *stream, ds_host_fn function, void *data);
    /* A new event is done until it is recorded. */
    ds_status (*create_event)(uint32_t device, uint32_t flags, ds_event **event);
    void (*destroy_event)(ds_event *event);
    /* Makes the event stand for all work now queued on the stream. */
    ds_status (*record_event)(ds_event *event, ds_stream *stream);
    /* Makes the stream's later work wait for the event's present record, which may be of another device. */
    ds_status (*block_event)(ds_event *event, ds_stream *stream);
    ds_status (*query_event)(ds_event *event, int32_t *done);

    /* Optional. Null clears the capability, and users who ask for it get an error. Entries that stand
     * together must be given together. */

    /* Priorities: 0 is normal and lower is more urgent. Clamp it to your range. */
    ds_status (*create_stream_with_priority)(uint32_t device, int32_t priority, ds_stream **stream);

    /* Timing: between two finished events of one device, negative if `end` came first. */
    ds_status (*elapsed_ms)(ds_event *start, ds_event *end, double *ms);

    /* Gates: the stream's later work waits until the gate is opened, which also frees it. Opening
     * must not wait. Most of the kit's cases need gates. */
    ds_status (*hold)(ds_stream *stream, ds_gate **gate);
    void (*open_gate)(ds_gate *gate);

    /* The thread's device, if the runtime has one, or -1. Without these the library keeps it. */
    ds_status (*get_device)(int32_t *device);
    ds_status (*set_device)(int32_t device);

    /* Nonzero for an error after which none of the device's work will ever run again. */
    int32_t (*is_fault)(ds_status status);

    /* Events between processes. */
    ds_status (*ipc_handle)(ds_event *event, uint8_t handle[DS_IPC_HANDLE_SIZE]);
    ds_status (*open_ipc_event)(uint32_t device, const uint8_t handle[DS_IPC_HANDLE_SIZE], ds_event **event);

    /* For people. Each stays valid for good. */
    const char *(*device_name)(uint32_t device);
    const char *version;

    /* Called once as the process begins to exit, on any thread. The library makes no new call after
     * it. Keep the plugin's own threads out of whatever is torn down at exit. */
    void (*on_exit)(void);

    /* The runtime's own handle of the stream, on which users queue their kernels. */
    ds_status (*stream_handle)(ds_stream *stream, void **handle);

    /* Memory: all five or none. Without them users still get host buffers and tracked values. The
     * library pools allocations and splits them, so an address may lie anywhere inside one. `bytes`
     * is never 0. With `set_device`, the right device is current for each. */

    /* Gives success and null if there is no room. The bytes may be anything, but must be
     * initialised. It must not wait for queued work. */
    ds_status (*allocate_memory)(uint32_t device, uint32_t kind, uint64_t bytes, void **memory);
    /* Nothing uses it any more. It may wait for the whole device: no gate is shut. */
    ds_status (*free_memory)(uint32_t device, uint32_t kind, void *memory);
    /* If the runtime cannot tell what is free, give the total for both. */
    ds_status (*memory_info)(uint32_t device, uint64_t *free_bytes, uint64_t *total_bytes);
    /* Reads and writes only in its turn on the stream. At least one end is on the stream's device,
     * and the two do not overlap. */
    ds_status (*queue_copy)(ds_stream *stream, void *to, uint32_t to_kind, const void *from,
                            uint32_t from_kind, uint64_t bytes);
    /* Fills memory of the stream's device with repeats of `pattern`, which is valid for this call
     * only. Unless its four bytes are equal, `to` and `bytes` are multiples of four. */
    ds_status (*queue_fill)(ds_stream *stream, void *to, uint64_t bytes, const uint8_t pattern[4]);

    /* What identifies the device in every process. It should start no device. */
    ds_status (*device_uuid)(uint32_t device, uint8_t uuid[DS_UUID_SIZE]);

    /* With priorities: the most urgent level, which is the lowest, and the least urgent. With
     * `set_device`, the right device is current. */
    ds_status (*priority_range)(uint32_t device, int32_t *most_urgent, int32_t *least_urgent);

    /* With priorities: the level that the stream really has. Without this, the library clamps the
     * level that was asked for to the range. */
    ds_status (*stream_priority)(ds_stream *stream, int32_t *priority);
} ds_plugin;

/* The one symbol that is looked up. The table stays valid for good. It should start no device. */
#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
const ds_plugin *device_sync_plugin(void);

#ifdef __cplusplus
}
#endif

#endif
