#include "sources/locks/blame.h"

#include <sys/param.h>

enum {
    EXAMPLES_MAX = 128,
    WAITS_MAX = 4096, /* before those that gave up are finished without a release */
};

/* A wait begins once its stack has been copied. A release during the copy is still the one that it
 * waited for. */
#define COPY_TIME_MAX (NS_PER_MS / 10)

int blame_begin_wait(struct blame *b, uint32_t tid, uint32_t owner, uint64_t start)
{
    return vec_push(
        &b->waits,
        (struct lock_wait){
            {tid}, owner, start, .blamed_until = start, .is_contention = !b->is_semaphore});
}

/* Give the wait's time up to `time` to this holder. Returns how much that is. */
static uint64_t charge(struct lock_wait *wait, const struct party *holder, uint64_t time)
{
    uint64_t share = time > wait->blamed_until ? time - wait->blamed_until : 0;
    wait->blamed_until += share;
    if (holder->tid == wait->holder.tid && holder->stack == wait->holder.stack) {
        wait->holder_share += share;
    } else if (share >= wait->holder_share) {
        wait->holder = *holder;
        wait->holder_share = share;
    }
    return share;
}

static void remove_wait(struct blame *b, struct lock_wait *wait)
{
    *wait = b->waits.at[--b->waits.count];
}

/* Give the rest of an ended wait to this holder, and pass the wait on. */
static void finish_wait(struct lock_wait *wait, struct party holder, struct blame_output *out)
{
    uint64_t share = charge(wait, &holder, wait->end);
    /* A sample needs a thread. */
    holder.tid = holder.tid ?: wait->waiter.tid;
    if (share && wait->is_contention)
        out->blame(out, &holder, share, wait->end - share, wait->end);
    out->wait(out, wait);
}

/* The owner at the start is known to have held it only until the first release. */
static struct party unknown_holder(const struct lock_wait *wait)
{
    return (struct party){wait->blamed_until == wait->start ? wait->owner : 0};
}

void blame_release(struct blame *b, const struct party *holder, bool is_signal, uint64_t time,
                   struct blame_output *out)
{
    b->last_holder = *holder;
    b->last_release = time;
    b->last_was_signal = is_signal;
    if (is_signal)
        return;

    uint64_t weight = 0, from = time;
    for (size_t i = b->waits.count; i--;) {
        struct lock_wait *wait = &b->waits.at[i];
        wait->is_contention = true;
        if (wait->has_ended) {
            finish_wait(wait, *holder, out);
            remove_wait(b, wait);
        } else {
            from = MIN(from, wait->blamed_until);
            weight += charge(wait, holder, time);
        }
    }
    if (weight)
        out->blame(out, holder, weight, from, time);
}

static int add_example(struct blame *b, const struct lock_wait *wait)
{
    struct blame_example example = {wait->holder, wait->end - wait->start};
    if (!example.holder.stack || !wait->is_contention || example.duration >= LOCK_LONG_WAIT)
        return 0;
    size_t place = b->examples_added++ % EXAMPLES_MAX;
    if (place >= b->examples.count)
        return vec_push(&b->examples, example);
    b->examples.at[place] = example;
    return 0;
}

static int end_by_acquiring(struct blame *b, struct lock_wait *wait, struct blame_output *out)
{
    bool saw_release = b->last_release && b->last_release + COPY_TIME_MAX >= wait->start;
    wait->is_contention |= b->last_release && !b->last_was_signal;
    finish_wait(wait, saw_release ? b->last_holder : unknown_holder(wait), out);
    return add_example(b, wait);
}

int blame_end_wait(struct blame *b, const struct party *waiter, enum wait_outcome outcome,
                   uint64_t time, struct blame_output *out)
{
    struct lock_wait *wait = NULL;
    vec_each (each, &b->waits)
        if (each->waiter.tid == waiter->tid && !each->has_ended)
            wait = each;
    if (!wait)
        return 0;
    wait->waiter = *waiter;
    wait->has_ended = true;
    wait->end = outcome == WAIT_VOID ? wait->blamed_until : MAX(time, wait->blamed_until);

    int err = 0;
    if (outcome == WAIT_ACQUIRED) {
        err = end_by_acquiring(b, wait, out);
    } else if (outcome == WAIT_GAVE_UP && wait->is_contention) {
        /* It stays, for the release that will tell who was holding the lock. */
        if (b->waits.count > WAITS_MAX)
            blame_finish(b, out);
        return 0;
    } else if (wait->is_contention && wait->end > wait->start) {
        out->wait(out, wait);
    }
    remove_wait(b, wait);
    return err;
}

struct party blame_draw_holder(struct blame *b)
{
    uint64_t total = 0;
    vec_each (example, &b->examples)
        total += example->duration;
    /* Multiples of the golden ratio spread more evenly than random numbers. */
    uint64_t fraction = ++b->draws * UINT64_C(0x9e3779b97f4a7c15);
    uint64_t mark = (uint64_t)((unsigned __int128)fraction * total >> 64);
    vec_each (example, &b->examples) {
        if (mark < example->duration)
            return example->holder;
        mark -= example->duration;
    }
    return (struct party){0};
}

void blame_finish(struct blame *b, struct blame_output *out)
{
    for (size_t i = b->waits.count; i--;) {
        struct lock_wait *wait = &b->waits.at[i];
        if (wait->has_ended) {
            finish_wait(wait, unknown_holder(wait), out);
            remove_wait(b, wait);
        }
    }
}

void blame_free(struct blame *b)
{
    vec_free(&b->waits);
    vec_free(&b->examples);
}
