/* Tracepoints as a source: their options, and making the session. */
#include "sources/trace/source.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include "base/scope.h"

enum {
    DEFAULT_BUFFER = 4 << 20,
    DEFAULT_MEMORY = 256 << 20,
    /* Buffers of the default size shrink as the memory runs out, so that late threads get some. */
    DEFAULT_SHARE = 32,
    SLOT_ALIGNMENT = 64 << 10, /* the largest page */
};

static int check_sizes(const struct ownperf_recording_options *o)
{
    if (o->buffer_bytes &&
        (o->buffer_bytes < OWNPERF_BUFFER_BYTES_MIN || o->buffer_bytes > OWNPERF_BUFFER_BYTES_MAX))
        return fail(EINVAL,
                    "a thread's trace buffer must be from 4 KiB to 1 GiB, not %" PRIu64 " bytes",
                    o->buffer_bytes);
    size_t least = ring_file_bytes(TRACE_RING_MIN);
    if (o->memory_bytes && o->memory_bytes < MAX(least, o->buffer_bytes))
        return fail(EINVAL,
                    "the memory for tracing, %" PRIu64 " bytes, must be at least %zu KiB "
                    "and at least one buffer",
                    o->memory_bytes, least >> 10);
    return 0;
}

static int check_options(struct ownperf_recording_options *o)
{
    if (o->tracepoints)
        return patterns_check(o->tracepoints) ?: check_sizes(o);
    if (o->buffer_bytes || o->memory_bytes || o->snapshot_signal ||
        o->flags & (OWNPERF_RECORDING_FLIGHT_RECORDER | OWNPERF_RECORDING_SYSTEM_CLOCK))
        return fail(EINVAL, "options for tracing are set, but no tracepoints are chosen. Add "
                            "--trace with a pattern, such as '*'.");
    return 0;
}

/* If another process has the writer, it has this source too. */
static bool is_wanted(const struct recording_request *request)
{
    return request->options.tracepoints && request->writer;
}

static void configure(struct tracing *t, struct ownperf_recording_options *o)
{
    struct trace_control *session = t->session;
    struct statvfs fs;
    session->ring_share = o->buffer_bytes ? 1 : DEFAULT_SHARE;
    o->buffer_bytes = roundup(o->buffer_bytes ?: DEFAULT_BUFFER, TRACE_RING_MIN);
    /* The program may need that file system too. */
    if (!o->memory_bytes && fstatvfs(t->folder.fd, &fs) == 0 && fs.f_blocks)
        o->memory_bytes = MIN(MAX(DEFAULT_MEMORY, 4 * ring_file_bytes(o->buffer_bytes)),
                              fs.f_bavail * fs.f_frsize / 2);
    session->memory_left = o->memory_bytes = o->memory_bytes ?: DEFAULT_MEMORY;
    session->ring_bytes = o->buffer_bytes;
    session->overwrite = t->is_flight_recorder;
    session->system_clock = o->flags & OWNPERF_RECORDING_SYSTEM_CLOCK || calibration_check_ticks();
    strcpy(session->patterns, o->tracepoints);
    session->pid_namespace = proc_own_pid_namespace();
    session->magic = TRACE_MAGIC;
    calibration_start(&t->calibration, session->system_clock);
}

/* Growing a file past the process's limit would raise SIGXFSZ. */
static int size_sparse_files(struct tracing *t)
{
    struct trace_control *session = t->session;
    struct rlimit limit = {RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    session->sites_room = MIN(limit.rlim_cur, SITES_BYTES_MAX);
    session->slot_bytes = t->slot_bytes =
        roundup(ring_file_bytes(session->ring_bytes), SLOT_ALIGNMENT);
    session->slot_count = t->slot_count = MIN(limit.rlim_cur / t->slot_bytes, POOL_SLOTS_MAX);
    if (ftruncate(t->sites_fd, (off_t)session->sites_room) ||
        ftruncate(t->pool_fd, (off_t)(t->slot_count * t->slot_bytes)))
        return fail_errno("cannot share memory through %s", t->folder.path);
    return 0;
}

static int create_file(const struct tracing *t, const char *name)
{
    return openat(t->folder.fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static int make_session(struct tracing *t)
{
    int err = channel_folder_open(&t->folder);
    if (err)
        return err;
    t->sites_fd = create_file(t, SITES_FILE);
    t->pool_fd = t->sites_fd < 0 ? -1 : create_file(t, POOL_FILE);
    int fd = t->pool_fd < 0 ? -1 : create_file(t, TRACE_FILE);
    if (fd >= 0 && flock(fd, LOCK_SH) == 0)
        t->session = channel_folder_map_new(fd, sizeof *t->session);
    scope_close(&fd);
    if (!t->session)
        return fail_errno("cannot share memory through %s", t->folder.path);

    /* On a stacked file system or in a sandbox, a lock may end with its descriptor. */
    scoped_fd int again = openat(t->folder.fd, TRACE_FILE, O_RDWR | O_CLOEXEC);
    t->mappings_hold_locks = flock(again, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
    return 0;
}

static int open_source(struct source *self, struct collector *c)
{
    struct tracing *t = (struct tracing *)self;
    struct recording_request *request = self->request;
    t->options = request->options;
    t->is_flight_recorder = request->options.flags & OWNPERF_RECORDING_FLIGHT_RECORDER;
    t->out = &c->out;
    t->sites_fd = t->pool_fd = -1;
    t->writer.writer = request->writer;
    t->interval = TRACE_INTERVAL_MIN;
    int err = make_session(t);
    if (err)
        return err;
    configure(t, &t->options);
    request->trace_folder = t->folder.path;
    return size_sparse_files(t);
}

static void start(struct source *self, struct collector *c)
{
    const struct tracing *t = (struct tracing *)self;
    EMIT(&c->out, EVENT_TRACING,
         .tracing = {t->options.tracepoints, t->is_flight_recorder, t->options.buffer_bytes,
                     t->options.memory_bytes});
}

static void close_source(struct source *self)
{
    struct tracing *t = (struct tracing *)self;
    if (t->session) {
        t->session->stopped = true;
        vec_each (ring, &t->rings)
            trace_release_ring(t, ring);
        munmap(t->session, sizeof *t->session);
    }
    scope_close(&t->sites_fd);
    scope_close(&t->pool_fd);
    channel_folder_close(&t->folder);
    vec_free(&t->rings);
    intern_free(&t->sites);
    intern_free(&t->definitions);
    map_free(&t->shape_by_key);
    trace_writer_free(&t->writer);
}

const struct source_type trace_source = {
    .size = sizeof(struct tracing),
    .edits_environment = true, /* through invitation.c, which is opened after it */
    .check_options = check_options,
    .is_wanted = is_wanted,
    .open = open_source,
    .start = start,
    .poll = trace_poll,
    .begin_piece = trace_begin_piece,
    .stop = trace_stop,
    .close = close_source,
};

struct tracing *tracing_of(const struct source_set *set)
{
    vec_each (source, &set->all)
        if ((*source)->type == &trace_source)
            return (struct tracing *)*source;
    return NULL;
}
