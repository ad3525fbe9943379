/* Dividing a trace among system calls: each segment goes to the call whose time it shares. */
#pragma once

#include "analysis/pt/decode.h"

struct job_result {
    void *batch; /* the consumer's */
    struct decode_totals totals;
};

/* One for each core. */
struct matcher {
    struct walk walk;
    const struct decode_plan *plan;
    const struct decode_consumer *consumer;
    const struct decode_job *job;
    struct job_result *result;
    size_t next;                  /* the first call that the consumer has not had */
    VEC(struct segment) segments; /* of that call */
    bool began_too_late;          /* the walk began inside one of the job's calls */
    bool out_of_memory;
};

/* For a zeroed one. Call matcher_close() whether or not this succeeds. */
int matcher_open(struct matcher *matcher, const struct decode_plan *plan,
                 const struct decode_consumer *consumer);
void matcher_close(struct matcher *matcher);

/* Replaces what the result held. */
int matcher_run(struct matcher *matcher, const struct decode_job *job, struct job_result *result);
