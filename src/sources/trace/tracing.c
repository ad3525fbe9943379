/* The life of a trace session, and of the rings that appear in it. */
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "agent/channel/channel.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/procfs.h"
#include "sources/trace/state.h"

enum {
    DEFAULT_BUFFER = 4 << 20,
    DEFAULT_MEMORY = 256 << 20,
    /* Buffers of the default size shrink as the memory runs out, so that late threads get some. */
    DEFAULT_SHARE = 32,
    FAILURES_MAX = 64,         /* since anyone can send them */
    SLOT_ALIGNMENT = 64 << 10, /* the largest page */
};

#define INTERVAL_MIN NS_PER_MS
#define INTERVAL_MAX (5 * NS_PER_MS)
#define INTERVAL_IDLE (20 * NS_PER_MS) /* for the flight recorder */
/* How long events may lie in a chunk that is not full. */
#define SWEEP_INTERVAL (250 * NS_PER_MS)

static bool is_flight_recorder(const struct tracing *t)
{
    return t->options.flags & OWNPERF_RECORDING_FLIGHT_RECORDER;
}

static void configure(struct tracing *t, struct ownperf_recording_options *o)
{
    struct trace_control *session = t->session;
    struct statvfs fs;
    session->ring_share = o->buffer_bytes ? 1 : DEFAULT_SHARE;
    o->buffer_bytes = roundup(o->buffer_bytes ?: DEFAULT_BUFFER, TRACE_RING_MIN);
    /* The program may need that file system too. */
    if (!o->memory_bytes && fstatvfs(t->host.folder, &fs) == 0 && fs.f_blocks)
        o->memory_bytes = MIN(MAX(DEFAULT_MEMORY, 4 * ring_file_bytes(o->buffer_bytes)),
                              fs.f_bavail * fs.f_frsize / 2);
    session->memory_left = o->memory_bytes = o->memory_bytes ?: DEFAULT_MEMORY;
    session->ring_bytes = o->buffer_bytes;
    session->overwrite = is_flight_recorder(t);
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
        return fail_errno("cannot share memory through %s", t->host.path);
    return 0;
}

static int create_file(const struct tracing *t, const char *name)
{
    return openat(t->host.folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static int make_session(struct tracing *t)
{
    int err = host_open(&t->host);
    if (err)
        return err;
    t->sites_fd = create_file(t, SITES_FILE);
    t->pool_fd = t->sites_fd < 0 ? -1 : create_file(t, POOL_FILE);
    int fd = t->pool_fd < 0 ? -1 : create_file(t, TRACE_FILE);
    if (fd >= 0 && flock(fd, LOCK_SH) == 0)
        t->session = host_map_new(fd, sizeof *t->session);
    scope_close(&fd);
    if (!t->session)
        return fail_errno("cannot share memory through %s", t->host.path);

    /* On a stacked file system or in a sandbox, a lock may end with its descriptor. */
    scoped_fd int again = openat(t->host.folder, TRACE_FILE, O_RDWR | O_CLOEXEC);
    t->mappings_hold_locks = flock(again, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
    return 0;
}

int tracing_open(const struct ownperf_recording_options *options, struct writer *writer,
                 struct output *out, struct tracing **tracing)
{
    struct tracing *t = *tracing = calloc(1, sizeof *t);
    if (!t)
        return fail_memory();
    t->options = *options;
    t->out = out;
    t->sites_fd = t->pool_fd = t->failures_fd = -1;
    t->writer.writer = writer;
    t->interval = INTERVAL_MIN;
    int err = make_session(t);
    if (err)
        return err;
    configure(t, &t->options);
    if ((err = size_sparse_files(t)))
        return err;
    if (options->snapshot_signal &&
        (err = snapshot_signal_start(options->snapshot_signal, t->session)))
        return err;
    t->handles_signal = options->snapshot_signal;
    return 0;
}

const char *tracing_folder(const struct tracing *t)
{
    return t->host.path;
}

bool tracing_mappings_hold_locks(const struct tracing *t)
{
    return t->mappings_hold_locks;
}

/* Without the socket, only the report of programs that could not join is missing. */
static void listen_for_failures(struct tracing *t)
{
    struct sockaddr_un address;
    socklen_t length = join_failure_address(t->host.path, &address);
    scoped_fd int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, length) == 0)
        t->failures_fd = take_fd(fd);
}

static const char *why_not_joined(int error)
{
    if (error == EPERM)
        return "it is setuid or has file capabilities";
    if (error == EACCES)
        return "it was started as another user";
    if (error == ENOENT)
        return "it was started where the recorder's /dev/shm is out of sight";
    return error == EPROTO ? "it has another version of ownperf" : strerror(error);
}

static void report_failures(struct tracing *t)
{
    struct join_failure failure;
    while (t->failures_fd >= 0 && t->failures_reported < FAILURES_MAX &&
           recv(t->failures_fd, &failure, sizeof failure, 0) == sizeof failure) {
        char reason[192];
        for (char *c = failure.name; c < failure.name + sizeof failure.name; c++)
            *c = !*c || (*c >= ' ' && *c <= '~') ? *c : '?';
        snprintf(reason, sizeof reason, "the tracepoints of %.15s (process %u) are missing: %s",
                 failure.name, failure.pid, why_not_joined(failure.error));
        EMIT(t->out, EVENT_UNSAMPLED, .unsampled = {0, 0, reason});
        t->failures_reported++;
    }
}

char *tracing_variable(struct tracing *t)
{
    listen_for_failures(t);
    strcpy(stpcpy(t->variable, TRACE_VARIABLE "="), t->host.path);
    return t->variable;
}

void tracing_start(struct tracing *t)
{
    EMIT(t->out, EVENT_TRACING,
         .tracing = {t->options.tracepoints, is_flight_recorder(t), t->options.buffer_bytes,
                     t->options.memory_bytes});
}

static int open_ring(const struct tracing *t, const struct traced_ring *ring)
{
    char name[16];
    if (ring->is_pooled)
        return fcntl(t->pool_fd, F_DUPFD_CLOEXEC, 0);
    ring_file_name(name, ring->number);
    return openat(t->host.folder, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

static off_t offset_of(const struct tracing *t, const struct traced_ring *ring)
{
    return ring->is_pooled ? (off_t)(ring->number * t->slot_bytes) : 0;
}

/* Does nothing if the file is not there, not finished, or not to be believed. */
static void map_ring(struct tracing *t, struct traced_ring *ring)
{
    struct ring_file header;
    struct stat st;
    off_t offset = offset_of(t, ring);
    scoped_fd int fd = open_ring(t, ring);
    if (fd < 0 && errno != ENOENT)
        output_failed(t->out, fail_errno("cannot open a trace buffer"));
    /* Twice, so that the rest is read after the magic. */
    for (int i = 0; i < 2; i++) {
        ssize_t got = fd < 0 ? 0 : pread(fd, &header, sizeof header, offset);
        if (got < 0 && errno == ENOMEM)
            output_failed(t->out, fail_memory());
        if (got != sizeof header || header.magic != TRACE_MAGIC)
            return;
    }
    size_t bytes = ring_file_bytes(header.ring_bytes);
    if (header.ring_bytes < TRACE_RING_MIN || header.ring_bytes > TRACE_RING_MAX ||
        fstat(fd, &st) || (size_t)st.st_size < offset + bytes ||
        (ring->is_pooled && bytes > t->slot_bytes))
        return;
    struct ring_file *file = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
    if (file == MAP_FAILED) {
        output_failed(t->out, fail_errno("cannot map a trace buffer"));
        return;
    }
    ring->file = file;
    ring->bytes = bytes;
    ring->pid = header.pid;
    ring->pid_is_foreign = header.pid_is_foreign;
    for (int i = 0; i < LANES; i++)
        ring->lanes[i].reader =
            (struct chunk_reader){&file->lanes[i], .layout = lane_layout(header.ring_bytes, i)};
}

static void find_pooled_rings(struct tracing *t, uint64_t now)
{
    uint32_t made_ready = t->session->slots_made_ready;
    if (made_ready == t->slots_made_ready)
        return;
    t->slots_made_ready = made_ready;
    /* The bound is for a program that has scribbled on the slots. */
    for (uint32_t slot = 0; slot < t->slot_count && t->rings.count < 1 << 16; slot++) {
        struct traced_ring ring = {.number = slot, .is_pooled = true, .first_seen = now};
        if (atomic_compare_exchange_strong(&t->session->slots[slot], &(uint8_t){SLOT_READY},
                                           SLOT_SEEN))
            output_failed(t->out, vec_push(&t->rings, ring));
    }
}

static void find_new_rings(struct tracing *t, uint64_t now)
{
    find_pooled_rings(t, now);
    /* The bound is for a program that has scribbled on the count. */
    for (int room = 16384; room && t->rings_seen < t->session->rings; room--)
        output_failed(t->out, vec_push(&t->rings, (struct traced_ring){.number = t->rings_seen++,
                                                                       .first_seen = now}));
    vec_each (ring, &t->rings) {
        if (!ring->file)
            map_ring(t, ring);
    }
}

/* Before the drain, so that all that was written is in it. */
static void find_abandoned(struct tracing *t, uint64_t now)
{
    vec_each (ring, &t->rings) {
        if (!ring->file && now - ring->first_seen < CHANNEL_PATIENCE)
            continue;
        if (ring->is_pooled || (ring->file && !t->mappings_hold_locks)) {
            ring->abandoned = !ring->file || (!ring->pid_is_foreign && kill((pid_t)ring->pid, 0) &&
                                              errno == ESRCH);
            continue;
        }
        scoped_fd int fd = open_ring(t, ring);
        ring->abandoned = fd < 0 ? !ring->file : flock(fd, LOCK_EX | LOCK_NB) == 0;
        if (ring->abandoned && fd >= 0)
            flock(fd, LOCK_UN);
    }
}

/* The memory goes back even if the program keeps its mapping. */
static void release_ring(struct tracing *t, struct traced_ring *ring)
{
    char name[16];
    ring_file_name(name, ring->number);
    if (!ring->is_pooled)
        unlinkat(t->host.folder, name, 0);
    if (!ring->file)
        return;
    size_t page = getpagesize();
    ring_file_close(ring->file);
    if (ring->bytes > page)
        madvise((char *)ring->file + page, ring->bytes - page, MADV_REMOVE);
    if (ring->is_pooled && ring->abandoned) {
        memset(ring->file, 0, TRACE_RING_HEADER);
        t->session->slots[ring->number] = SLOT_FREE;
    }
    munmap(ring->file, ring->bytes);
    t->session->memory_left += ring->bytes;
    for (int i = 0; i < LANES; i++)
        trace_writer_release(&t->writer, ring->lanes[i].stream);
}

static void count_ringless(struct tracing *t)
{
    char cause[160] =
        "threads had no buffer: raise the memory for tracing, or lower a buffer's size";
    uint64_t total = t->session->ringless;
    int error = t->session->ring_error;
    if (total <= t->ringless)
        return;
    if (error)
        snprintf(cause, sizeof cause, "threads could not map a buffer: %s", strerror(error));
    EMIT(t->out, EVENT_LOST, .lost = {cause, total - t->ringless, LOSS_OF_TRACED});
    t->ringless = total;
}

/* Returns whether any ring had filled a chunk. */
static bool drain_rings(struct tracing *t, bool all)
{
    bool busy = false;
    size_t kept = 0;
    vec_each (ring, &t->rings) {
        bool full = ring->file && !is_flight_recorder(t) &&
                    (chunks_full(&ring->file->lanes[0]) || chunks_full(&ring->file->lanes[1]));
        if (ring->file && (full || all || ring->abandoned))
            trace_events_drain(t, ring);
        if (ring->abandoned)
            release_ring(t, ring);
        else
            t->rings.at[kept++] = *ring;
        busy |= full;
    }
    t->rings.count = kept;
    return busy;
}

static void confirm_snapshot(struct tracing *t, uint32_t asked)
{
    if (asked == t->snapshots_taken)
        return;
    t->session->snapshots_taken = t->snapshots_taken = asked;
    EMIT(t->out, EVENT_SNAPSHOT);
    output_flush(t->out);
}

static uint32_t rings_made(const struct tracing *t)
{
    return t->rings_seen + t->slots_made_ready;
}

uint64_t tracing_drain(struct tracing *t)
{
    uint64_t now = clock_now();
    uint32_t asked = t->session->snapshots_asked, known = rings_made(t);
    bool snapshot = asked != t->snapshots_taken, sweep = now >= t->next_sweep;
    find_new_rings(t, now);
    if (sweep ||
        (known != rings_made(t) && t->session->memory_left < t->options.memory_bytes * 3 / 4))
        find_abandoned(t, now);
    if (sweep || snapshot) {
        t->next_sweep = now + SWEEP_INTERVAL;
        calibration_update(&t->calibration);
        shapes_list_sites(t, false);
        count_ringless(t);
        report_failures(t);
    }

    bool busy = drain_rings(t, snapshot || (sweep && !is_flight_recorder(t)));
    confirm_snapshot(t, asked);
    /* A service with no tracepoints is not worth waking for, until a library brings some. */
    if (t->options.flags & OWNPERF_RECORDING_METRICS && !t->session->site_bytes)
        return t->interval = MIN(2 * t->interval, NS_PER_S);
    t->interval =
        busy || known != rings_made(t) ? INTERVAL_MIN : MIN(t->interval * 17 / 16, INTERVAL_MAX);
    return is_flight_recorder(t) ? INTERVAL_IDLE : t->interval;
}

uint64_t tracing_sweep(struct tracing *t)
{
    t->next_sweep = 0;
    return tracing_drain(t);
}

void tracing_announce_threads(struct tracing *t)
{
    vec_each (ring, &t->rings) {
        ring->is_unknown = ring->announced && !ring->is_draining &&
                           tgkill((pid_t)ring->pid, (pid_t)ring->announced, 0) && errno == ESRCH;
        if (ring->announced && !ring->is_unknown)
            EMIT(t->out, EVENT_TRACED_THREAD, .thread = {ring->pid, ring->announced, ring->name});
    }
}

void tracing_stop(struct tracing *t)
{
    t->session->stopped = true;
    find_new_rings(t, clock_now());
    vec_each (ring, &t->rings)
        if (ring->file)
            ring_file_close(ring->file);
    shapes_list_sites(t, true);
    drain_rings(t, true);
    count_ringless(t);
    report_failures(t);
    confirm_snapshot(t, t->session->snapshots_asked);
}

void tracing_close(struct tracing *t)
{
    if (!t)
        return;
    if (t->handles_signal)
        snapshot_signal_stop();
    if (t->session) {
        t->session->stopped = true;
        vec_each (ring, &t->rings)
            release_ring(t, ring);
        munmap(t->session, sizeof *t->session);
    }
    scope_close(&t->sites_fd);
    scope_close(&t->pool_fd);
    scope_close(&t->failures_fd);
    host_close(&t->host);
    vec_free(&t->rings);
    intern_free(&t->sites);
    intern_free(&t->definitions);
    map_free(&t->shape_by_key);
    trace_writer_free(&t->writer);
    free(t);
}
