#include "agent/counters/plan.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

/* The order within a group: the kernel wants slots first, and hardware before software. */
enum rank {
    RANK_SLOTS,
    RANK_METRIC,
    RANK_CORE,
    RANK_OTHER
};

struct candidate {
    uint64_t group;
    enum rank rank;
    uint8_t event, encoding;
};

static enum rank rank_of(const struct encoding *encoding)
{
    if (encoding_is_slots(encoding))
        return RANK_SLOTS;
    if (encoding_is_metric(encoding))
        return RANK_METRIC;
    return encoding->pmu.core ? RANK_CORE : RANK_OTHER;
}

static struct candidate place(const struct named_event *events, size_t index, size_t encoding,
                              enum plan_grouping grouping)
{
    const struct named_event *event = &events[index];
    const struct encoding *on = &event->on[encoding];
    enum rank rank = rank_of(on);
    /* Events with the same number share a group. Top-down events must all be in one. */
    uint64_t set = 0;
    if (grouping == PLAN_BY_BRACES && event->braces)
        set = 1 + OWNPERF_EVENTS_MAX + event->braces;
    else if (grouping == PLAN_BY_BRACES && rank > RANK_METRIC)
        set = 1 + index;
    /* A group on one kind of core stops on the others, so it takes no other members. */
    bool hybrid = event->count > 1 || event->some_cores;
    return (struct candidate){set << 32 | (hybrid ? on->pmu.type : 0), rank, index, encoding};
}

static int by_group(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->group != b->group)
        return a->group < b->group ? -1 : 1;
    return (int)a->rank - (int)b->rank ?: a->event - b->event;
}

static void add_member(struct plan *plan, const struct candidate *candidate, bool added_slots)
{
    struct plan_group *group = &plan->groups[plan->group_count - 1];
    struct plan_event *of = &plan->of_event[candidate->event];
    if (!added_slots)
        of->members[of->count++] = plan->member_count;
    group->count++;
    plan->members[plan->member_count++] = (struct plan_member){
        .event = candidate->event, .encoding = candidate->encoding, .added_slots = added_slots};
}

static void place_words(struct plan *plan, struct plan_group *group)
{
    bool alone = group->count == 1;
    group->word = plan->word_count;
    group->word_count = WORD_VALUES + (alone ? 1 : 2 * group->count);
    group->id_word = alone ? WORD_VALUES : WORD_VALUES + 1;
    plan->word_count += group->word_count;
    for (size_t i = 0; i < group->count; i++) {
        struct plan_member *member = &plan->members[group->leader + i];
        member->group_word = group->word;
        member->word = group->word + (alone ? 0 : WORD_VALUES + 2 * i);
    }
}

void plan_make(struct plan *plan, const struct named_event *events, uint32_t chosen,
               enum plan_grouping grouping)
{
    struct candidate all[PLAN_GROUPS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < OWNPERF_EVENTS_MAX; i++)
        for (size_t j = 0; chosen >> i & 1 && j < events[i].count; j++)
            all[count++] = place(events, i, j, grouping);
    qsort(all, count, sizeof *all, by_group);

    *plan = (struct plan){.events = events};
    for (const struct candidate *c = all; c < all + count; c++) {
        if (c == all || c->group != c[-1].group) {
            plan->groups[plan->group_count++] = (struct plan_group){.leader = plan->member_count};
            if (c->rank == RANK_METRIC)
                add_member(plan, c, true);
        }
        add_member(plan, c, false);
    }
    for (size_t i = 0; i < plan->group_count; i++)
        place_words(plan, &plan->groups[i]);
}

struct opening {
    pid_t thread;
    bool inherit;
    uint32_t left_out;
    /* For events on a CPU, in place of the thread. */
    const bool *is_absent; /* NULL if they are a thread's */
    int cgroup_fd, cpu;
    /* After a failure: */
    const struct plan_member *failed;
    bool failed_to_join; /* it was not the first of its group */
};

static struct perf_event_attr member_attr(const struct plan *plan, const struct plan_group *group,
                                          size_t index, const struct opening *opening)
{
    const struct plan_member *member = &plan->members[index];
    struct perf_event_attr attr = plan->events[member->event].on[member->encoding].attr;
    if (member->added_slots)
        attr.config = TOPDOWN_SLOTS;
    if (opening->left_out >> member->event & 1 ||
        (opening->is_absent && opening->is_absent[group - plan->groups]))
        attr = (struct perf_event_attr){.size = sizeof attr,
                                        .type = PERF_TYPE_SOFTWARE,
                                        .config = PERF_COUNT_SW_DUMMY,
                                        .exclude_kernel = 1,
                                        .exclude_hv = 1};
    attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING |
                       PERF_FORMAT_ID | (group->count > 1 ? PERF_FORMAT_GROUP : 0);
    attr.inherit = opening->inherit;
    attr.disabled = index == group->leader;
    /* Also makes arm64 count a stopped leader when it checks that the group fits. */
    attr.enable_on_exec = attr.disabled && !opening->is_absent;
    return attr;
}

static int open_members(const struct plan *plan, struct opening *opening, struct event_fd *fds)
{
    for (const struct plan_group *g = plan->groups; g < plan->groups + plan->group_count; g++)
        for (size_t i = g->leader; i < (size_t)g->leader + g->count; i++) {
            struct perf_event_attr attr = member_attr(plan, g, i, opening);
            int leader = i == g->leader ? -1 : fds[g->leader].number;
            int opened =
                opening->is_absent
                    ? sys_perf_event_open_on_cpu(&attr, opening->cgroup_fd, opening->cpu, leader)
                    : sys_perf_event_open(&attr, opening->thread, -1, leader);
            int err = event_fd_take(&fds[i], opened);
            if (err) {
                opening->failed = &plan->members[i];
                opening->failed_to_join = leader >= 0;
                while (i--)
                    event_fd_close(&fds[i]);
                return err;
            }
        }
    return 0;
}

static int open_or_explain(const struct plan *plan, struct opening opening, struct event_fd *fds)
{
    int err = open_members(plan, &opening, fds);
    if (!err)
        return 0;
    const struct named_event *event = &plan->events[opening.failed->event];
    if (opening.failed_to_join && (err == -EINVAL || err == -ENOSPC) &&
        !encoding_try(&event->on[opening.failed->encoding]))
        return fail_event(event, ENOSPC,
                          "with the events before it, that is too many for the PMU at once. Count "
                          "fewer, or put the rest in a second group, and the two take turns.");
    return event_explain(event, err);
}

int plan_open(const struct plan *plan, pid_t thread, bool inherit, struct event_fd *fds)
{
    return open_or_explain(plan, (struct opening){.thread = thread, .inherit = inherit}, fds);
}

int plan_open_on_cpu(const struct plan *plan, int cgroup_fd, int cpu, const bool *is_absent,
                     struct event_fd *fds)
{
    return open_or_explain(
        plan, (struct opening){.is_absent = is_absent, .cgroup_fd = cgroup_fd, .cpu = cpu}, fds);
}

/* Last to first, while reads go first to last. So the first of an event's groups is enabled for a
 * time that all its others cover, and plan_count() sees no time missed where there is none. */
static int enable_groups(const struct plan *plan, const struct event_fd *fds)
{
    for (size_t i = plan->group_count; i--;)
        if (ioctl(fds[plan->groups[i].leader].number, PERF_EVENT_IOC_ENABLE, 0))
            return -errno;
    return 0;
}

int plan_start(const struct plan *plan, const struct event_fd *fds)
{
    return enable_groups(plan, fds) ? fail_errno("cannot start the counters") : 0;
}

void plan_close(const struct plan *plan, struct event_fd *fds)
{
    for (size_t i = plan->member_count; i--;)
        event_fd_close(&fds[i]);
}

int plan_reopen(const struct plan *plan, uint32_t left_out, struct event_fd *fds)
{
    plan_close(plan, fds);
    int err = open_members(plan, &(struct opening){.left_out = left_out}, fds);
    if (!err)
        err = enable_groups(plan, fds);
    if (err)
        plan_close(plan, fds);
    return err;
}
