/* The parts of writing an event that are not inline. Signals: all safe. */
#include "agent/trace/tracer.h"
#include "os/clock.h"

/* A thread that got no ring asks again after this many events. */
enum {
    RETRY_EVENTS = 1 << 16
};

static HANDLER_TLS struct {
    uint32_t generation, events;
} refused;

uint64_t ownperf_inline_now(void)
{
    return tracer.generation && tracer.control->system_clock ? clock_now() : ownperf_inline_ticks();
}

static struct ring_file *own_ring(uint32_t generation)
{
    struct ring_file *file = (struct ring_file *)ownperf_inline_own_ring;
    return file && file->generation == generation ? file : NULL;
}

static struct ring_file *claim_ring(uint32_t generation)
{
    if (refused.generation != generation || ++refused.events % RETRY_EVENTS == 0)
        refused.generation = rings_claim() ? generation : 0;
    struct ring_file *file = own_ring(generation);
    if (!file && tracer_recording() == generation)
        atomic_fetch_add_explicit(&tracer.control->ringless, 1, memory_order_relaxed);
    return file;
}

/* A recorder in another process cannot reach the sites when it ends, so each turns itself off. */
static void notice_end(struct ownperf_inline_site *site)
{
    uint32_t generation = tracer.generation;
    if (!generation || !tracer.control->stopped)
        return;
    uint32_t was = __atomic_exchange_n(&site->on, 0, __ATOMIC_SEQ_CST);
    /* If a new recording has begun meanwhile, we may just have switched off a site that it wants.
     */
    if (tracer.generation != generation && was)
        __atomic_store_n(&site->on, UINT32_MAX, __ATOMIC_SEQ_CST);
}

static struct chunk_policy policy(const struct trace_control *control)
{
    uint32_t asked = control->snapshots_asked;
    return (struct chunk_policy){control->overwrite, asked == control->snapshots_taken ? 0 : asked};
}

/* Let the inline code write up to the end of the chunk.
 * Ordering: whoever ends a recording clears the limit afterwards, and we look for the end after
 * setting it. So one of us clears it. */
static void allow_inline(struct chunk_ring *ring, uint32_t generation)
{
    if (tracer.control->system_clock)
        return;
    __atomic_store_n(&ring->hot.limit, ring->end, __ATOMIC_SEQ_CST);
    if (tracer_recording() != generation)
        __atomic_store_n(&ring->hot.limit, 0, __ATOMIC_RELAXED);
}

struct ownperf_inline_ring *ownperf_inline_reserve(struct ownperf_inline_site *site, uint32_t size,
                                                   uint32_t tag)
{
    uint32_t generation = tracer_recording();
    if (!generation) {
        notice_end(site);
        return NULL;
    }
    struct ring_file *file = own_ring(generation) ?: claim_ring(generation);
    if (!file)
        return NULL;

    struct chunk_ring *ring = &file->lanes[file->lanes[0].hot.busy != 0];
    if (!ring->hot.busy) {
        ring->hot.busy = 1;
        OWNPERF_BARRIER();
        uint64_t time = ownperf_inline_now();
        if (chunks_make_room(ring, size, policy(tracer.control), time)) {
            allow_inline(ring, generation);
            uint32_t head = (uint32_t)__atomic_load_n(&ring->hot.head, __ATOMIC_RELAXED);
            ownperf_inline_header((char *)ring + head, site, size, tag, time);
            return &ring->hot;
        }
        OWNPERF_BARRIER();
        ring->hot.busy = 0;
    }
    atomic_fetch_add_explicit(&ring->dropped, 1, memory_order_relaxed);
    return NULL;
}

struct ownperf_inline_value ownperf_inline_text(const char *text, size_t most)
{
    text = text ?: "(null)";
    size_t length =
        strnlen(text, most <= OWNPERF_TRACE_BYTES_MAX ? most : OWNPERF_TRACE_BYTES_MAX + 1);
    size_t kept = length > OWNPERF_TRACE_BYTES_MAX ? OWNPERF_TRACE_BYTES_MAX : length;
    /* Not in the middle of a character. */
    while (kept < length && kept > OWNPERF_TRACE_BYTES_MAX - 3 && (text[kept] & 0xc0) == 0x80)
        kept--;
    /* A C++ string may go on past a NUL, and is then cut there. */
    return (struct ownperf_inline_value){most == SIZE_MAX ? length : most, text, kept};
}
