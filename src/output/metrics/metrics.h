/* A recording's running totals, in memory that does not grow with its length. The collector's
 * thread feeds them, and any thread may write them out. */
#pragma once

#include <ownperf/stat.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/types.h>

#include "recording/writer.h"

/* No hardware events: counting those all day would take the PMU from the program's own counters. */
#define METRICS_DEFAULT_EVENTS "task-clock,context-switches,page-faults"

struct metrics;

/* Metrics that give the counters of `stat`, which they take over even if this fails. Call
 * metrics_free() either way. */
int metrics_open_with(struct ownperf_stat *stat, struct metrics **metrics);
void metrics_free(struct metrics *metrics);

/* Watch the writer's traced events. Returns the consumer for all other events, which passes them on
 * to `next` unless that is NULL. */
struct consumer *metrics_listen(struct metrics *metrics, struct writer *writer,
                                struct consumer *next);

/* Set the totals of the traced events, if another process has those and `writer` was NULL. Takes
 * over `text`, which is malloc'ed and as spans_write() gives it. */
void metrics_take_traced(struct metrics *metrics, char *text, uint64_t dropped,
                         uint64_t overwritten);

/* Report this thread's CPU time as the collector's. Call it before metrics_write(). */
void metrics_time_thread(struct metrics *metrics, pthread_t thread);

int metrics_write(struct metrics *metrics, bool collecting, FILE *out);
