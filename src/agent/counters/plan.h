/* How a list of events is laid out in the kernel's groups. A plan is made once and opened for each
 * thread. A reading of it is what read(2) gives for each group in turn, as an array of words. */
#pragma once

#include <sys/types.h>

#include "agent/counters/event.h"
#include "agent/counters/event_fd.h"

enum {
    PLAN_GROUPS_MAX = OWNPERF_EVENTS_MAX * PMU_CORES_MAX,
    PLAN_MEMBERS_MAX = 2 * PLAN_GROUPS_MAX /* any group may gain a leader */
};

/* The words of one group in a reading. An event that is alone is not read as a group, which saves
 * the kernel an allocation: its value then takes the first word, and only its ID follows the times.
 */
enum {
    WORD_MEMBERS,
    WORD_ENABLED,
    WORD_RUNNING,
    WORD_VALUES /* each member's value and ID */
};

struct plan_member {
    uint16_t word, group_word;
    uint8_t event, encoding;
    bool added_slots; /* not the event itself, but the leader that it needs */
};

struct plan {
    const struct named_event *events;
    size_t group_count, member_count, word_count;
    struct plan_group {
        uint16_t leader, count;
        uint16_t word, word_count;
        uint16_t id_word; /* the leader's, counted from `word` */
    } groups[PLAN_GROUPS_MAX];
    struct plan_event {
        uint8_t count, members[PMU_CORES_MAX];
    } of_event[OWNPERF_EVENTS_MAX];
    struct plan_member members[PLAN_MEMBERS_MAX];
};

enum plan_grouping {
    PLAN_ONE_GROUP, /* per kind of core */
    PLAN_BY_BRACES
};

/* Lay out the events whose bits are set in `chosen`. `events` must outlive the plan. */
void plan_make(struct plan *plan, const struct named_event *events, uint32_t chosen,
               enum plan_grouping grouping);

/* Open a descriptor per member, or none. The groups wait for plan_start() or the thread's exec. */
int plan_open(const struct plan *plan, pid_t thread, bool inherit, struct event_fd *fds);

/* The same for all that runs on a CPU, as for sys_perf_event_open_on_cpu(). The groups that are
 * marked in `is_absent` belong to another kind of core, and get events that count nothing. */
int plan_open_on_cpu(const struct plan *plan, int cgroup_fd, int cpu, const bool *is_absent,
                     struct event_fd *fds);

int plan_start(const struct plan *plan, const struct event_fd *fds);

/* Close those that the program has not closed. Signals: safe. */
void plan_close(const struct plan *plan, struct event_fd *fds);

/* Close the calling thread's events, and open and start new ones. The events whose bits are set in
 * `left_out` take no counter and read 0. Sets no message, and may change errno. Signals: safe. */
int plan_reopen(const struct plan *plan, uint32_t left_out, struct event_fd *fds);

/* Returns 0 or a negative errno value, which is -EBADF if the program has closed one of the
 * descriptors. Sets no message. Signals: safe. */
static inline __attribute__((always_inline)) int
plan_read(const struct plan *plan, const struct event_fd *fds, uint64_t *reading)
{
    for (const struct plan_group *g = plan->groups; g < plan->groups + plan->group_count; g++) {
        int err = event_fd_read(&fds[g->leader], reading + g->word, g->word_count, g->id_word);
        if (err)
            return err;
    }
    return 0;
}

struct count {
    uint64_t raw, enabled, running;
};

/* One event in a reading, over all kinds of core. */
static inline struct count plan_count(const struct plan *plan, const uint64_t *reading,
                                      size_t event)
{
    const struct plan_event *of = &plan->of_event[event];
    struct count sum = {.enabled = UINT64_MAX};
    for (size_t i = 0; i < of->count; i++) {
        const struct plan_member *member = &plan->members[of->members[i]];
        const uint64_t *group = reading + member->group_word;
        sum.raw += reading[member->word];
        sum.running += group[WORD_RUNNING];
        sum.enabled = group[WORD_ENABLED] < sum.enabled ? group[WORD_ENABLED] : sum.enabled;
    }
    return sum;
}
