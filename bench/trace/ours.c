/* With no argument, the contenders of driver.h. With RATE SECONDS, a steady stream of events. */
#include <ownperf/ownperf.h>

#include "base/scope.h"
#include "trace/driver.h"

static struct ownperf_counters *counters;

/* The floor writes round as much memory as the others do, but tests for its end only once a batch.
 */
static __thread struct slot {
    uint64_t time, a, b;
} slots[(1 << 20) / sizeof(struct slot) / BATCH][BATCH];
static __thread size_t batches;

static void bare_batch(void)
{
    struct slot *slot = slots[batches++ % COUNT_OF(slots)];
    for (uint64_t a = 0, b = 7; a < BATCH; a++, b += 3) {
        *slot++ = (struct slot){ownperf_inline_ticks(), a, b};
        __asm__ volatile("" ::"r"(slot) : "memory");
    }
}

static void bare_timed(uint64_t *ticks)
{
    for (uint64_t a = 0; a <= TAIL_EVENTS; a++) {
        ticks[a] = ownperf_inline_ticks();
        slots[a / BATCH % COUNT_OF(slots)][a % BATCH] = (struct slot){ownperf_inline_ticks(), a, a};
        OWNPERF_BARRIER();
    }
}

static const struct contender bare = {"bare", bare_batch, bare_timed};
CONTENDER(on, OWNPERF_TRACE("on", a, b));
CONTENDER(off, OWNPERF_TRACE("off", a, b));
CONTENDER(counted, OWNPERF_TRACE_COUNTERS("counted", counters, a, b));
CONTENDER(span, OWNPERF_SPAN("span", a, b));

/* Each of these is two events, like `twice`. */
static struct ownperf_labels no_labels, one_label = {13, "tenant=north\n"};
CONTENDER(twice, OWNPERF_TRACE("first", a, b); OWNPERF_TRACE("second", a, b));
#define PASS_ON(labels)                      \
    OWNPERF_TAKE_OVER("request", a, labels); \
    OWNPERF_HAND_OVER("request", a, labels)
CONTENDER(passed, PASS_ON(NULL));
CONTENDER(unlabelled, PASS_ON(&no_labels));
CONTENDER(labelled, PASS_ON(&one_label));

static void stream(uint64_t rate, uint64_t seconds)
{
    ownperf_trace_prepare();
    uint64_t start = clock_now();
    for (uint64_t sent = 0; sent < rate * seconds; sent += BATCH) {
        while (clock_now() - start < sent * NS_PER_S / rate)
            ;
        on.batch();
    }
    printf("%f\n", (double)(clock_now() - start) / 1e9);
}

int main(int argc, char **argv)
{
    if (argc == 3) {
        stream(strtoull(argv[1], NULL, 10), strtoull(argv[2], NULL, 10));
        return 0;
    }
    if (ownperf_counters_open("task-clock", NULL, &counters))
        return fprintf(stderr, "%s\n", ownperf_error());
    return serve((const struct contender *[]){&bare, &on, &off, &counted, &span, &twice, &passed,
                                              &unlabelled, &labelled, NULL});
}
