#include "output/chain_text.h"

#include <inttypes.h>

#include "output/table.h"

const char *const wake_cause_keys[WAKE_CAUSES] = {
    [WAKE_THREAD] = "thread",       [WAKE_INTERRUPT] = "interrupt", [WAKE_LOCK] = "lock",
    [WAKE_SEMAPHORE] = "semaphore", [WAKE_QUEUE] = "queue",
};

static void print_thread(const struct ownperf_profile *p, uint32_t thread, FILE *out)
{
    fprintf(out, "%s (%u)", p->tasks.threads.at[thread].name, p->tasks.threads.at[thread].tid);
}

static void print_wait(const struct span_link *link, FILE *out)
{
    const struct span_wait *wait = &link->wait;
    fputs("waited ", out);
    print_duration(wait->duration, 0, out);
    if (wait->total > wait->duration + wait->duration / 10) {
        fprintf(out, " (the longest of %" PRIu64 " waits, ", wait->count);
        print_duration(wait->total, 0, out);
        fputs(" in all)", out);
    }
    fputs(wait->cause == WAKE_LOCK ? " for the lock" : "", out);
    fputs(wait->cause == WAKE_QUEUE ? " in a queue" : "", out);
    if (link->function)
        fprintf(out, " in %s", link->function);
    if (wait->lock)
        fprintf(out, " (%s)", wait->lock);
}

static void print_waker(const struct ownperf_profile *p, const struct span_link *link, FILE *out)
{
    enum wake_cause cause = link->wait.cause;
    if (cause == WAKE_INTERRUPT)
        fputs(", woken by an interrupt", out);
    if (cause == WAKE_THREAD && !link->wait.waker)
        fputs(", woken from outside the recording", out);
    if (!link->wait.waker)
        return;

    if (cause == WAKE_LOCK)
        fputs(", held by ", out);
    else
        fputs(cause == WAKE_QUEUE ? ", taken over by " : ", woken by ", out);
    print_thread(p, link->wait.waker, out);
    bool is_known = link->waker.cause.state != RUN_UNKNOWN;
    if (is_known) {
        fputs(", which was ", out);
        slow_cause_print(&link->waker, out);
    }
    if (link->released_in && !link->waker.cause.function)
        fprintf(out, ", %s released it in %s", is_known ? "and" : "which", link->released_in);
}

void chain_print(const struct ownperf_profile *p, const struct slow_span *span, int indent,
                 FILE *out)
{
    for (const struct span_link *link = span->link; link; link = link->waker.link) {
        fprintf(out, "%*s", indent, "");
        if (link != span->link) {
            print_thread(p, link->wait.thread, out);
            fputc(' ', out);
        }
        print_wait(link, out);
        print_waker(p, link, out);
        fputc('\n', out);
    }
}
