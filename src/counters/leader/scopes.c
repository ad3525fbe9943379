#include "counters/leader/scopes.h"

#include <bpf/bpf.h>
#include <sys/param.h>

#include "agent/counters/words.h"
#include "base/scope.h"
#include "os/cgroup.h"
#include "os/clock.h"
#include "os/cpus.h"
#include "os/procfs.h"

_Static_assert(SHARED_SCOPES == (int)LEADER_SCOPES, "the program has a place for every scope");

static int add_cgroup(struct scopes *scopes, const char *given, struct shared_header *header)
{
    char copy[SHARED_CGROUP_NAME_MAX];
    if (snprintf(copy, sizeof copy, "%s", given + strspn(given, WORDS_SPACE)) >= (int)sizeof copy)
        return fail(E2BIG, "the cgroup \"%.40s...\" is longer than the limit of %zu bytes", given,
                    sizeof copy - 1);
    const char *name = words_trim(copy);
    scoped_free char *folder;
    int err = fail_reading(cgroup_find_folder(name, &folder), name);
    if (err)
        return err;
    if (!folder)
        return fail(ENOENT,
                    "there is no version 2 cgroup \"%s\". Give its directory, or its path as in "
                    "the line \"0::\" of /proc/PID/cgroup.",
                    name);
    for (size_t i = 1; i < scopes->count; i++)
        if (!strcmp(scopes->at[i].folder, folder))
            return 0;
    if (scopes->count == SHARED_SCOPES)
        return fail(E2BIG, "more cgroups are named than the limit of %d. Name their parents.",
                    OWNPERF_SHARED_CGROUPS_MAX);
    strcpy(header->cgroups[scopes->count], name);
    scopes->at[scopes->count++].folder = take_ptr(folder);
    return 0;
}

int scopes_choose(struct scopes *scopes, const char *const *names, struct shared_header *header)
{
    int err = 0;
    for (scopes->count = 1; !err && names && *names; names++)
        err = add_cgroup(scopes, *names, header);
    header->scope_count = scopes->count;
    return err;
}

void scopes_follow(struct scopes *scopes, const struct program *program)
{
    for (uint32_t i = 1; i < scopes->count; i++) {
        struct scope *scope = &scopes->at[i];
        uint64_t id = cgroup_id(scope->folder);
        if (!id || id == scope->id || bpf_map_update_elem(program->cgroups, &id, &i, BPF_ANY))
            continue;
        if (scope->id) {
            bpf_map_delete_elem(program->cgroups, &scope->id);
            scope->renewals++;
        }
        scope->id = id;
    }
}

static uint64_t host_now(const struct scopes *scopes)
{
    return clock_read(CLOCK_MONOTONIC) - scopes->clock_offset;
}

/* An isolated CPU is interrupted only once, when it is first seen on line. */
static void settle_cpus(const struct program *program)
{
    cpu_set_t online, ordinary;
    cpus_online(&online);
    cpus_for_housekeeping(&ordinary);
    for (size_t number = 0; number < program->cpu_count; number++) {
        struct cpu_state *cpu = &program->cpus[number];
        bool was_quiet = cpu->quiet;
        cpu->quiet = CPU_ISSET(number, &online) && !CPU_ISSET(number, &ordinary);
        if (CPU_ISSET(number, &online) && !(was_quiet && cpu->quiet))
            program_run(program, (int)number, COMMAND_SETTLE, 0, 0, 0);
    }
}

void scopes_start(struct scopes *scopes, const struct program *program)
{
    scopes->clock_offset = proc_own_clock_offset();
    scopes->start_ns = host_now(scopes);
    settle_cpus(program);
}

/* Ordering: totals before `since`; pairs with settle() in the program. */
static void add_cpu(const struct scopes *scopes, const volatile struct cpu_state *cpu,
                    struct shared_scope *own)
{
    for (size_t i = 0; i < scopes->count; i++) {
        for (size_t value = 0; value < SHARED_VALUES; value++)
            own[i].totals[value] += cpu->scopes[i].totals[value];
        own[i].missed_switches += cpu->scopes[i].missed_switches;
        own[i].counter_gaps += cpu->scopes[i].counter_gaps;
    }
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (!cpu->quiet || !cpu->task)
        return;
    struct shared_scope *running = &own[cpu->scope % SHARED_SCOPES];
    uint64_t now = host_now(scopes), since = cpu->since;
    running->totals[VALUE_CLOCK] += now > since ? now - since : 0;
    running->stale = true;
}

static bool contains(const struct scopes *scopes, size_t outer, size_t inner)
{
    if (!outer || !inner)
        return !outer;
    const char *parent = scopes->at[outer].folder, *child = scopes->at[inner].folder;
    size_t length = strlen(parent);
    return !strncmp(parent, child, length) && (!child[length] || child[length] == '/');
}

static void sum_scope(struct scopes *scopes, size_t scope, const struct shared_scope *own)
{
    uint64_t renewals = scopes->at[scope].renewals;
    struct shared_scope sum = {.missed_switches = renewals, .counter_gaps = renewals};
    for (size_t i = 0; i < scopes->count; i++) {
        if (!contains(scopes, scope, i))
            continue;
        for (size_t value = 0; value < SHARED_VALUES; value++)
            sum.totals[value] += own[i].totals[value];
        sum.missed_switches += own[i].missed_switches;
        sum.counter_gaps += own[i].counter_gaps;
        sum.stale |= own[i].stale;
    }
    struct shared_scope *before = &scopes->sums.scopes[scope];
    sum.totals[VALUE_CLOCK] = MAX(sum.totals[VALUE_CLOCK], before->totals[VALUE_CLOCK]);
    *before = sum;
}

const struct shared_totals *scopes_sum(struct scopes *scopes, const struct program *program)
{
    uint64_t before = scopes->sums.elapsed_ns;
    if (before && host_now(scopes) - scopes->start_ns - before < NS_PER_MS)
        return &scopes->sums;

    struct shared_scope own[SHARED_SCOPES] = {0};
    settle_cpus(program);
    for (size_t cpu = 0; cpu < program->cpu_count; cpu++)
        add_cpu(scopes, &program->cpus[cpu], own);
    for (size_t i = 0; i < scopes->count; i++)
        sum_scope(scopes, i, own);
    scopes->sums.elapsed_ns = host_now(scopes) - scopes->start_ns;
    return &scopes->sums;
}

void scopes_free(struct scopes *scopes)
{
    for (size_t i = 0; i < scopes->count; i++)
        free(scopes->at[i].folder);
}
