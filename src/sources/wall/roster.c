/* A process's CPU clock is the exact sum of its threads'. So where many threads are idle, one
 * reading of it shows whether the lively ones account for all that has run. */
#include "sources/wall/roster.h"

#include <sys/stat.h>

#include "agent/own_thread.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/procfs.h"

/* The clock shows a thread's waking up to a kernel tick late, which must be small beside this. */
#define IDLE_AFTER (200 * NS_PER_MS)

enum {
    SMALL_GROUP = 16, /* reading the clock would save nothing */
    DOUBTS_MAX = 4,
};

static struct watches *list_of(struct watch *watch)
{
    return watch->is_idle ? &watch->group->idle : &watch->group->lively;
}

static void set_idle(struct roster *r, struct watch *watch, bool is_idle)
{
    if (watch->is_idle == is_idle)
        return;
    TAILQ_REMOVE(list_of(watch), watch, link);
    watch->is_idle = is_idle;
    watch->group->idle_count += is_idle ? 1 : -1;
    TAILQ_INSERT_HEAD(list_of(watch), watch, link);
    if (is_idle && watch->probe.pid == r->probing.own_pid)
        probe_close(&r->probing, &watch->probe);
}

static void forget(struct roster *r, struct watch *watch)
{
    struct group *group = watch->group;
    TAILQ_REMOVE(list_of(watch), watch, link);
    group->count--;
    group->idle_count -= watch->is_idle;
    group->cpu -= watch->counts.cpu;
    group->cpu_of_gone += (int64_t)watch->counts.cpu;
    map_remove(&r->by_tid, watch->probe.tid);
    probe_close(&r->probing, &watch->probe);
    free(watch);
}

static void see_off(struct roster *r, struct watch *watch)
{
    watch->sighting = SEEN_GONE;
    if (!watch->is_own)
        r->moved(r, watch, &(struct run_counts){0});
    watch->group->has_stirred = true;
    forget(r, watch);
}

static uint64_t growth(uint64_t now, uint64_t before)
{
    return now > before ? now - before : 0;
}

static void note_move(struct roster *r, struct watch *watch, const struct run_counts *counts)
{
    struct run_counts before = watch->moved_at ? watch->counts : *counts;
    struct run_counts more = {growth(counts->cpu, before.cpu),
                              growth(counts->queued, before.queued),
                              growth(counts->turns, before.turns)};
    watch->group->cpu += counts->cpu - watch->counts.cpu;
    watch->counts = *counts;
    watch->moved_at = r->tick.time;
    set_idle(r, watch, false);
    /* One of ours is known as such only once it has run. */
    if (watch->is_own || (watch->is_own = own_thread_is(watch->probe.tid)))
        return;

    watch->group->has_stirred = true;
    watch->sighting = probe_state(&r->probing, &watch->probe, &watch->point);
    if (watch->sighting == SEEN_GONE)
        see_off(r, watch);
    else
        r->moved(r, watch, &more);
}

/* May free the watch. */
static void look(struct roster *r, struct watch *watch)
{
    struct run_counts counts = watch->counts;
    watch->looked_at = r->tick.time;
    if (!probe_counts(&r->probing, &watch->probe, &counts)) {
        see_off(r, watch);
    } else if (!watch->moved_at || counts.turns != watch->counts.turns ||
               counts.cpu != watch->counts.cpu) {
        note_move(r, watch, &counts);
    } else if (!watch->is_own) {
        watch->group->has_stirred |= watch->sighting == SEEN_RUNNABLE;
        r->stayed(r, watch);
    }
}

static struct watch *add_thread(struct roster *r, struct group *group, uint32_t tid)
{
    struct watch *watch = malloc(sizeof *watch);
    if (!watch || map_put(&r->by_tid, tid, (uintptr_t)watch)) {
        free(watch);
        return NULL;
    }
    *watch = (struct watch){.group = group, .probe = probe_new(group->pid, tid)};
    TAILQ_INSERT_HEAD(&group->lively, watch, link);
    group->count++;
    return watch;
}

struct listing {
    struct roster *roster;
    struct group *group;
};

static int meet_thread(void *context, uint32_t tid)
{
    const struct listing *l = context;
    struct watch *watch = roster_find(l->roster, tid) ? NULL : add_thread(l->roster, l->group, tid);
    if (watch)
        look(l->roster, watch);
    return 0;
}

static void list_threads(struct roster *r, struct group *group)
{
    if (group->awaits_exec && (group->awaits_exec = proc_is_bare_fork(group->pid)))
        return;
    proc_visit_threads(group->pid, meet_thread, &(struct listing){r, group});
    group->needs_listing = false;
}

/* The folder has a link for each thread, and two more. */
static bool count_differs(const struct group *group)
{
    char path[32];
    struct stat st;
    snprintf(path, sizeof path, "/proc/%u/task", group->pid);
    return stat(path, &st) || st.st_nlink != group->count + 2;
}

static void poll_lively(struct roster *r, struct group *group)
{
    bool may_rest = group->count > SMALL_GROUP && r->probing.has_counts;
    for (struct watch *watch = TAILQ_FIRST(&group->lively), *next; watch; watch = next) {
        next = TAILQ_NEXT(watch, link);
        if (may_rest && watch->sighting == SEEN_ASLEEP &&
            r->tick.time - watch->moved_at > IDLE_AFTER)
            set_idle(r, watch, true);
        else
            look(r, watch);
    }
}

static int64_t unexplained(const struct group *group, uint64_t clock)
{
    return (int64_t)(clock - group->cpu) - group->cpu_of_gone;
}

/* A lively thread that ran on after the clock was read leaves less than nothing to explain, and
 * may hide an idle one's waking, but only until a tick at which none does. */
static void poll_idle(struct roster *r, struct group *group, uint64_t clock)
{
    int64_t rest = unexplained(group, clock);
    group->doubts = rest < 0 ? group->doubts + 1 : 0;
    if (rest <= 0 && group->doubts < DOUBTS_MAX)
        return;

    /* A pool wakes the thread that has waited longest, or else the latest. */
    bool is_own = group->pid == r->probing.own_pid;
    struct watch *ends[] = {TAILQ_FIRST(&group->idle), TAILQ_LAST(&group->idle, watches)};
    for (size_t left = group->idle_count; left && unexplained(group, clock); left--) {
        struct watch *watch = ends[left % 2];
        ends[left % 2] = left % 2 ? TAILQ_PREV(watch, watches, link) : TAILQ_NEXT(watch, link);
        if (!is_own || clock_read(clock_of_thread(watch->probe.tid)) != watch->counts.cpu)
            look(r, watch);
    }
    group->has_stirred = true;
    group->cpu_of_gone += unexplained(group, clock);
    group->doubts = 0;
}

static void forget_group(struct roster *r, struct group *group)
{
    for (struct watch *watch; (watch = TAILQ_FIRST(&group->lively) ?: TAILQ_FIRST(&group->idle));)
        forget(r, watch); // NOLINT(clang-analyzer-unix.Malloc): that takes it off its list
    map_remove(&r->by_pid, group->pid);
    LIST_REMOVE(group, link);
    free(group);
}

static void poll_group(struct roster *r, struct group *group)
{
    uint64_t clock = group->idle_count ? clock_read(group->clock) : 0;
    bool had_idle = group->idle_count;
    group->has_stirred = false;
    poll_lively(r, group);
    if (had_idle)
        poll_idle(r, group, clock);
    /* Only a thread that runs can start another. */
    if (group->needs_listing || (group->has_stirred && count_differs(group)))
        list_threads(r, group);
    if (!group->count && !group->needs_listing)
        forget_group(r, group);
}

void roster_poll(struct roster *r)
{
    for (struct group *group = LIST_FIRST(&r->groups), *next; group; group = next) {
        next = LIST_NEXT(group, link);
        poll_group(r, group);
    }
}

struct group *roster_add_process(struct roster *r, uint32_t pid, bool awaits_exec)
{
    struct group *group = (struct group *)map_get(&r->by_pid, pid);
    clockid_t clock;
    if (group || (r->only_pid && pid != r->only_pid) || clock_getcpuclockid((pid_t)pid, &clock) ||
        !(group = malloc(sizeof *group)))
        return group;
    if (map_put(&r->by_pid, pid, (uintptr_t)group)) {
        free(group);
        return NULL;
    }
    *group = (struct group){
        .pid = pid, .clock = clock, .needs_listing = true, .awaits_exec = awaits_exec};
    TAILQ_INIT(&group->lively);
    TAILQ_INIT(&group->idle);
    LIST_INSERT_HEAD(&r->groups, group, link);
    return group;
}

void roster_look_at(struct roster *r, uint32_t pid, uint32_t tid)
{
    struct watch *watch = roster_find(r, tid);
    if (!watch) {
        struct group *group = roster_add_process(r, pid, false);
        watch = group ? add_thread(r, group, tid) : NULL;
    }
    if (watch && watch->looked_at != r->tick.time)
        look(r, watch);
}

void roster_remove(struct roster *r, uint32_t tid)
{
    struct watch *watch = roster_find(r, tid);
    if (watch)
        see_off(r, watch);
}

void roster_meet_new(struct roster *r)
{
    for (struct group *group = LIST_FIRST(&r->groups), *next; group; group = next) {
        next = LIST_NEXT(group, link);
        if (group->needs_listing)
            list_threads(r, group);
        else if (!group->count)
            forget_group(r, group);
    }
}

void roster_free(struct roster *r)
{
    for (struct group *group = LIST_FIRST(&r->groups), *next; group; group = next) {
        next = LIST_NEXT(group, link);
        forget_group(r, group);
    }
    map_free(&r->by_pid);
    map_free(&r->by_tid);
}
