/* Finding the CPU limits, and reading their counts.
 *
 * It follows the program's cgroup and those above it that it can see, in either version, and of
 * several named processes the first. The time is summed over CPUs. A limit that is set later is
 * noticed within 5 s. */
#include "sources/scheduler/throttling.h"

#include "sources/source.h"

/* A launcher moves a process to its cgroup early, so searches start often and become rare. */
enum {
    EAGER_SEARCHES = 4
};
#define SEARCH_INTERVAL (5 * NS_PER_S)

static void emit(struct output *out, const struct cgroup_limit *limit,
                 struct cgroup_throttling more)
{
    EMIT(out, EVENT_THROTTLING,
         .throttling = {limit->name, limit->quota, limit->period, more.periods, more.throttled,
                        more.time});
}

static void report(const struct throttling *t, struct output *out, struct followed_cgroup *cgroup)
{
    struct cgroup_throttling now, last = cgroup->last;
    if (!cgroup_read_throttling(&t->mount, cgroup->limit.name, &now))
        return;
    cgroup->last = now;
    /* They go back if the cgroup was made anew. */
    if (now.periods < last.periods || now.throttled < last.throttled || now.time < last.time)
        last = (struct cgroup_throttling){0};
    if (now.periods > last.periods || now.time > last.time)
        emit(out, &cgroup->limit,
             (struct cgroup_throttling){now.periods - last.periods, now.throttled - last.throttled,
                                        now.time - last.time});
}

static void search(struct throttling *t, struct output *out, pid_t pid)
{
    struct cgroup_limit limits[CGROUP_LIMITS_MAX];
    struct followed_cgroup found[CGROUP_LIMITS_MAX];
    int count = cgroup_find_limits(&t->mount, pid, limits), kept = 0;
    if (count < 0)
        return;
    for (int i = 0; i < count; i++) {
        int known = 0;
        while (known < t->count && strcmp(t->cgroups[known].limit.name, limits[i].name) != 0)
            known++;
        found[kept].limit = limits[i];
        if (known < t->count)
            found[kept++].last = t->cgroups[known].last;
        else if (cgroup_read_throttling(&t->mount, limits[i].name, &found[kept].last))
            emit(out, &found[kept++].limit, (struct cgroup_throttling){0});
    }
    memcpy(t->cgroups, found, kept * sizeof *found);
    t->count = kept;
}

void throttling_report(struct throttling *t, struct output *out, pid_t pid)
{
    if (!t->searches)
        cgroup_find_mount(&t->mount, "cpu");
    for (int i = 0; i < t->count; i++)
        report(t, out, &t->cgroups[i]);
    if (out->time < t->next_search)
        return;
    search(t, out, pid);
    t->next_search = out->time + (++t->searches < EAGER_SEARCHES ? 0 : SEARCH_INTERVAL);
}

struct throttling_source {
    struct source source;
    struct throttling *state;
};

/* Finding the cgroups takes too long to do for each of a program's profiles, so the last one's
 * state is kept for the next. */
static struct throttling *_Atomic kept_state;

static bool is_wanted(const struct recording_request *request)
{
    return request->target.selection.scope.kind != SCOPE_MACHINE;
}

static int open_source(struct source *self, struct collector *c)
{
    (void)c;
    struct throttling_source *s = (struct throttling_source *)self;
    if (self->request->for_profiles)
        s->state = atomic_exchange(&kept_state, NULL);
    s->state = s->state ?: calloc(1, sizeof *s->state);
    return s->state ? 0 : fail_memory();
}

/* The process whose limits stand for the target's: its first root, or a cgroup's oldest. */
static pid_t choose_process(const struct target *target, const struct collector *c)
{
    if (target->roots.count)
        return target->roots.at[0];
    const struct process *process = LIST_FIRST(&c->tasks.processes);
    while (process && LIST_NEXT(process, link))
        process = LIST_NEXT(process, link);
    return process ? (pid_t)process->pid : 0;
}

static void report_totals(struct source *self, struct collector *c)
{
    throttling_report(((struct throttling_source *)self)->state, &c->out,
                      choose_process(&self->request->target, c));
}

static void close_source(struct source *self)
{
    struct throttling *state = ((struct throttling_source *)self)->state;
    free(self->request->for_profiles ? atomic_exchange(&kept_state, state) : state);
}

const struct source_type throttling_source = {
    .size = sizeof(struct throttling_source),
    .is_wanted = is_wanted,
    .open = open_source,
    .start = report_totals,
    .report_totals = report_totals,
    .close = close_source,
};
