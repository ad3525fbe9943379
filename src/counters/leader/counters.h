/* The leader's events, and the perf events behind them on each CPU. */
#pragma once

#include "agent/counters/shared_link.h"
#include "counters/leader/program.h"

/* Starts zeroed. */
struct counters {
    struct named_event *named;
    size_t named_count;
    const struct named_event *perf[SHARED_COUNTERS];
    size_t count; /* of `perf` */
};

/* Parse the list and publish it. Opens nothing. */
int counters_choose(struct counters *counters, const char *list, struct shared_header *header);

/* Open the events on every online CPU, and publish the run-queue delay if the kernel has it. */
int counters_open(struct counters *counters, const struct program *program,
                  struct shared_header *header);

/* Open again what has stopped, as every event does when its CPU goes off line. */
void counters_reopen_stopped(const struct counters *counters, const struct program *program);
