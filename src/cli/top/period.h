/* A period is the samples of one interval, added up by thread and stack. The window is the latest
 * few periods, which are what `top` shows. A period owns all that it refers to, so memory depends
 * only on the window's length. */
#pragma once

#include <ownperf/profile.h>
#include <stdbool.h>
#include <time.h>

#include "entries.h"

/* What a table can have a row for. */
enum grouping {
    BY_FUNCTION,
    BY_PROGRAM,
    BY_PROCESS,
    BY_THREAD,
    BY_UNIT,
    GROUPINGS
};

/* The key of a stack. Its numbers are those of the period's names. */
struct stack_key {
    uint32_t is_off_cpu;
    uint32_t groups[GROUPINGS]; /* BY_FUNCTION is not used */
    uint32_t functions[];       /* innermost first */
};

struct period_figures {
    uint64_t elapsed, cpu_time, idle_time; /* nanoseconds */
    uint64_t samples, lost, truncated;
};

struct period {
    struct period *older;
    time_t end;
    bool is_time; /* its weights are nanoseconds, and not a count of events */
    struct period_figures figures;
    char *caveats; /* a report's opening sentences, if something was lost or left out; or NULL */
    /* Each is a name, a tab and a detail: a function's module, an ID, or nothing. A process has its
     * title, if any, for a label. */
    struct entries names;
    struct entries stacks; /* with the weight in `self` */
};

/* A zeroed one is empty. */
struct window {
    struct period *newest;
};

/* NULL when out of memory. */
struct period *period_make(const struct ownperf_profile *profile);
void period_free(struct period *period);

/* Take the period over, and drop all but the newest `most`. */
void window_add(struct window *window, struct period *period, size_t most);
struct period_figures window_figures(const struct window *window);
void window_free(struct window *window);

static inline size_t stack_depth(const struct entry *stack)
{
    return (stack->size - sizeof(struct stack_key)) / sizeof(uint32_t);
}
