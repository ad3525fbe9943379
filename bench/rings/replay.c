/* Usage: replay CPUS RATE SECONDS DIRECTORY
 *
 * Plays the rings of a large, busy machine to the perf engine, in real time, and records them.
 *
 * The samples are real ones, which the kernel took of this program a moment before. A thread stands
 * in for the kernel: it writes one to each ring in each period, drops it if the ring is full, and
 * wakes the collector at half a ring. The rings have the size that a machine with 1 GiB for each
 * CPU gets. Prints the samples written, lost and recorded, the collector's share of a core, and the
 * size of a ring. */
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "recording/writer.h"
#include "sources/perf/source.h"
#include "sources/source_set.h"

#define MUST(call) \
    ((call) ? (fprintf(stderr, "%s: %s\n", #call, ownperf_error()), exit(1)) : (void)0)

enum {
    ORIGINALS = 400,
    FIRST_TID = 1 << 23, /* above any real one */
};

static struct original {
    uint8_t *bytes;
    size_t size, used; /* the kernel leaves the rest of the room for the stack untouched */
} originals[ORIGINALS];

static struct perf_rings rings;
static int rate, wake_fd;
static uint64_t ticks, written, lost, recorded;
static atomic_bool has_ended;

/* Stacks of 10 to 40 frames, and 1 to 5 KiB. */
// NOLINTNEXTLINE(misc-no-recursion)
static __attribute__((noinline)) void descend(int depth)
{
    volatile char local[96] = {0};
    if (depth)
        descend(depth - 1);
    else
        for (int i = 0; i < 100000; i++)
            local[i % 96]++;
    local[0]++;
}

static void take_originals(const struct perf_source *perf)
{
    const size_t tail = 2 * sizeof(uint64_t); /* the stack's size, and the cgroup */
    int cpu = sched_getcpu();
    cpu_set_t one = {0}, all;
    CPU_SET(cpu, &one);
    MUST(sched_getaffinity(0, sizeof all, &all) || sched_setaffinity(0, sizeof one, &one));
    struct perf_rings own = {0};
    struct perf_events events = {0};
    struct perf_event_attr attr;
    MUST(!perf_sampler_attr(perf, cpu, &attr));
    attr.sample_type |= PERF_SAMPLE_CGROUP;
    MUST(perf_rings_open(&own, &one, 1 << 20, 1 << 19, true));
    MUST(perf_rings_feed(&own, &attr, 0, &events));

    struct perf_ring *ring = own.at;
    for (int count = 0, round = 0; count < ORIGINALS; round++) {
        descend(10 + round % 31);
        if (perf_ring_head(ring) == ring->tail)
            continue;
        size_t size = perf_ring_header(ring)->size;
        if (perf_ring_header(ring)->type == PERF_RECORD_SAMPLE && size > attr.sample_stack_user) {
            uint8_t *bytes = memcpy(malloc(size), perf_ring_record(ring, size, own.scratch), size);
            size_t unused = attr.sample_stack_user - *(uint64_t *)(bytes + size - tail);
            originals[count++] = (struct original){bytes, size, size - tail - unused};
        }
        perf_ring_consume(ring, size);
    }
    perf_events_free(&events);
    perf_rings_close(&own);
    MUST(sched_setaffinity(0, sizeof all, &all));
}

static void put(const struct perf_ring *ring, uint64_t at, const uint8_t *bytes, size_t size)
{
    size_t offset = at & (ring->size - 1), room = ring->size - offset;
    size_t first = size < room ? size : room;
    memcpy((uint8_t *)ring->data + offset, bytes, first);
    memcpy((uint8_t *)ring->data, bytes + first, size - first);
}

/* Returns whether that should wake the collector. */
static bool write_sample(const struct perf_ring *ring, const struct original *o)
{
    const size_t tail = 2 * sizeof(uint64_t);
    uint64_t head = ring->page->data_head;
    uint64_t filled = head - __atomic_load_n(&ring->page->data_tail, __ATOMIC_ACQUIRE);
    if (filled + o->size > ring->size) {
        lost++;
        return false;
    }
    struct record_id *id = (struct record_id *)(o->bytes + sizeof(struct perf_event_header));
    id->tid = FIRST_TID + ring->cpu;
    id->time = clock_now();
    put(ring, head, o->bytes, o->used);
    put(ring, head + o->size - tail, o->bytes + o->size - tail, tail);
    __atomic_store_n(&ring->page->data_head, head + o->size, __ATOMIC_RELEASE);
    written++;
    return head / (ring->size / 2) != (head + o->size) / (ring->size / 2);
}

static void *play(void *unused)
{
    uint64_t begun = clock_read(CLOCK_MONOTONIC);
    for (uint64_t tick = 1; tick <= ticks; tick++) {
        struct timespec due = clock_timespec(begun + tick * NS_PER_S / rate);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        bool wakes = false;
        vec_each (ring, &rings)
            wakes |= write_sample(ring, &originals[(tick + 7 * (size_t)ring->cpu) % ORIGINALS]);
        if (wakes)
            eventfd_write(wake_fd, 1);
    }
    has_ended = true;
    eventfd_write(wake_fd, 1);
    return unused;
}

static void replace_rings(struct perf_source *perf, int cpus, uint64_t size)
{
    rings = (struct perf_rings){calloc(cpus, sizeof *rings.at), cpus};
    perf->cpus.count = 0;
    for (int cpu = 0; cpu < cpus; cpu++) {
        uint8_t *memory = mmap(NULL, getpagesize() + size, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        MUST(memory == MAP_FAILED);
        rings.at[cpu] = (struct perf_ring){-1, cpu, (void *)memory, memory + getpagesize(), size};
        MUST(vec_push(&perf->cpus, (struct perf_cpu){{perf_take_record}, perf, &rings.at[cpu]}));
    }
}

static struct consumer *to_writer;

static int count_and_write(struct consumer *self, const struct event *event)
{
    (void)self;
    recorded += event->kind == EVENT_SAMPLE;
    return to_writer->accept(to_writer, event);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    int cpus = atoi(argv[1]);
    rate = atoi(argv[2]);
    ticks = (uint64_t)rate * atoi(argv[3]);
    wake_fd = eventfd(0, 0);

    /* The engine is opened on this process and attached to nothing. Only then does it become one of
     * a group, so no other process is ever sampled. */
    struct recording_request request = {
        {.rate = rate, .engine = OWNPERF_ENGINE_PERF}, {TARGET_SELF}, ENGINE_PERF};
    MUST(sched_getaffinity(0, sizeof request.cpus, &request.cpus));
    struct collector *c = collector_new();
    struct source_set set;
    MUST(sources_init(&set, &request, c));
    MUST(sources_open(&set, (const struct source_type *const[]){&perf_source, NULL}, false));
    struct perf_source *perf = (struct perf_source *)set.all.at[0];
    take_originals(perf);
    request.target.kind = TARGET_GROUP;
    request.target.selection.scope.kind = SCOPE_MACHINE;
    cgroup_find_mount(&request.target.selection.scope.mount, "perf_event");
    perf->group.samples_name_cgroup = true;
    uint64_t size =
        perf_choose_ring_size(&request.options, cpus, perf_rings_budget((uint64_t)cpus << 30));
    replace_rings(perf, cpus, size);

    struct writer *writer;
    MUST(writer_open(argv[4], &writer));
    to_writer = writer_consumer(writer);
    set.begin.time = clock_now();
    collector_begin(c, &(struct consumer){count_and_write}, &set.begin);
    MUST(writer_commit(writer));
    group_adopt(c, getpid());
    for (int cpu = 0; cpu < cpus; cpu++)
        tasks_thread(&c->tasks, tasks_process(&c->tasks, getpid()), FIRST_TID + cpu);

    pthread_t kernel;
    uint64_t begun = clock_now(), used = clock_read(CLOCK_THREAD_CPUTIME_ID);
    MUST(pthread_create(&kernel, NULL, play, NULL));
    for (bool is_last = false; !is_last && !c->out.error;) {
        if (poll(&(struct pollfd){wake_fd, POLLIN}, 1, (int)(perf->interval / NS_PER_MS)) > 0)
            eventfd_read(wake_fd, &(eventfd_t){0});
        is_last = has_ended;
        sources_pass(&set);
    }
    double load =
        (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - used) / (double)(clock_now() - begun);
    pthread_join(kernel, NULL);
    EMIT(&c->out, EVENT_END);
    MUST(c->out.error || to_writer->flush(to_writer));
    printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %f %" PRIu64 "\n", written, lost, recorded, load,
           size);
    return 0;
}
