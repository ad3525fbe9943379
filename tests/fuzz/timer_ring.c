/* A program writes anything to its channel to the timer engine and to the heap's source. */
#include <fcntl.h>
#include <sys/param.h>

#include "analysis/profile.h"
#include "fuzz/collecting.h"
#include "os/clock.h"
#include "sources/heap/source.h"
#include "sources/source_set.h"
#include "sources/timer/source.h"

enum {
    CHANNEL = 'c', /* begins one, with a struct beginning */
    RECORD = 'r',  /* whose size and time are filled in if they are 0 */
    DRAIN = 'd',
    CHANNELS_MAX = 4,
};

extern const struct source_type heap_source;

struct beginning {
    uint64_t pid_namespace, dropped;
    int32_t more_ring, more_file; /* than there should be */
    int16_t tail, more_head;
    uint8_t has_next, paced;
};

struct channel {
    struct beginning beginning;
    uint32_t count, used;
    uint8_t records[2 * INPUT_MAX];
};

static void publish(struct timer_source *timer, struct channel *ch)
{
    const struct beginning *b = &ch->beginning;
    char name[16];
    int64_t page = getpagesize(), ring_bytes = MAX(page, (int64_t)sizeof ch->records);
    channel_format_number(name, ch->count - 1);
    struct segment segment = {CHANNEL_MAGIC,         ring_bytes + b->more_ring,
                              b->pid_namespace,      b->has_next,
                              .dropped = b->dropped, {ch->used + b->more_head, b->tail}};
    scoped_fd int fd = openat(timer->folder.fd, name, O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(pwrite(fd, &segment, sizeof segment, 0) > 0 &&
          pwrite(fd, ch->records, ch->used, page) >= 0);
    CHECK(!ftruncate(fd, MAX(page + ring_bytes + b->more_file, 0)));
    timer->folder.control->channels = ch->count;
}

static void add_record(struct channel *ch, struct cursor in)
{
    struct record header = take_value(&in, struct record);
    size_t size = record_size(sizeof header + cursor_left(&in));
    header.size = header.size ?: size;
    header.time = header.time ?: clock_now();
    if (ch->used + size > sizeof ch->records)
        return;
    take_padded(&in, mempcpy(ch->records + ch->used, &header, sizeof header), size - sizeof header);
    ch->used += size;
}

static void drain(struct timer_source *timer)
{
    OK(channel_folder_scan(&timer->folder));
    sources_pass(timer->source.set);
    channel_folder_remove_done(&timer->folder);
}

static bool run(struct cursor input)
{
    static struct channel_control session;
    static struct channel ch;
    struct collecting c = collecting_begin();
    CHECK(!mkdir("session", 0700));
    static const struct source_type type = {.gather = timer_gather, .end_pass = timer_end_pass};
    struct recording_request request = {0};
    struct source_set set = {&request, .collector = c.collector};
    struct timer_source timer = {{&type, &set},
                                 .period = NS_PER_MS,
                                 .folder = {"session", open("session", O_RDONLY), -1, &session},
                                 .command = PID};
    OK(vec_push(&set.all, &timer.source));
    OK(vec_push(&timer.pid_namespaces, 1));
    /* Without the hooks of a pass, which would look at real processes. */
    const struct source_type heap_type = {.extension = heap_source.extension};
    struct heap_source heap = {{&heap_type, &set, &request}};
    OK(target_add_root(&request.target, PID));
    OK(vec_push(&set.all, &heap.source));
    extensions_begin(&set, &session);
    heap_source.start(&heap.source, c.collector);
    session.channels = ch.count = 0;
    for (struct part p; next_part(&input, &p);)
        if (p.tag == CHANNEL && ch.count < CHANNELS_MAX) {
            if (ch.count)
                publish(&timer, &ch);
            ch.beginning = take_value(&p.bytes, struct beginning);
            timer.paced = ch.beginning.paced;
            ch.count++;
            ch.used = 0;
        } else if (p.tag == RECORD && ch.count) {
            add_record(&ch, p.bytes);
        } else if (p.tag == DRAIN) {
            drain(&timer);
        }
    if (ch.count)
        publish(&timer, &ch);
    drain(&timer);

    bool sampled = c.profile->totals.all.samples == 3 && c.profile->heap.is_reached;
    collecting_end(&c);
    heap_source.close(&heap.source);
    target_free(&request.target);
    timer.folder.control = NULL;
    channel_folder_close(&timer.folder);
    vec_free(&timer.pid_namespaces);
    vec_free(&timer.queues);
    vec_free(&set.all);
    vec_free(&set.heap);
    return sampled;
}

static void add_task(enum record_type type, uint32_t pid, uint32_t tid)
{
    SEED_PART(RECORD, struct task_record, {.type = type}, pid, pid - 1, tid, UNSAMPLED_SIGNAL,
              NS_PER_MS, "app", 8);
    seed_more("app\0a'b", 8);
}

static void add_map(enum record_type type, uint64_t start, const char *path)
{
    struct map_record record = {{.type = type},
                                {start, start + 2 * CODE, .build_id_size = 2, "id"}};
    seed_part(RECORD, &record, offsetof(struct map_record, range.path));
    seed_more(path, strlen(path) + 1);
}

static void add_sample(uint32_t tid)
{
    SEED_PART(RECORD, struct sample_record, {.type = RECORD_SAMPLE}, tid, 2, 16,
              {[REGISTER_SP] = STACK, [REGISTER_FP] = STACK, [REGISTER_PC] = CODE});
    seed_more((uint64_t[]){0, 2 * CODE}, 16);
}

static void add_message(enum heap_message kind, uint64_t address, uint64_t size, uint64_t flags)
{
    SEED_PART(RECORD, struct message_record, {.type = RECORD_MESSAGE}, PID,
              {EXTENSION_HEAP, kind, {address, size, 4096, flags}});
    if (kind == HEAP_ALLOCATED || kind == HEAP_MAPPED) {
        struct sample_record stack = {
            .stack_bytes = 16,
            {[REGISTER_SP] = STACK, [REGISTER_FP] = STACK, [REGISTER_PC] = CODE}};
        seed_more(&stack, sizeof stack);
        seed_more((uint64_t[]){0, 2 * CODE}, 16);
    }
}

static void sow(void)
{
    for (uint8_t other = 0; other < 2; other++) {
        SEED_PART(CHANNEL, struct beginning, 1, 2);
        add_task(RECORD_STARTED, PID, PID);
        add_map(RECORD_MAP, CODE, "/bin/app");
        add_sample(PID);
        add_message(HEAP_ALLOCATED, 64, 100, 0);
        add_message(HEAP_MAPPED, 1 << 16, 3 << 16, 0);
        add_message(HEAP_UNMAPPED, 2 << 16, 1 << 16, HEAP_BY_REMAPPING);
        add_message(HEAP_FREED, 64, 0, 0);
        add_map(RECORD_UNMAP, 2 * CODE, "");
        add_sample(PID + 5);
        add_task(RECORD_THREAD_EXIT, PID, PID + 5);
        add_task(RECORD_UNSAMPLED, PID, PID);
        SEED_PART(CHANNEL, struct beginning, 1 + other, .has_next = true, .paced = other);
        seed_text(DRAIN, "");
        add_task(RECORD_FORKED, PID + 1, PID + 1);
        add_sample(PID + 1);
        add_task(RECORD_EXEC, PID + 2, PID + 2);
        add_task(RECORD_EXIT, PID + 1, PID + 1);
        seed_end();
    }
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 500};
