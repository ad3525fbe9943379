/* The life of the rings that appear in a trace session: finding, draining and releasing them.
 *
 * A snapshot is answered within about 20 ms. Meanwhile each ring holds on to what it had, while the
 * newest events go on in an eighth of it, or in half of one of 16 KiB or less. Snapshots add to one
 * recording, which can be read at any time. Samples are always streamed. */
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "sources/trace/source.h"

#define INTERVAL_MAX (5 * NS_PER_MS)
#define INTERVAL_IDLE (20 * NS_PER_MS) /* for the flight recorder */
/* How long events may lie in a chunk that is not full, before a "sweep" takes them too. */
#define SWEEP_INTERVAL (250 * NS_PER_MS)

static int open_ring(const struct tracing *t, const struct traced_ring *ring)
{
    char name[16];
    if (ring->is_pooled)
        return fcntl(t->pool_fd, F_DUPFD_CLOEXEC, 0);
    ring_file_name(name, ring->number);
    return openat(t->folder.fd, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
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
        if (!ring->file && now - ring->first_seen < CHANNEL_WAIT_MAX)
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
void trace_release_ring(struct tracing *t, struct traced_ring *ring)
{
    char name[16];
    ring_file_name(name, ring->number);
    if (!ring->is_pooled)
        unlinkat(t->folder.fd, name, 0);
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
        bool full = ring->file && !t->is_flight_recorder &&
                    (chunks_full(&ring->file->lanes[0]) || chunks_full(&ring->file->lanes[1]));
        if (ring->file && (full || all || ring->abandoned))
            trace_events_drain(t, ring);
        if (ring->abandoned)
            trace_release_ring(t, ring);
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

uint64_t trace_poll(struct source *self, struct collector *c, bool all)
{
    (void)c;
    struct tracing *t = (struct tracing *)self;
    uint64_t now = clock_now();
    uint32_t asked = t->session->snapshots_asked, known = rings_made(t);
    bool snapshot = asked != t->snapshots_taken, sweep = all || now >= t->next_sweep;
    find_new_rings(t, now);
    if (sweep ||
        (known != rings_made(t) && t->session->memory_left < t->options.memory_bytes * 3 / 4))
        find_abandoned(t, now);
    if (sweep || snapshot) {
        t->next_sweep = now + SWEEP_INTERVAL;
        calibration_update(&t->calibration);
        shapes_list_sites(t, false);
        count_ringless(t);
    }

    bool busy = drain_rings(t, snapshot || (sweep && !t->is_flight_recorder));
    confirm_snapshot(t, asked);
    /* A service with no tracepoints is not worth waking for, until a library brings some. */
    if (t->options.flags & OWNPERF_RECORDING_METRICS && !t->session->site_bytes)
        return t->interval = MIN(2 * t->interval, NS_PER_S);
    t->interval = busy || known != rings_made(t) ? TRACE_INTERVAL_MIN
                                                 : MIN(t->interval * 17 / 16, INTERVAL_MAX);
    return t->is_flight_recorder ? INTERVAL_IDLE : t->interval;
}

/* Announce again the threads that have rings. */
void trace_begin_piece(struct source *self, struct collector *c)
{
    struct tracing *t = (struct tracing *)self;
    vec_each (ring, &t->rings) {
        ring->is_unknown = ring->announced && !ring->is_draining &&
                           tgkill((pid_t)ring->pid, (pid_t)ring->announced, 0) && errno == ESRCH;
        if (ring->announced && !ring->is_unknown)
            EMIT(&c->out, EVENT_TRACED_THREAD, .thread = {ring->pid, ring->announced, ring->name});
    }
}

void trace_stop(struct source *self, struct collector *c)
{
    (void)c;
    struct tracing *t = (struct tracing *)self;
    t->session->stopped = true;
    find_new_rings(t, clock_now());
    vec_each (ring, &t->rings)
        if (ring->file)
            ring_file_close(ring->file);
    shapes_list_sites(t, true);
    drain_rings(t, true);
    count_ringless(t);
    confirm_snapshot(t, t->session->snapshots_asked);
}
