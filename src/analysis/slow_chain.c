/* Following the chain from a slow span: to the thread that it waited for, to the one that that
 * thread waited for, and so on. Each round plays the recording once, for all the chains at a time.
 *
 * A span's waits of one kind are followed if together they make up 30 % of its excess. The longest
 * stands for them all. */
#include "analysis/slow.h"
#include "base/error.h"
#include "base/scope.h"

enum {
    LINKS_MAX = 4
};

static void span_list_free(struct span_list *list)
{
    vec_free(list);
}

/* The wait that explains the span, or NULL. A lock says more than the wake-up that goes with it. */
static const struct span_wait *choose_wait(const struct slow_span *span, double usual_duration)
{
    const struct span_wait *best = NULL;
    double least = SLOW_GOOD_PART * ((double)span->breakdown.duration - usual_duration);
    if (span->cause.state != RUN_BLOCKED && span->cause.state != RUN_UNKNOWN)
        return NULL;
    vec_each (wait, &span->waits) {
        if (wait->cause == WAKE_QUEUE && span->cause.is_queued)
            return wait;
        if (wait->cause == WAKE_QUEUE || span->cause.is_queued || (double)wait->total <= least)
            continue;
        if (wait->cause == WAKE_LOCK)
            return wait;
        if (!best || wait->total > best->total)
            best = wait;
    }
    return best;
}

/* Give the span its link, if it has one, and list what is then to be broken down. */
static int add_link(struct slow_span *span, double usual_duration, struct span_list *to_examine,
                    struct span_list *linked)
{
    const struct span_wait *wait = choose_wait(span, usual_duration);
    if (!wait)
        return 0;
    struct span_link *link = span->link = calloc(1, sizeof *link);
    if (!link || vec_push(linked, span))
        return fail_memory();
    link->wait = *wait;
    link->waiter = (struct slow_span){wait->thread, wait->start,
                                      .breakdown = {.spans = 1, .duration = wait->duration}};
    link->waker = link->waiter;
    link->waker.thread = wait->waker;
    if (wait->cause != WAKE_QUEUE && vec_push(to_examine, &link->waiter))
        return fail_memory();
    return wait->waker ? vec_push(to_examine, &link->waker) : 0;
}

/* NULL if the stack is 0. */
static const char *own_function_name(struct slow_spans *slow, uint32_t stack)
{
    uint32_t through, leaf = paths_of_stack(&slow->paths, 0, stack);
    uint32_t node = slow_own_node(&slow->paths, leaf, &through);
    return node ? slow->profile->code.functions.at[slow->paths.nodes.at[node].function].name : NULL;
}

/* Complete the links of these spans, and put their wakers that have links in their place. */
static int follow(struct slow_spans *slow, struct span_list *to_examine, struct span_list *linked,
                  bool is_last)
{
    int err = slow_intervals_break_down(slow, to_examine);
    if (err || (err = slow_intervals_explain(slow, to_examine)))
        return err;
    scoped(span_list_free) struct span_list done = *linked;
    *linked = (struct span_list){0};
    to_examine->count = 0;
    vec_each (span, &done) {
        struct span_link *link = (*span)->link;
        link->function = own_function_name(slow, link->wait.stack) ?: link->waiter.cause.function;
        link->released_in = own_function_name(slow, link->wait.waker_stack);
        if (!is_last && (err = add_link(&link->waker, 0, to_examine, linked)))
            return err;
    }
    return slow->paths.error;
}

int slow_spans_follow(struct slow_spans *slow)
{
    scoped(span_list_free) struct span_list to_examine = {0};
    scoped(span_list_free) struct span_list linked = {0};
    int err = 0;
    vec_each (g, &slow->groups) {
        double usual = breakdown_mean(&g->typical, g->typical.duration);
        vec_each (span, &g->slowest.best)
            if (span->is_slow && (err = add_link(span, usual, &to_examine, &linked)))
                return err;
    }
    for (int depth = 1; !err && linked.count; depth++)
        err = follow(slow, &to_examine, &linked, depth == LINKS_MAX);
    return err;
}
