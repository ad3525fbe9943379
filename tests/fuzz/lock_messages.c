/* A program sends anything to the source of locks. The blame must still add up to the waits. */
#include "analysis/profile.h"
#include "fuzz/collecting.h"
#include "sources/locks/source.h"

enum {
    MESSAGE = 'm',
    DROP = 'd', /* of a message of this kind */
    THREAD_EXIT = 'x',
    PASS = 'p',
    LOCK = 0x5000,
};

struct sent {
    uint8_t thread, kind, has_stack;
    uint32_t after; /* nanoseconds */
    uint64_t values[MESSAGE_VALUES];
};

extern const struct source_type lock_source;

static struct thread *thread_of(struct collecting *c, uint8_t number)
{
    return tasks_thread(&c->collector->tasks, c->process, PID + number % 4);
}

static void take(struct collecting *c, struct source *source, struct cursor in)
{
    struct sent sent = take_value(&in, struct sent);
    struct message message = {EXTENSION_LOCKS, sent.kind};
    memcpy(message.values, sent.values, sizeof message.values);
    const uint64_t registers[REGISTER_COUNT] = {[REGISTER_SP] = STACK, [REGISTER_PC] = CODE};
    struct capture capture = {thread_of(c, sent.thread),
                              .registers = sent.has_stack ? registers : NULL,
                              .stack = {STACK, in.at, cursor_left(&in)}};
    collector_set_time(c->collector, c->collector->out.time + sent.after);
    lock_source.extension->take(source, c->collector, &message, &capture);
}

static bool run(struct cursor input)
{
    struct collecting c = collecting_begin();
    struct source_set set = {.collector = c.collector};
    struct lock_source locks = {{&lock_source, &set}};
    struct source *source = &locks.source;
    lock_source.start(source, c.collector);
    for (struct part p; next_part(&input, &p);) {
        if (p.tag == MESSAGE)
            take(&c, source, p.bytes);
        else if (p.tag == DROP)
            lock_source.extension->dropped(source, c.collector, PID, take_value(&p.bytes, uint8_t),
                                           1);
        else if (p.tag == THREAD_EXIT)
            lock_source.forget_thread(source, c.collector,
                                      thread_of(&c, take_value(&p.bytes, uint8_t)));
        else if (p.tag == PASS)
            lock_source.end_pass(source, c.collector);
    }
    lock_source.stop(source, c.collector);

    uint64_t waited = measures_find(&c.profile->measures, locks.wait_measure)->all.weight;
    CHECK_EQ(measures_find(&c.profile->measures, locks.blame_measure)->all.weight, waited);
    lock_source.close(source);
    collecting_end(&c);
    return waited;
}

#define SEED_MESSAGE(thread, kind, has_stack, ...) \
    SEED_PART(MESSAGE, struct sent, thread, kind, has_stack, NS_PER_MS, {__VA_ARGS__})

static void sow(void)
{
    for (uint64_t kind = LOCK_MUTEX; kind <= LOCK_SEMAPHORE; kind++) {
        uint64_t flags = kind | (kind == LOCK_RWLOCK ? LOCK_IS_SHARED : 0);
        SEED_MESSAGE(0, LOCK_HELLO, false, 0);
        SEED_MESSAGE(1, LOCK_WAIT_BEGINS, true, LOCK, flags, 0, CODE, PID);
        SEED_MESSAGE(2, LOCK_WAIT_BEGINS, true, LOCK, flags, 1000);
        SEED_MESSAGE(0, LOCK_RELEASE, false, LOCK, flags);
        SEED_MESSAGE(1, LOCK_WAIT_ENDS, false, LOCK, WAIT_ACQUIRED);
        seed_text(PASS, "");
        SEED_MESSAGE(0, LOCK_RELEASE_STACK, true, LOCK, CODE, STACK, STACK);
        SEED_MESSAGE(2, LOCK_WAIT_ENDS, false, LOCK, WAIT_GAVE_UP);
        SEED_MESSAGE(1, LOCK_SUMS, false, 0, 3, 9000, 5000);
        SEED_MESSAGE(3, LOCK_WAIT_BEGINS, true, LOCK, flags);
        SEED_MESSAGE(1, LOCK_RELEASE, false, LOCK, flags);
        SEED_PART(DROP, uint8_t, LOCK_WAIT_ENDS);
        SEED_PART(THREAD_EXIT, uint8_t, 1);
        seed_text(PASS, "");
        seed_end();
    }
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 3000};
