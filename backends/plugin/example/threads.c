/* A whole plugin: two devices, whose streams are threads and whose memory is the heap.
 *
 *     cc -std=c99 -shared -fPIC -pthread -I../include threads.c -o libthreads.so
 */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "device_sync_plugin.h"

enum { OUT_OF_MEMORY = 1, NO_THREAD = 2 };

/* One lock guards everything below, and one condition announces every change. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

/* Something that happens once: a record that is reached, or a gate that is opened. */
struct ds_gate {
    int references, reached;
    double ms;
};
typedef struct ds_gate point;

/* It waits for `after`, calls `function` or writes `to`, and reaches `reaches`. Any is optional. */
typedef struct command {
    struct command *next;
    point *after, *reaches;
    ds_host_fn function;
    void *data;
    uint8_t *to;
    const void *from; /* If it is null, `to` is filled with `pattern`. */
    size_t bytes;
    uint8_t pattern[4];
} command;

struct ds_stream {
    pthread_t thread;
    command *first, *last; /* `first` stays in the list while it runs. */
    uint64_t queued, done;
    int closing;
};

struct ds_event {
    point *record;
};

static void release(point *it) {
    if (it && --it->references == 0) free(it);
}

static void reach(point *it) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    it->ms = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    it->reached = 1;
    pthread_cond_broadcast(&changed);
}

static void transfer(const command *it) {
    if (it->from) memcpy(it->to, it->from, it->bytes);
    else for (size_t at = 0; at < it->bytes; at++) it->to[at] = it->pattern[at % 4];
}

static void *run(void *argument) {
    ds_stream *stream = argument;
    pthread_mutex_lock(&lock);
    while (stream->first || !stream->closing) {
        command *it = stream->first;
        if (!it || (it->after && !it->after->reached)) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        if (it->function || it->to) {
            pthread_mutex_unlock(&lock);
            if (it->function) it->function(it->data, 0);
            else transfer(it);
            pthread_mutex_lock(&lock);
        }
        if (it->reaches) reach(it->reaches);
        stream->first = it->next;
        stream->done++;
        release(it->after);
        release(it->reaches);
        free(it);
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* Queues a copy of `model`, with references of its own. The lock is held. */
static ds_status push(ds_stream *stream, command model) {
    command *it = malloc(sizeof *it);
    if (!it) return OUT_OF_MEMORY;
    *it = model;
    if (it->after) it->after->references++;
    if (it->reaches) it->reaches->references++;
    *(stream->first ? &stream->last->next : &stream->first) = it;
    stream->last = it;
    stream->queued++;
    pthread_cond_broadcast(&changed);
    return 0;
}

/* Queues a command on a new point, and puts that in place of `*out`. */
static ds_status push_point(ds_stream *stream, int waits, point **out) {
    point *it = calloc(1, sizeof *it);
    if (!it) return OUT_OF_MEMORY;
    it->references = 1;
    pthread_mutex_lock(&lock);
    ds_status status = push(stream, waits ? (command){.after = it} : (command){.reaches = it});
    release(status ? it : *out);
    if (!status) *out = it;
    pthread_mutex_unlock(&lock);
    return status;
}

static ds_status unlocked(ds_status status) {
    pthread_mutex_unlock(&lock);
    return status;
}

static const char *error_text(ds_status status) {
    return status == OUT_OF_MEMORY ? "out of memory" : "no thread could be started";
}

static ds_status device_count(uint32_t *count) {
    *count = 2;
    return 0;
}

static const char *device_name(uint32_t device) { return device ? "second set of threads" : "first set of threads"; }

static ds_status create_stream(uint32_t device, ds_stream **out) {
    (void)device;
    if (!(*out = calloc(1, sizeof **out))) return OUT_OF_MEMORY;
    if (pthread_create(&(*out)->thread, NULL, run, *out) == 0) return 0;
    free(*out);
    return NO_THREAD;
}

static void destroy_stream(ds_stream *stream) {
    pthread_mutex_lock(&lock);
    stream->closing = 1;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    pthread_join(stream->thread, NULL);
    free(stream);
}

static ds_status query_stream(ds_stream *stream, int32_t *done) {
    pthread_mutex_lock(&lock);
    *done = !stream->first;
    return unlocked(0);
}

static ds_status synchronize_stream(ds_stream *stream) {
    pthread_mutex_lock(&lock);
    for (uint64_t end = stream->queued; stream->done < end;) pthread_cond_wait(&changed, &lock);
    return unlocked(0);
}

static ds_status launch_host_fn(ds_stream *stream, ds_host_fn function, void *data) {
    pthread_mutex_lock(&lock);
    return unlocked(push(stream, (command){.function = function, .data = data}));
}

static ds_status create_event(uint32_t device, uint32_t flags, ds_event **out) {
    (void)device, (void)flags; /* Every event keeps its time. */
    return (*out = calloc(1, sizeof **out)) ? 0 : OUT_OF_MEMORY;
}

static void destroy_event(ds_event *event) {
    pthread_mutex_lock(&lock);
    release(event->record);
    pthread_mutex_unlock(&lock);
    free(event);
}

static ds_status record_event(ds_event *event, ds_stream *stream) { return push_point(stream, 0, &event->record); }

static ds_status block_event(ds_event *event, ds_stream *stream) {
    pthread_mutex_lock(&lock);
    return unlocked(push(stream, (command){.after = event->record}));
}

static ds_status query_event(ds_event *event, int32_t *done) {
    pthread_mutex_lock(&lock);
    *done = !event->record || event->record->reached;
    return unlocked(0);
}

static ds_status elapsed_ms(ds_event *start, ds_event *end, double *ms) {
    pthread_mutex_lock(&lock);
    *ms = start->record && end->record ? end->record->ms - start->record->ms : 0;
    return unlocked(0);
}

static ds_status hold(ds_stream *stream, ds_gate **gate) {
    *gate = NULL;
    return push_point(stream, 1, gate);
}

static void open_gate(ds_gate *gate) {
    pthread_mutex_lock(&lock);
    reach(gate);
    release(gate);
    pthread_mutex_unlock(&lock);
}

static ds_status stream_handle(ds_stream *stream, void **handle) {
    *handle = stream;
    return 0;
}

/* Each device has this much memory, and may pin as much again. */
static const uint64_t CAPACITY = (uint64_t)1 << 30;
static uint64_t used[2][2]; /* By device and kind. */

/* It lies just before each allocation. */
typedef struct {
    void *start;
    uint64_t bytes;
} header;

static ds_status allocate_memory(uint32_t device, uint32_t kind, uint64_t bytes, void **out) {
    pthread_mutex_lock(&lock);
    int fits = bytes <= CAPACITY - used[device][kind];
    char *start = fits ? calloc(1, sizeof(header) + DS_MEMORY_ALIGNMENT + bytes) : NULL;
    *out = NULL;
    if (start) {
        char *first = start + sizeof(header);
        *out = first + -(uintptr_t)first % DS_MEMORY_ALIGNMENT;
        ((header *)*out)[-1] = (header){start, bytes};
        used[device][kind] += bytes;
    }
    return unlocked(0);
}

static ds_status free_memory(uint32_t device, uint32_t kind, void *memory) {
    header it = ((header *)memory)[-1];
    free(it.start);
    pthread_mutex_lock(&lock);
    used[device][kind] -= it.bytes;
    return unlocked(0);
}

static ds_status memory_info(uint32_t device, uint64_t *free_bytes, uint64_t *total_bytes) {
    pthread_mutex_lock(&lock);
    *free_bytes = CAPACITY - used[device][DS_MEMORY_DEVICE];
    *total_bytes = CAPACITY;
    return unlocked(0);
}

static ds_status queue_copy(ds_stream *stream, void *to, uint32_t to_kind, const void *from,
                            uint32_t from_kind, uint64_t bytes) {
    (void)to_kind, (void)from_kind; /* Both kinds are the heap. */
    pthread_mutex_lock(&lock);
    return unlocked(push(stream, (command){.to = to, .from = from, .bytes = bytes}));
}

static ds_status queue_fill(ds_stream *stream, void *to, uint64_t bytes, const uint8_t pattern[4]) {
    command fill = {.to = to, .bytes = bytes};
    memcpy(fill.pattern, pattern, sizeof fill.pattern);
    pthread_mutex_lock(&lock);
    return unlocked(push(stream, fill));
}

const ds_plugin *device_sync_plugin(void) {
    static const ds_plugin table = {
        .size = sizeof table,
        .abi_version = DS_ABI_VERSION,
        .name = "threads",
        .error_text = error_text,
        .device_count = device_count,
        .create_stream = create_stream,
        .destroy_stream = destroy_stream,
        .query_stream = query_stream,
        .synchronize_stream = synchronize_stream,
        .launch_host_fn = launch_host_fn,
        .create_event = create_event,
        .destroy_event = destroy_event,
        .record_event = record_event,
        .block_event = block_event,
        .query_event = query_event,
        .elapsed_ms = elapsed_ms,
        .hold = hold,
        .open_gate = open_gate,
        .device_name = device_name,
        .version = "1.0",
        .stream_handle = stream_handle,
        .allocate_memory = allocate_memory,
        .free_memory = free_memory,
        .memory_info = memory_info,
        .queue_copy = queue_copy,
        .queue_fill = queue_fill,
    };
    return &table;
}
