/* What a profile's waits for locks come to, lock by lock. Locks of one name count as one. */
#pragma once

#include "analysis/profile.h"
#include "events/lock.h"

enum lock_aspect {
    LOCK_WAITERS,  /* stacks of `lock-wait` */
    LOCK_HOLDERS,  /* stacks of `lock-blame` */
    LOCK_ACTIVITY, /* the stacks of the holders' own samples and waits, while others waited */
    LOCK_ASPECTS
};

/* Stacks of the same functions are added up, and shown as the first of them. */
struct lock_share {
    uint32_t stack; /* 0 for a preempted holder, of which none is taken */
    uint64_t weight;
    enum run_state state; /* of a holder in LOCK_ACTIVITY, and else RUN_UNKNOWN */
};

struct lock_summary {
    const char *name;
    enum lock_kind kind;
    uint64_t count, total, worst;
    /* For how long holders kept others waiting, by the recorded waits. LOCK_ACTIVITY is a part of
     * this, where the other aspects are parts of the time summed over waiters. */
    uint64_t held;
    VEC(struct lock_share) shares[LOCK_ASPECTS]; /* the heaviest first */
};

/* A zeroed one is empty. */
struct lock_summaries {
    VEC(struct lock_summary) all; /* the longest total first */
    struct intern names;
};

/* Whether the profile was recorded with --locks. */
bool locks_were_recorded(const struct ownperf_profile *profile);

/* Plays the recording again, under the profile's filters. Free the result even if this fails. */
int locks_summarize(const struct ownperf_profile *profile, struct lock_summaries *summaries);
void lock_summaries_free(struct lock_summaries *summaries);
