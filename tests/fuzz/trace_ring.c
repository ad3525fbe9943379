/* A program writes anything to its sites and its trace ring. The recording must still load. */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "analysis/profile.h"
#include "fuzz/fuzz.h"
#include "os/clock.h"
#include "sources/source_set.h"
#include "sources/trace/source.h"

enum {
    SITE = 's',     /* whose size and number are filled in if they are 0 */
    COUNTERS = 'c', /* the first list's names */
    EVENT = 'e',    /* its number counts the sites, and its size and time are filled in if 0 */
    OWNER = 'o',
    SCRIBBLE = 'x', /* a u16 offset in the ring's file, and bytes to put there */
    DRAIN = 'd',
};

enum {
    RING_BYTES = TRACE_RING_MIN,
    SITES_MAX = 16,
    FILE_BYTES = TRACE_RING_HEADER + 2 * RING_BYTES,
};

/* The writer keeps to a ring of its own, which is copied over the one that the collector reads. */
static struct program {
    union {
        struct ring_file file;
        uint8_t bytes[FILE_BYTES];
    };
    uint32_t site_numbers[SITES_MAX], site_count;
} program;

static void add_site(struct tracing *t, struct cursor in)
{
    static struct site_record site;
    size_t size = roundup(take_padded(&in, &site, sizeof site), SITE_ALIGNMENT);
    uint64_t offset = t->session->site_bytes;
    site.size = site.size ?: size;
    site.number = site.number ?: offset / SITE_ALIGNMENT + 1;
    program.site_numbers[program.site_count++ % SITES_MAX] = site.number;
    CHECK_EQ(pwrite(t->sites_fd, &site, size, offset), size);
    t->session->site_bytes += size;
}

static void add_event(struct cursor in)
{
    struct chunk_ring *ring = &program.file.lanes[0];
    struct traced_header header = take_value(&in, struct traced_header);
    size_t size = sizeof header + cursor_left(&in);
    header.number = header.number < SITES_MAX ? program.site_numbers[header.number] : header.number;
    header.size = header.size ?: size;
    header.time = header.time ?: clock_now();
    if (!chunks_make_room(ring, size, (struct chunk_policy){true}, clock_now())) {
        ring->dropped++;
        return;
    }
    memcpy(mempcpy(program.bytes + (uint32_t)ring->hot.head, &header, sizeof header), in.at,
           cursor_left(&in));
    ring->hot.head += map_pair(1, size);
}

static void publish(int fd, struct cursor input)
{
    CHECK_EQ(pwrite(fd, program.bytes, FILE_BYTES, 0), FILE_BYTES);
    for (struct part p; next_part(&input, &p);)
        if (p.tag == SCRIBBLE) {
            off_t offset = take_value(&p.bytes, uint16_t) % FILE_BYTES;
            CHECK(pwrite(fd, p.bytes.at, cursor_left(&p.bytes), offset) >= 0);
        }
}

static void act(struct tracing *t, struct cursor input)
{
    struct chunk_ring *ring = &program.file.lanes[0];
    program = (struct program){.file = {.magic = TRACE_MAGIC, RING_BYTES, 100}};
    *ring = (struct chunk_ring){.layout = lane_layout(RING_BYTES, 0), .owner = {100, "app"}};
    scoped_fd int fd = openat(t->folder.fd, "ring-00000000", O_RDWR | O_CREAT, 0600);
    CHECK(!flock(fd, LOCK_SH));
    t->session->rings = 1;
    struct cursor rest = input;
    for (struct part p; next_part(&rest, &p);)
        if (p.tag == SITE) {
            add_site(t, p.bytes);
        } else if (p.tag == COUNTERS) {
            take_padded(&p.bytes, t->session->counter_lists->names,
                        sizeof t->session->counter_lists->names);
        } else if (p.tag == EVENT) {
            add_event(p.bytes);
        } else if (p.tag == OWNER) {
            struct ring_owner owner = take_value(&p.bytes, struct ring_owner);
            chunks_take_over(ring, &owner, clock_now());
        } else if (p.tag == DRAIN) {
            publish(fd, (struct cursor){input.at, rest.at});
            sources_poll(t->source.set, true);
        }
    publish(fd, input);
}

static void record(struct cursor input)
{
    static const struct source_type *const types[] = {&trace_source, NULL};
    struct recording_request request = {
        .options = {.flags = OWNPERF_RECORDING_SYSTEM_CLOCK, .tracepoints = "*"}};
    struct source_set set;
    struct collector *c = collector_new();
    struct output *out = &c->out;
    OK(writer_open("recording", &request.writer));
    *out = (struct output){writer_consumer(request.writer), clock_now()};
    OK(sources_init(&set, &request, c));
    OK(sources_open(&set, types, true));
    EMIT(out, EVENT_BEGIN, .begin = {"none", "", UNIT_NANOSECONDS});
    sources_start(&set);
    act(tracing_of(&set), input);
    sources_stop(&set);
    out->time = clock_now();
    EMIT(out, EVENT_END);
    output_flush(out);
    if (out->error)
        FAIL("the collector failed with %d: %s", out->error, out->message);
    OK(writer_commit(request.writer));
    sources_close(&set);
    writer_close(request.writer);
    collector_free(c);
}

/* Keeps the session's directory out of the real /dev/shm. */
char *__wrap_mkdtemp(char *name);
char *__real_mkdtemp(char *name);
char *__wrap_mkdtemp(char *name)
{
    if (!strstr(name, "ownperf-session-"))
        return __real_mkdtemp(name);
    return mkdir(strcpy(name, "session"), 0700) ? NULL : name;
}

static bool run(struct cursor input)
{
    struct ownperf_profile *p;
    record(input);
    OK(ownperf_profile_load("recording", NULL, &p));
    bool whole = p->traces.events == 6 && !p->traces.lost && !p->caveats.unsampled.count;
    ownperf_profile_free(p);
    remove_tree("recording");
    return whole;
}

static void seed_site(uint32_t flags, uint64_t types, const char *name, const char *arguments)
{
    seed_part(SITE, &(struct site_record){0, flags, 7, 0, types},
              offsetof(struct site_record, text));
    seed_more(name, strlen(name) + 1);
    seed_more("app.c", 6);
    seed_more(arguments, strlen(arguments) + 1);
}

static void sow(void)
{
    seed_site(0, OWNPERF_INLINE_STRING << 8 | OWNPERF_INLINE_BLOB << 4 | OWNPERF_INLINE_U16, "rx",
              "\"rx\", f(\"a,\\\"\", ')'), ownperf_blob(p->data, 2), OWNPERF_NAMED(Bool, x + 1)");
    seed_site(OWNPERF_INLINE_SPAN | OWNPERF_INLINE_COUNTED, OWNPERF_INLINE_U64, "parse",
              "\"parse\", span");
    seed_site(0, 0, "tick", "\"tick\"");
    seed_text(COUNTERS, "page-faults\n");
    for (int empty = 0; empty < 2; empty++) {
        SEED_PART(EVENT, struct traced_header, 0);
        seed_more(empty ? "" : "a", 2 - empty);
        SEED_MORE(uint64_t, 2);
        seed_more("\2\0ab\1\0", 6);
    }
    SEED_PART(EVENT, struct traced_header, 1);
    SEED_MORE(uint64_t, 5);
    seed_text(DRAIN, "");
    SEED_PART(EVENT, struct traced_header, 1, .tag = OWNPERF_INLINE_END | 1);
    SEED_MORE(uint64_t, MACHINE_START);
    SEED_MORE(uint8_t, 0);
    SEED_MORE(uint64_t, 3);
    SEED_PART(EVENT, struct traced_header, 2);
    SEED_PART(OWNER, struct ring_owner, 101, "worker");
    SEED_PART(EVENT, struct traced_header, 2);
    SEED_PART(SCRIBBLE, uint16_t, offsetof(struct chunk_ring, chunks[1]));
    seed_more((uint64_t[]){0, 0}, 16);
    seed_end();
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 300};
