/* CPU time by systemd unit and container, from the labels that samples carry when the target is a
 * cgroup or the machine. Containers come and go, so the number of series is bounded: once all are
 * taken, one that has long had no sample makes way, and failing that the time goes to "[other]". */
#pragma once

#include <stdio.h>

#include "base/vec.h"
#include "events/event.h"

enum {
    UNIT_SERIES_MAX = 500
};

struct unit_series {
    uint32_t checksum; /* of `values` */
    char *values;      /* the unit's name, a newline and the container's ID */
    char *labels;      /* the same as Prometheus takes them */
    uint64_t cpu_time, last_sampled;
};

/* A zeroed one is empty. */
struct units {
    VEC(struct unit_series) series;
    uint64_t other_cpu_time;
};

/* Take an EVENT_SAMPLE of CPU time. */
int units_add(struct units *units, const struct event *sample);

/* Writes nothing if no sample named a cgroup. */
void units_write(const struct units *units, FILE *out);

void units_free(struct units *units);
