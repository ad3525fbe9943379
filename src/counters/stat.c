/* Counting whole processes, a cgroup or the machine. For processes the plan is opened on each of
 * their threads, and new ones inherit it. For the others it is opened on each CPU. */
#include <ownperf/stat.h>
#include <string.h>

#include "agent/counters/estimate.h"
#include "base/options.h"
#include "base/scope.h"
#include "counters/tree_usage.h"
#include "counters/vendor.h"
#include "os/cpus.h"
#include "os/machine_clock.h"
#include "os/selection.h"

#define USUAL_EVENTS                                                                       \
    "task-clock,context-switches,cpu-migrations,page-faults,cycles,instructions,branches," \
    "branch-misses"

enum {
    ATTACH_TRIES = 20,
    READ_TRIES = 1000,
    PROCESS_MAX = 1 << 22 /* the kernel's limit; a far larger ID wraps to another's clock */
};

/* A thread, or a CPU. */
struct counted_thread {
    bool is_absent[PLAN_GROUPS_MAX]; /* on a CPU: the groups that belong to another kind of core */
    struct event_fd fds[PLAN_MEMBERS_MAX];
    struct estimate estimates[OWNPERF_EVENTS_MAX];
};

struct ownperf_stat {
    struct named_event *events;
    size_t count;
    uint32_t planned, accounted; /* a bit for each event that perf counts, or that `trees` give */
    bool from_exec, missed_threads;
    bool lost_processes; /* the kernel has taken the events off some */
    bool reattached;     /* since the program had closed our descriptors */
    struct ownperf_stat_value carried[OWNPERF_EVENTS_MAX]; /* the values until then */
    struct plan plan;
    VEC(struct counted_thread) threads;
    struct selection selection;
    enum tree_children children;
    VEC(struct tree_usage) trees; /* one for each named process that descends from no other */
    struct tree_usage tree;       /* their sum */
    struct kernel_usage at_start;
    struct machine_clock machine;
    struct ownperf_stat_value values[OWNPERF_EVENTS_MAX];
};

static int choose_events(struct ownperf_stat *stat, const char *list)
{
    size_t named;
    int err = event_parse_list(list ?: USUAL_EVENTS, &vendor_names, &stat->events, &named);
    for (size_t i = 0; !err && i < named; i++) {
        bool accounted;
        err = accounting_probe(&stat->events[i], &accounted);
        if (!err) {
            *(accounted ? &stat->accounted : &stat->planned) |= UINT32_C(1) << stat->count;
            stat->events[stat->count++] = stat->events[i];
        } else if (!list && (err == -ENOENT || err == -EACCES || err == -EINVAL)) {
            err = 0;
        }
    }
    return err;
}

static void detach(struct ownperf_stat *stat)
{
    vec_each (thread, &stat->threads)
        plan_close(&stat->plan, thread->fds);
    stat->threads.count = 0;
}

static int open_threads(struct ownperf_stat *stat, const thread_list *ids)
{
    int err = vec_reserve(&stat->threads, ids->count);
    for (size_t i = 0; !err && i < ids->count; i++) {
        struct counted_thread *thread = &stat->threads.at[stat->threads.count];
        memset(thread, 0, sizeof *thread);
        err = plan_open(&stat->plan, ids->at[i], true, thread->fds);
        stat->threads.count += !err;
        err = err == -ESRCH ? 0 : err;
    }
    return err;
}

static bool has_new_thread(const thread_list *before, thread_list *after)
{
    size_t known = 0;
    vec_each (id, after) {
        while (known < before->count && before->at[known] < *id)
            known++;
        if (known == before->count || before->at[known] != *id)
            return true;
    }
    return false;
}

static int compare_ids(const void *a, const void *b)
{
    return COMPARE(*(const pid_t *)a, *(const pid_t *)b);
}

/* In ascending order. */
static int list_threads(struct ownperf_stat *stat, thread_list *all)
{
    struct process_tree *tree = &stat->selection.tree;
    thread_list own = {0};
    int err = 0;
    if (stat->children == CHILDREN_ALL) {
        process_tree_await_forks(tree);
        err = process_tree_grow(tree);
    }
    all->count = 0;
    for (size_t i = 0; !err && i < tree->members.count; i++) {
        err = process_threads(tree->members.at[i], &own);
        for (size_t j = 0; !err && j < own.count; j++)
            err = vec_push(all, own.at[j]);
    }
    vec_free(&own);
    vec_sort(all, compare_ids);
    return err;
}

/* A thread that starts meanwhile may or may not have inherited the events, so then begin again. */
static int open_on_threads(struct ownperf_stat *stat)
{
    thread_list before = {0}, after = {0};
    int err = 0;
    stat->missed_threads = true;
    for (int tries = 0; !err && stat->missed_threads && tries < ATTACH_TRIES; tries++) {
        detach(stat);
        err = list_threads(stat, &before);
        if (!err)
            err = open_threads(stat, &before);
        if (!err)
            err = list_threads(stat, &after);
        stat->missed_threads = has_new_thread(&before, &after);
    }
    vec_free(&before);
    vec_free(&after);
    if (!err && !stat->threads.count)
        return fail(ESRCH, "there is no process %d", stat->selection.tree.members.at[0]);
    return err;
}

static int open_on_cpu(struct ownperf_stat *stat, int cpu)
{
    const struct plan *plan = &stat->plan;
    struct counted_thread *counted = &stat->threads.at[stat->threads.count];
    memset(counted, 0, sizeof *counted);
    for (size_t i = 0; i < plan->group_count; i++) {
        const struct plan_member *leader = &plan->members[plan->groups[i].leader];
        const char *list = stat->events[leader->event].on[leader->encoding].pmu.cpus;
        cpu_set_t cpus;
        counted->is_absent[i] = *list && cpus_parse(list, &cpus) && !CPU_ISSET(cpu, &cpus);
    }
    int err =
        plan_open_on_cpu(plan, stat->selection.scope.fd, cpu, counted->is_absent, counted->fds);
    stat->threads.count += !err;
    return err;
}

static int open_on_cpus(struct ownperf_stat *stat)
{
    cpu_set_t online;
    cpus_online(&online);
    detach(stat);
    int err = vec_reserve(&stat->threads, (size_t)CPU_COUNT(&online));
    for (int cpu = 0; !err && cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &online))
            err = open_on_cpu(stat, cpu);
    return err;
}

static int attach(struct ownperf_stat *stat, bool from_exec)
{
    int err = stat->selection.scope.kind == SCOPE_NONE ? open_on_threads(stat) : open_on_cpus(stat);
    for (size_t i = 0; !err && !from_exec && i < stat->threads.count; i++)
        err = plan_start(&stat->plan, stat->threads.at[i].fds);
    return err;
}

/* Read what does not come from perf events. */
static int update_clocks(struct ownperf_stat *stat)
{
    if (stat->selection.scope.kind == SCOPE_MACHINE)
        return fail_reading(machine_clock_update(&stat->machine), "/proc/stat");
    struct tree_usage sum = {.complete = true};
    vec_each (tree, &stat->trees) {
        int err = tree_usage_update(tree);
        if (err)
            return err;
        kernel_usage_add(&sum.totals, tree->totals);
        sum.gap |= tree->gap;
        sum.switches_gap |= tree->switches_gap;
        sum.complete &= tree->complete;
    }
    stat->tree = sum;
    return 0;
}

static int start(struct ownperf_stat *stat)
{
    const struct process_tree *tree = &stat->selection.tree;
    if (stat->accounted && stat->selection.scope.kind != SCOPE_NONE)
        return fail(EPERM, "counting a cgroup or the machine needs perf events in the kernel too");
    /* Since Linux 5.13. */
    for (size_t i = 0; stat->children == CHILDREN_NONE && i < stat->count; i++)
        for (size_t j = 0; j < stat->events[i].count; j++)
            stat->events[i].on[j].attr.inherit_thread = 1;

    plan_make(&stat->plan, stat->events, stat->planned, PLAN_BY_BRACES);
    int err = stat->planned ? attach(stat, stat->from_exec) : 0;
    for (size_t i = 0; !err && stat->accounted && i < tree->named_count; i++) {
        pid_t pid = tree->members.at[i];
        if (stat->children != CHILDREN_ALL || !process_tree_parent(tree, pid))
            err = vec_push(&stat->trees, (struct tree_usage){pid, stat->children});
    }
    if (!err)
        err = update_clocks(stat);
    stat->at_start = stat->tree.totals;
    return err;
}

static int select_process(struct ownperf_stat *stat, pid_t process)
{
    clockid_t clock;
    if (process <= 0 || process > PROCESS_MAX || clock_getcpuclockid(process, &clock))
        return fail(ESRCH, "there is no process %d. For a thread, give its process's ID.", process);
    stat->children = CHILDREN_NEW;
    stat->selection.tree.named_count = 1;
    return vec_push(&stat->selection.tree.members, process);
}

static int select_target(struct ownperf_stat *stat, const struct ownperf_target *target)
{
    int err = selection_open(&stat->selection, target);
    stat->children = stat->selection.leaves_out_children ? CHILDREN_NONE : CHILDREN_ALL;
    return err;
}

/* `target` is NULL where `process` stands in its place. */
static int open_stat(pid_t process, const struct ownperf_target *target, const char *events,
                     const struct ownperf_stat_options *given, struct ownperf_stat **result)
{
    *result = NULL;
    struct ownperf_stat_options options;
    int err = options_copy(&options, sizeof options, given);
    if (!err)
        err = options_check_flags(options.flags, target ? 0 : OWNPERF_STAT_FROM_EXEC);
    if (err)
        return err;
    struct ownperf_stat *stat = calloc(1, sizeof *stat);
    if (!stat)
        return fail_memory();
    stat->from_exec = options.flags & OWNPERF_STAT_FROM_EXEC;
    err = choose_events(stat, events);
    if (!err)
        err = target ? select_target(stat, target) : select_process(stat, process);
    if (!err)
        err = start(stat);
    if (err)
        ownperf_stat_close(stat);
    else
        *result = stat;
    return err;
}

int ownperf_stat_open(pid_t process, const char *events, const struct ownperf_stat_options *options,
                      struct ownperf_stat **stat)
{
    return open_stat(process, NULL, events, options, stat);
}

int ownperf_stat_open_target(const struct ownperf_target *target, const char *events,
                             const struct ownperf_stat_options *options, struct ownperf_stat **stat)
{
    static const struct ownperf_target none = {sizeof none};
    return open_stat(0, target ?: &none, events, options, stat);
}

void ownperf_stat_close(struct ownperf_stat *stat)
{
    if (!stat)
        return;
    detach(stat);
    vec_free(&stat->threads);
    vec_each (tree, &stat->trees)
        tree_usage_free(tree);
    vec_free(&stat->trees);
    selection_close(&stat->selection);
    free(stat->events);
    free(stat);
}

static int add_thread(const struct ownperf_stat *stat, struct counted_thread *thread,
                      struct ownperf_stat_value *values)
{
    uint64_t reading[stat->plan.word_count];
    int err, tries = 0;
    /* The kernel refuses to sum a group that a new thread is just inheriting. */
    while ((err = plan_read(&stat->plan, thread->fds, reading)) == -ECHILD && tries++ < READ_TRIES)
        usleep(100);
    if (err)
        return fail(-err, "cannot read the counters: %s",
                    err == -EBADF ? "the program has closed their descriptors" : strerror(-err));
    for (size_t i = 0; i < stat->plan.group_count; i++)
        if (thread->is_absent[i])
            reading[stat->plan.groups[i].word + WORD_RUNNING] = 0;

    for (size_t i = 0; i < stat->count; i++) {
        if (!(stat->planned >> i & 1))
            continue;
        struct count count = plan_count(&stat->plan, reading, i);
        estimate_update(&thread->estimates[i], count, stat->events[i].some_cores);
        values[i].total += count.raw + thread->estimates[i].extra;
        values[i].enabled += count.enabled;
        values[i].running += count.running < count.enabled ? count.running : count.enabled;
        values[i].flags |= thread->estimates[i].flags | (stat->missed_threads ? OWNPERF_GAP : 0);
    }
    return 0;
}

static int add_threads(const struct ownperf_stat *stat, struct ownperf_stat_value *values)
{
    for (size_t i = 0; i < stat->count; i++) {
        values[i] = stat->carried[i];
        values[i].flags = stat->reattached ? OWNPERF_GAP : 0;
    }
    int err = stat->planned && !stat->threads.count ? -EBADF : 0;
    for (size_t i = 0; !err && i < stat->threads.count; i++)
        err = add_thread(stat, &stat->threads.at[i], values);
    return err;
}

/* What was counted since the last reading has gone with the descriptors. */
static int reattach(struct ownperf_stat *stat)
{
    memcpy(stat->carried, stat->values, sizeof stat->carried);
    stat->reattached = true;
    int err = attach(stat, false);
    if (!err)
        return 0;
    detach(stat);
    return fail(-err, "the program has closed the counters' descriptors, and new ones failed: %s",
                ownperf_error());
}

/* The kernel takes all events off a process that runs a set-ID or unreadable program, and says
 * nothing. That shows at the end, as more time in user mode than the events saw in both modes. */
static void flag_lost_processes(struct ownperf_stat *stat, struct ownperf_stat_value *values)
{
    struct rusage usage;
    if (stat->from_exec && stat->planned &&
        process_final_usage(stat->selection.tree.members.at[0], &usage)) {
        uint64_t seen = values[__builtin_ctz(stat->planned)].enabled;
        stat->lost_processes =
            clock_from_timeval(usage.ru_utime) > seen + seen / 10 + 10 * NS_PER_MS;
    }
    for (size_t i = 0; stat->lost_processes && i < stat->count; i++)
        values[i].flags |= OWNPERF_GAP;
}

int ownperf_stat_update(struct ownperf_stat *stat)
{
    struct ownperf_stat_value values[OWNPERF_EVENTS_MAX] = {0};
    int err = update_clocks(stat);
    if (!err)
        err = add_threads(stat, values);
    if (err == -EBADF && !(err = reattach(stat)))
        err = add_threads(stat, values);
    if (err)
        return err;
    flag_lost_processes(stat, values);

    for (size_t i = 0; i < stat->count; i++) {
        const struct named_event *event = &stat->events[i];
        /* On a CPU, these events run while it is idle too. */
        if (stat->selection.scope.kind == SCOPE_MACHINE && event_is_clock(event))
            values[i].total = stat->machine.busy;
        if (!(stat->accounted >> i & 1))
            continue;
        values[i].total =
            accounting_value(&stat->tree.totals, event) - accounting_value(&stat->at_start, event);
        bool gap = stat->tree.gap || (stat->tree.switches_gap && event_is_switches(event));
        values[i].flags = gap ? OWNPERF_GAP : 0;
    }
    memcpy(stat->values, values, sizeof values);
    return 0;
}

int ownperf_stat_has_ended(const struct ownperf_stat *stat)
{
    const struct process_tree *tree = &stat->selection.tree;
    if (stat->selection.scope.kind != SCOPE_NONE)
        return cpu_scope_is_removed(&stat->selection.scope);
    for (size_t i = 0; i < tree->named_count; i++)
        if (!proc_has_ended(tree->members.at[i]))
            return false;
    return true;
}

size_t ownperf_stat_count(const struct ownperf_stat *stat)
{
    return stat->count;
}

static int check_event(const struct ownperf_stat *stat, size_t event)
{
    return event < stat->count
               ? 0
               : fail(EINVAL, "event %zu is past the %zu being counted", event, stat->count);
}

int ownperf_stat_describe(const struct ownperf_stat *stat, size_t event,
                          struct ownperf_event_info *info)
{
    int err = check_event(stat, event);
    if (err)
        return err;
    struct ownperf_event_info ours = event_describe(&stat->events[event]);
    ours.path = stat->accounted >> event & 1 ? OWNPERF_PATH_ACCOUNTING : OWNPERF_PATH_READ;
    const struct tree_usage *tree = &stat->tree;
    if (ours.path == OWNPERF_PATH_ACCOUNTING && !tree->complete &&
        event_is_switches(&stat->events[event]))
        ours.note = "from /proc: leaves out short-lived threads and processes";
    else if (ours.path == OWNPERF_PATH_ACCOUNTING && tree->gap)
        ours.note = "from /proc: a process that was not waited for counts until it was last seen";
    else if (ours.path == OWNPERF_PATH_READ && stat->lost_processes)
        ours.note = "leaves out a set-ID or unreadable program: count as root";
    return options_fill(info, &ours, sizeof ours);
}

int ownperf_stat_get(const struct ownperf_stat *stat, size_t event,
                     struct ownperf_stat_value *value)
{
    return check_event(stat, event) ?: options_fill(value, &stat->values[event], sizeof *value);
}
