/* A writer and a reader on one ring, at the same addresses so that ThreadSanitizer sees both. */
#include "agent/ring/chunks.h"

#include <pthread.h>
#include <sched.h>

#include "support/check.h"

enum {
    EVENTS = 200000
};

__thread struct ownperf_inline_ring *ownperf_inline_own_ring;

static struct {
    struct chunk_ring ring;
    char data[64 << 10];
} memory;
static bool overwrite;
static _Atomic uint32_t snapshot;
static _Atomic bool finished;

struct ownperf_inline_ring *ownperf_inline_reserve(struct ownperf_inline_site *site, uint32_t size,
                                                   uint32_t tag)
{
    struct chunk_ring *ring = &memory.ring;
    if (!chunks_make_room(ring, size, (struct chunk_policy){overwrite, snapshot}, 0)) {
        atomic_fetch_add_explicit(&ring->dropped, 1, memory_order_relaxed);
        return NULL;
    }
    __atomic_store_n(&ring->hot.limit, ring->end, __ATOMIC_RELAXED);
    uint64_t head = __atomic_load_n(&ring->hot.head, __ATOMIC_RELAXED);
    ownperf_inline_header((char *)ring + (uint32_t)head, site, size, tag, 0);
    return &ring->hot;
}

static void *write_events(void *unused)
{
    struct ownperf_inline_site site = {.number = 1};
    uint64_t seed = 1;
    ownperf_inline_own_ring = &memory.ring.hot;
    for (uint64_t n = 1; n <= EVENTS; n++) {
        struct ownperf_inline_event event;
        uint32_t words = 1 + check_random(&seed) % 12;
        if (ownperf_inline_begin(&event, &site, OWNPERF_INLINE_HEADER + 8 * words, 0)) {
            while (words--)
                ownperf_inline_put(&event, OWNPERF_INLINE_U64, ownperf_inline_unsigned(n));
            ownperf_inline_commit(&event);
        }
        if (check_random(&seed) % 2000 == 0)
            sched_yield();
    }
    finished = true;
    return unused;
}

static uint64_t seen, overwritten, last;

static void check_records(const uint8_t *at, const uint8_t *end)
{
    for (struct chunk_marker m; at < end; at += m.header.size) {
        memcpy(&m.header, at, sizeof m.header);
        CHECK(m.header.size > sizeof m.header && m.header.size <= end - at);
        if (m.header.number == MARKER_NUMBER) {
            memcpy(&m, at, sizeof m);
            CHECK(m.written >= seen + overwritten && m.written + m.dropped >= last);
            overwritten = m.written - seen;
            continue;
        }
        uint64_t first, final;
        memcpy(&first, at + sizeof m.header, 8);
        memcpy(&final, at + m.header.size - 8, 8);
        CHECK(first == final && first > last);
        last = first;
        seen++;
    }
}

static void drain(struct chunk_reader *reader)
{
    const uint8_t *data;
    size_t size;
    for (uint64_t newest = reader->ring->sequence; chunks_hold(reader, newest, &data, &size);) {
        check_records(data, data + size);
        if (!chunks_release(reader))
            break;
    }
    CHECK(!reader->corrupt);
}

static void run(uint32_t bytes)
{
    memset(&memory, 0, sizeof memory);
    seen = overwritten = last = 0;
    finished = false;
    memory.ring.layout = chunks_lay_out(sizeof memory.ring, bytes);
    struct chunk_reader reader = {&memory.ring, .layout = memory.ring.layout};
    pthread_t writer;
    CHECK(!pthread_create(&writer, NULL, write_events, NULL));
    for (uint32_t round = 0; !finished; round++) {
        atomic_store_explicit(&snapshot, round % 3, memory_order_relaxed);
        drain(&reader);
    }
    pthread_join(writer, NULL);
    drain(&reader);
    CHECK_EQ(seen + overwritten + memory.ring.dropped, EVENTS);
    CHECK(seen && (overwrite || !overwritten));
}

int main(void)
{
    for (int i = 0; i < 4; i++) {
        overwrite = i % 2;
        run(i < 2 ? 4096 : sizeof memory.data);
    }
    return 0;
}
