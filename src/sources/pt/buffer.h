/* One thread's event and its AUX buffer, and noticing each way in which trace goes missing. A cut
 * trace decodes without any error, so nothing later could tell. */
#pragma once

#include "collect/output.h"
#include "os/calibration.h"
#include "os/perf_ring.h"
#include "recording/pt_files.h"

struct pt_buffer {
    uint32_t id, shift;
    struct perf_ring records;
    uint8_t *trace;
    uint64_t size, tail;

    uint64_t drained_at; /* all that was written before this time had been seen */
    /* The latest record's time, and the highest rate between two, in bytes a nanosecond. */
    uint64_t record_time;
    double rate;
};

/* Where trace goes. */
struct pt_sink {
    const struct pt_store *store;
    struct output *out;
    uint64_t *stored; /* the bytes of all buffers so far */
};

struct calibration_point pt_read_clocks(void);

/* The event is left disabled. Returns a negative errno value, which is -ENOBUFS for the memlock
 * limit, and sets no message. */
int pt_buffer_open(struct pt_buffer *buffer, struct perf_event_attr attr, pid_t tid,
                   unsigned shift);
int pt_buffer_enable(struct pt_buffer *buffer);

/* Save what the kernel has handed over, note any loss, and start the event again after one. */
void pt_buffer_drain(struct pt_buffer *buffer, const struct pt_sink *sink);

/* Stop the event, which makes the kernel hand over the rest, and save that. */
void pt_buffer_finish(struct pt_buffer *buffer, const struct pt_sink *sink);

void pt_buffer_close(struct pt_buffer *buffer);

static inline bool pt_buffer_has_news(const struct pt_buffer *b)
{
    return perf_ring_head(&b->records) != b->records.tail ||
           __atomic_load_n(&b->records.page->aux_head, __ATOMIC_RELAXED) > b->tail;
}
