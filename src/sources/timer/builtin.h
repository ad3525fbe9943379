/* The state of the timer engine for running processes, which its two files share. builtin.c samples
 * the processes, and descendants.c follows their forks, execs and exits. */
#pragma once

#include "agent/builtin/sampler.h"
#include "sources/attachment.h"
#include "sources/timer/source.h"

enum member_state {
    MEMBER_UNREACHED, /* there is no connection */
    MEMBER_CONNECTED, /* its greeting is awaited */
    MEMBER_ASKED,     /* it has been given memory, and its answer is awaited */
    MEMBER_SAMPLED,
};

/* What changes at an exec, as far as /proc shows it. */
struct program_identity {
    bool is_bare_fork;
    uint64_t device, inode; /* of its executable; 0 if that is hidden from this user */
};

/* A member is one process of the target, whether or not it has been reached. */
struct member {
    uint32_t pid;
    enum member_state state;

    /* From MEMBER_ASKED on. */
    struct builtin_memory *memory;
    size_t bytes;
    struct channel_reader *reader;
    uint32_t changes; /* that its scans have found */

    /* The first is for the caller, and the second for another process. */
    struct builtin_sampler *sampler;
    struct attachment attachment;
    uint64_t hung_up_at; /* when that was noticed, or 0 */

    /* The rest belongs to descendants.c. */
    uint64_t start_time; /* which tells it from a later process with its ID */
    struct program_identity program;
    bool was_reached, is_reported; /* in this program; the second means as not sampled */
    bool has_had_children;
    int refusal; /* why the latest try to reach it failed */
    uint64_t unreached_since, next_try, next_listing;
};

struct builtin_source {
    struct timer_source timer;
    VEC(struct member *) members;
    uint64_t scan_interval;

    /* The members in MEMBER_SAMPLED, by ID. The sampler thread reads it, under the lock. */
    struct map sampled;
    pthread_mutex_t lock;
};

/* builtin.c */

/* Add an unreached member, which is then the last. */
int member_add(struct builtin_source *s, uint32_t pid);

/* Take the member as far towards MEMBER_SAMPLED as it goes, waiting so long for each answer. After
 * -ETIMEDOUT this may be called again, and after any other failure the member is unreached. The
 * failure is -ECONNREFUSED for a process that does not run with OWNPERF_ATTACH=1. */
int member_reach(struct builtin_source *s, struct member *m, int milliseconds);

/* Stop sampling it and free its rings, which leaves it unreached. */
void member_release(struct builtin_source *s, struct member *m);

/* Free the member at this index. The last takes its place. */
void member_remove(struct builtin_source *s, size_t index);

/* descendants.c */

/* Take note of what the members are when the recording begins. */
void descendants_start(struct builtin_source *s);

/* After a pass: find new children, reach those that are unreached, and report execs, exits and
 * those that stay unreached. Returns whether any member is new, or has begun a new program. */
bool descendants_follow(struct builtin_source *s, struct collector *c);
