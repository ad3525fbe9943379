/* The kernel's side is perf_aux_output_begin() and perf_aux_output_end() in
 * kernel/events/ring_buffer.c. It hands trace over when the thread leaves the CPU and when a
 * quarter of the buffer has filled: first a PERF_RECORD_AUX, then aux_head.
 *
 * The collector must come before three quarters have filled, or the kernel stops the trace until it
 * does. At shift 1 there is no such margin, so a thread that fills 8 KiB without leaving the CPU
 * always loses some. Linux before 5.13 divides the buffer into halves, and so can do the same at
 * any shift. The shift that would have sufficed is estimated from twice the buffer and what the
 * thread would have written while it was stopped, at its highest rate. */
#include "sources/pt/buffer.h"

#include <ownperf/recording.h>

#include "base/scope.h"
#include "os/sys.h"
#include "recording/pt_files.h"
#include "sources/pt/budget.h"

#define BUFFER_FULL "the buffer was full"
#define RECORDS_LOST "the kernel's notes on the buffer were lost"
#define GUEST_RAN "a virtual machine ran, which stops Intel PT on this CPU"

enum {
    CHUNK_MAX = 64 << 10 /* each has a checksum, so damage costs no more */
};

struct aux_record {
    struct perf_event_header header;
    uint64_t offset, size, flags;
    uint64_t time; /* by perf's own clock */
};

/* One look at a buffer. */
struct pass {
    struct pt_buffer *buffer;
    const struct pt_sink *sink;
    struct calibration_point now;
    uint64_t first; /* the tail before it */
    /* Why the event may have stopped, and when. */
    const char *stopped;
    uint64_t stopped_at;
    bool records_lost;
};

struct calibration_point pt_read_clocks(void)
{
    struct calibration clocks;
    calibration_start(&clocks, false);
    return clocks.points[0];
}

static int map_buffer(struct pt_buffer *b)
{
    void *memory;
    int err = sys_perf_map(b->records.fd, PT_PAGE + b->records.size, 0, &memory);
    if (err)
        return err;
    b->records.page = memory;
    b->records.data = (uint8_t *)memory + PT_PAGE;
    b->records.page->aux_offset = PT_PAGE + b->records.size;
    b->records.page->aux_size = b->size;
    if (!(err = sys_perf_map(b->records.fd, b->size, (off_t)(PT_PAGE + b->records.size), &memory)))
        b->trace = memory;
    return err;
}

int pt_buffer_open(struct pt_buffer *b, struct perf_event_attr attr, pid_t tid, unsigned shift)
{
    *b = (struct pt_buffer){.shift = shift, .size = (uint64_t)PT_PAGE << shift};
    b->records.size = pt_record_pages(shift) * PT_PAGE;
    /* The kernel reads the tail only as it hands trace over, and fixes where the CPU must stop. At
     * the default of half, that would be the buffer's end however soon the first half is read. */
    attr.aux_watermark = b->size / 4 > PT_PAGE ? b->size / 4 : PT_PAGE;
    if ((b->records.fd = sys_perf_event_open(&attr, tid, -1, -1)) < 0)
        return b->records.fd;
    int err = map_buffer(b);
    if (err)
        pt_buffer_close(b);
    return err == -EPERM ? -ENOBUFS : err;
}

int pt_buffer_enable(struct pt_buffer *b)
{
    b->record_time = b->drained_at = pt_read_clocks().time;
    return sys_perf_control(b->records.fd, PERF_EVENT_IOC_ENABLE);
}

void pt_buffer_close(struct pt_buffer *b)
{
    if (b->trace)
        sys_perf_unmap(b->trace, b->size);
    if (b->records.page)
        sys_perf_unmap(b->records.page, PT_PAGE + b->records.size);
    scope_close(&b->records.fd);
    *b = (struct pt_buffer){.records.fd = -1};
}

/* A record's time on the recording's clock. If that cannot be known, one that is not later. */
static uint64_t time_of(const struct pass *pass, const struct aux_record *record)
{
    const volatile struct perf_event_mmap_page *page = pass->buffer->records.page;
    uint64_t perf_now;
    for (uint32_t lock = ~page->lock; lock != page->lock;) {
        lock = page->lock;
        if (!page->cap_user_time_zero)
            break;
        perf_now =
            page->time_zero +
            (uint64_t)((unsigned __int128)pass->now.tick * page->time_mult >> page->time_shift);
        if (lock == page->lock)
            return pass->now.time - (perf_now - record->time);
    }
    return pass->buffer->drained_at;
}

static void save_up_to(struct pass *pass, uint64_t end)
{
    struct pt_buffer *b = pass->buffer;
    char name[PT_FILE_NAME_MAX];
    snprintf(name, sizeof name, PT_TRACE_FILE, b->id);
    while (b->tail < end) {
        uint64_t at = b->tail & (b->size - 1), size = end - b->tail;
        size = size < b->size - at ? size : b->size - at;
        size = size < CHUNK_MAX ? size : CHUNK_MAX;
        struct output *out = pass->sink->out;
        if (!out->error &&
            !output_failed(out, pt_file_append(pass->sink->store, name, b->trace + at, size)))
            EMIT(out, EVENT_PT_DATA, .pt_data = {b->id, size, pt_checksum(b->trace + at, size)});
        b->tail += size;
        *pass->sink->stored += size;
    }
}

/* The collector is called at a quarter full, and must have come by three quarters. */
static unsigned shift_needed(const struct pt_buffer *b, uint64_t stopped_for)
{
    double bytes = 2 * ((double)b->size + b->rate * (double)stopped_for);
    unsigned shift = b->shift + 1;
    while (shift <= OWNPERF_KERNEL_TRACE_SHIFT_MAX && (double)((uint64_t)PT_PAGE << shift) < bytes)
        shift++;
    return shift;
}

static void note_loss(struct pass *pass, const char *cause, uint64_t from, uint64_t to)
{
    struct pt_buffer *b = pass->buffer;
    from = from < to ? from : to;
    unsigned needed = strcmp(cause, GUEST_RAN) != 0 ? shift_needed(b, to - from) : 0;
    EMIT(pass->sink->out, EVENT_LOST,
         .lost = {cause, 1, LOSS_OF_PT, .buffer = b->id, from, to, needed});
}

static void note_stop(struct pass *pass, const char *cause, uint64_t time)
{
    if (pass->stopped)
        return;
    pass->stopped = cause;
    pass->stopped_at = time;
}

static void take_record(struct pass *pass, const struct aux_record *record)
{
    struct pt_buffer *b = pass->buffer;
    uint64_t time = time_of(pass, record), since = b->record_time;
    uint64_t end = record->offset + record->size;
    if (time > since && (double)record->size > b->rate * (double)(time - since))
        b->rate = (double)record->size / (double)(time - since);
    b->record_time = time;

    /* The kernel disables the event by a later interrupt, so a little more may have been traced. */
    if (pass->stopped && record->size && record->offset >= b->tail) {
        b->tail = end;
    } else if (record->flags & PERF_AUX_FLAG_PARTIAL) {
        save_up_to(pass, record->offset); /* the hole is somewhere in what follows */
        b->tail = end > b->tail ? end : b->tail;
        note_loss(pass, GUEST_RAN, since, time);
    } else if (record->flags & PERF_AUX_FLAG_TRUNCATED) {
        save_up_to(pass, end);
    }
    if (record->flags & PERF_AUX_FLAG_TRUNCATED)
        note_stop(pass, BUFFER_FULL, time);
}

static void take_records(struct pass *pass)
{
    struct perf_ring *ring = &pass->buffer->records;
    uint64_t first = ring->tail;
    for (ring->head = perf_ring_head(ring); ring->tail < ring->head;) {
        struct perf_event_header header =
            *(const struct perf_event_header *)perf_ring_word(ring, 0);
        struct aux_record record;
        if (header.type == PERF_RECORD_AUX && header.size == sizeof record)
            take_record(pass, perf_ring_record(ring, sizeof record, &record));
        perf_ring_consume(ring, header.size ?: sizeof header);
    }

    /* PERF_RECORD_LOST comes only with the next record, and none follows a lost truncation. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (perf_ring_head(ring) - first + 2 * sizeof(struct aux_record) >= ring->size)
        pass->records_lost = true;
}

/* Ordering: the acquire pairs with the barrier in pt_config_stop(); the release lets the CPU
 * overwrite what was saved. */
static void take(struct pass *pass)
{
    struct pt_buffer *b = pass->buffer;
    struct perf_event_mmap_page *page = b->records.page;
    uint64_t head = __atomic_load_n(&page->aux_head, __ATOMIC_ACQUIRE);
    take_records(pass);
    if (!pass->stopped)
        save_up_to(pass, head);
    else if (head > b->tail)
        b->tail = head;
    if (pass->records_lost)
        note_stop(pass, RECORDS_LOST, b->record_time);
    __atomic_store_n(&page->aux_tail, b->tail, __ATOMIC_SEQ_CST);

    /* An event that finds no room at all as its thread resumes is disabled without a record. */
    if (__atomic_load_n(&page->aux_head, __ATOMIC_SEQ_CST) - pass->first >= b->size - 1)
        note_stop(pass, BUFFER_FULL, b->record_time);
}

static struct pass begin_pass(struct pt_buffer *b, const struct pt_sink *sink)
{
    return (struct pass){b, sink, pt_read_clocks(), .first = b->tail};
}

void pt_buffer_drain(struct pt_buffer *b, const struct pt_sink *sink)
{
    struct pass pass = begin_pass(b, sink);
    take(&pass);
    b->drained_at = pass.now.time;
    if (!pass.stopped)
        return;

    /* Enabling alone could be undone by the kernel's own disabling, which may be on its way. */
    sys_perf_control(b->records.fd, PERF_EVENT_IOC_DISABLE);
    take(&pass);
    pt_buffer_enable(b);
    note_loss(&pass, pass.stopped, pass.stopped_at, pt_read_clocks().time);
}

void pt_buffer_finish(struct pt_buffer *b, const struct pt_sink *sink)
{
    sys_perf_control(b->records.fd, PERF_EVENT_IOC_DISABLE);
    struct pass pass = begin_pass(b, sink);
    take(&pass);
    if (pass.stopped)
        note_loss(&pass, pass.stopped, pass.stopped_at, pass.now.time);
}
