/* Cutting a trace into system calls: each piece goes to the call that it shares its time with. */
#pragma once

#include "output/pt/print.h"

struct totals {
    uint64_t calls[STATES], instructions;
    /* Of those that a fault made partial: how many, and the first. */
    uint64_t faulty;
    const char *fault_cause;
    struct fault fault;
    uint32_t fault_buffer;
};

struct result {
    struct text text;
    struct totals totals;
};

/* One for each core. */
struct cutter {
    struct walk walk;
    const struct decode_plan *plan;
    const struct job *job;
    struct result *result;
    size_t next;              /* the first call not yet printed */
    VEC(struct piece) pieces; /* of that call */
    bool too_late;            /* the walk began inside one of the job's calls */
};

/* For a zeroed one. Call cutter_close() whether or not this succeeds. */
int cutter_open(struct cutter *cutter, const struct decode_plan *plan);
void cutter_close(struct cutter *cutter);

/* Replaces what the result held. */
int cutter_run(struct cutter *cutter, const struct job *job, struct result *result);
