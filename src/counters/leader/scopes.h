/* The totals of the host, which is scope 0, and of the chosen cgroups. */
#pragma once

#include "agent/counters/shared_link.h"
#include "counters/leader/program.h"

/* Starts zeroed. */
struct scopes {
    size_t count;
    struct scope {
        char *folder;
        uint64_t id;       /* of the cgroup that the folder is now */
        uint64_t renewals; /* how often it was made anew, and so not followed for a moment */
    } at[SHARED_SCOPES];
    uint64_t start_ns, clock_offset;
    struct shared_totals sums;
};

/* Find the cgroups and publish their names. `names` may be NULL. */
int scopes_choose(struct scopes *scopes, const char *const *names, struct shared_header *header);

/* Tell the program which cgroups the folders are, and again when one is made anew. */
void scopes_follow(struct scopes *scopes, const struct program *program);

/* Start every CPU's totals, once the program is attached. */
void scopes_start(struct scopes *scopes, const struct program *program);

/* The totals, at most a millisecond old. */
const struct shared_totals *scopes_sum(struct scopes *scopes, const struct program *program);

void scopes_free(struct scopes *scopes);
