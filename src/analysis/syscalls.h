/* What a recording's system calls add up to. The calls themselves stay in the recording. */
#pragma once

#include "analysis/durations.h"
#include "base/map.h"
#include "base/vec.h"
#include "events/event.h"
#include "events/syscall.h"

struct ownperf_profile;

enum {
    SLOWEST_SYSCALLS = 100
};

struct kernel_sample {
    uint64_t offset; /* from its call's start */
    uint64_t weight; /* nanoseconds */
    uint32_t stack;
    bool waiting;
};

struct profile_syscall {
    uint32_t thread, name, stack; /* indexes; the stack may be 0 */
    uint8_t flags, argument_count;
    uint64_t start, duration, off_cpu;
    int64_t result;
    uint64_t arguments[SYSCALL_ARGUMENTS];
    const struct kernel_sample *samples;
    size_t sample_count;
};

/* Names hold only letters, digits and underscores. */
struct syscall_name {
    const char *name;
    struct {
        const char *name;
        enum syscall_type type;
    } parameters[SYSCALL_ARGUMENTS];
    uint32_t row; /* while adding up */
};

/* All calls of one name. */
struct syscall_row {
    const char *name;
    uint64_t count, errors;
    struct durations *durations;      /* of those seen from start to return */
    uint64_t off_cpu;                 /* in those */
    VEC(struct kernel_sample) kernel; /* one for each stack, heaviest first, with no offset */
};

struct syscalls {
    const char *patterns; /* NULL: they were not recorded */
    const char *kernel_trace;
    uint64_t min_duration, kernel_period;
    bool stacks;

    /* These are of the whole recording, whatever the filters. `lost` counts records. */
    uint64_t count, lost, ends_lost;
    const char *loss_cause;

    uint64_t kept;
    VEC(struct syscall_name) names;
    VEC(struct syscall_row) rows; /* by total time, largest first */
    /* Slowest first. They own their samples, which are added up as in a row. */
    VEC(struct profile_syscall) slowest;

    struct map stacks_used; /* by the kept calls */
};

/* Take one of the events of system calls. */
int syscalls_accept(struct ownperf_profile *profile, const struct event *event);

/* After profile_select(): read the calls again, in the order of their ends, and hand over those
 * that the filters keep. A visitor's failure ends it. */
int syscalls_play(const struct ownperf_profile *profile,
                  int (*visit)(void *context, const struct profile_syscall *call), void *context);

/* After profile_select(), and before profile_name(), which asks for the stacks. */
int syscalls_add_up(struct ownperf_profile *profile);
void syscalls_mark_stacks(const struct ownperf_profile *profile, bool *used);

const char *syscall_name(const struct ownperf_profile *profile, const struct profile_syscall *call);
void syscalls_free(struct syscalls *syscalls);
