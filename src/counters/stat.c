/* Counting a whole process: the plan is opened on each of its threads, and new ones inherit it. */
#include <ownperf/stat.h>
#include <string.h>

#include "agent/counters/estimate.h"
#include "base/options.h"
#include "base/scope.h"
#include "counters/tree_usage.h"
#include "counters/vendor.h"
#include "os/procfs.h"

#define USUAL_EVENTS                                                                       \
    "task-clock,context-switches,cpu-migrations,page-faults,cycles,instructions,branches," \
    "branch-misses"

enum {
    ATTACH_TRIES = 20,
    READ_TRIES = 1000,
    PROCESS_MAX = 1 << 22 /* the kernel's limit; a far larger ID wraps to another's clock */
};

struct counted_thread {
    struct event_fd fds[PLAN_MEMBERS_MAX];
    struct estimate estimates[OWNPERF_EVENTS_MAX];
};

struct ownperf_stat {
    struct named_event *events;
    size_t count;
    uint32_t planned, accounted; /* a bit for each event that perf counts, or that `tree` gives */
    bool from_exec, missed_threads;
    bool lost_processes; /* the kernel has taken the events off some */
    bool reattached;     /* since the program had closed our descriptors */
    struct ownperf_stat_value carried[OWNPERF_EVENTS_MAX]; /* the values until then */
    struct plan plan;
    VEC(struct counted_thread) threads;
    struct tree_usage tree;
    struct kernel_usage at_start;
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

/* A thread that starts meanwhile may or may not have inherited the events, so then begin again. */
static int attach(struct ownperf_stat *stat, pid_t process, bool from_exec)
{
    thread_list before = {0}, after = {0};
    int err = 0;
    stat->missed_threads = true;
    for (int tries = 0; !err && stat->missed_threads && tries < ATTACH_TRIES; tries++) {
        detach(stat);
        err = process_threads(process, &before);
        if (!err)
            err = open_threads(stat, &before);
        if (!err)
            err = process_threads(process, &after);
        stat->missed_threads = has_new_thread(&before, &after);
    }
    vec_free(&before);
    vec_free(&after);
    if (!err && !stat->threads.count)
        return fail(ESRCH, "there is no process %d", process);
    for (size_t i = 0; !err && !from_exec && i < stat->threads.count; i++)
        err = plan_start(&stat->plan, stat->threads.at[i].fds);
    return err;
}

static int start(struct ownperf_stat *stat, pid_t process, bool from_exec)
{
    clockid_t clock;
    if (process <= 0 || process > PROCESS_MAX || clock_getcpuclockid(process, &clock))
        return fail(ESRCH, "there is no process %d. For a thread, give its process's ID.", process);

    stat->from_exec = from_exec;
    plan_make(&stat->plan, stat->events, stat->planned, PLAN_BY_BRACES);
    int err = stat->planned ? attach(stat, process, from_exec) : 0;
    stat->tree.process = process;
    if (!err && stat->accounted)
        err = tree_usage_update(&stat->tree);
    stat->at_start = stat->tree.totals;
    return err;
}

int ownperf_stat_open(pid_t process, const char *events, const struct ownperf_stat_options *given,
                      struct ownperf_stat **result)
{
    *result = NULL;
    struct ownperf_stat_options options;
    int err = options_copy(&options, sizeof options, given);
    if (!err)
        err = options_check_flags(options.flags, OWNPERF_STAT_FROM_EXEC);
    if (err)
        return err;
    struct ownperf_stat *stat = calloc(1, sizeof *stat);
    if (!stat)
        return fail_memory();
    err = choose_events(stat, events);
    if (!err)
        err = start(stat, process, options.flags & OWNPERF_STAT_FROM_EXEC);
    if (err)
        ownperf_stat_close(stat);
    else
        *result = stat;
    return err;
}

void ownperf_stat_close(struct ownperf_stat *stat)
{
    if (!stat)
        return;
    detach(stat);
    vec_free(&stat->threads);
    tree_usage_free(&stat->tree);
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
    int err = attach(stat, stat->tree.process, false);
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
    if (stat->from_exec && stat->planned && process_final_usage(stat->tree.process, &usage)) {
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
    int err = stat->accounted ? tree_usage_update(&stat->tree) : 0;
    if (!err)
        err = add_threads(stat, values);
    if (err == -EBADF && !(err = reattach(stat)))
        err = add_threads(stat, values);
    if (err)
        return err;
    flag_lost_processes(stat, values);

    for (size_t i = 0; i < stat->count; i++) {
        const struct named_event *event = &stat->events[i];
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
    return proc_has_ended(stat->tree.process);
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
