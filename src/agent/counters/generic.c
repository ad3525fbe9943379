#include "agent/counters/generic.h"

#include <linux/perf_event.h>
#include <string.h>

#include "agent/counters/event.h"
#include "base/scope.h"

#define SW(name) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##name
#define HW(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name

static const struct generic_event plain[] = {
    {"task-clock", NULL, SW(TASK_CLOCK), "time on a CPU"},
    {"cpu-clock", NULL, SW(CPU_CLOCK), "time on a CPU"},
    {"context-switches", "cs", SW(CONTEXT_SWITCHES), "times taken off a CPU"},
    {"cpu-migrations", "migrations", SW(CPU_MIGRATIONS), "moves to another CPU"},
    {"page-faults", "faults", SW(PAGE_FAULTS), "page faults"},
    {"minor-faults", NULL, SW(PAGE_FAULTS_MIN), "page faults served from memory"},
    {"major-faults", NULL, SW(PAGE_FAULTS_MAJ), "page faults that waited for I/O"},
    {"alignment-faults", NULL, SW(ALIGNMENT_FAULTS), "unaligned accesses fixed by the kernel"},
    {"emulation-faults", NULL, SW(EMULATION_FAULTS), "instructions emulated by the kernel"},
    {"cgroup-switches", NULL, PERF_TYPE_SOFTWARE, SW_CGROUP_SWITCHES, "switches to another cgroup"},
    {"dummy", NULL, SW(DUMMY), "a placeholder"},
    {"cycles", "cpu-cycles", HW(CPU_CYCLES), "CPU cycles"},
    {"instructions", NULL, HW(INSTRUCTIONS), "instructions retired"},
    {"branches", "branch-instructions", HW(BRANCH_INSTRUCTIONS), "branches retired"},
    {"branch-misses", NULL, HW(BRANCH_MISSES), "branches mispredicted"},
    {"cache-references", NULL, HW(CACHE_REFERENCES), "cache accesses, usually of the last level"},
    {"cache-misses", NULL, HW(CACHE_MISSES), "cache misses, usually of the last level"},
    {"bus-cycles", NULL, HW(BUS_CYCLES), "bus cycles"},
    {"ref-cycles", NULL, HW(REF_CPU_CYCLES), "cycles at a constant rate"},
    {"stalled-cycles-frontend", "idle-cycles-frontend", HW(STALLED_CYCLES_FRONTEND),
     "cycles with nothing to issue"},
    {"stalled-cycles-backend", "idle-cycles-backend", HW(STALLED_CYCLES_BACKEND),
     "cycles in which nothing could retire"},
};

/* In the order of the kernel's enums. Each cache has a bit for each operation that it does. */
static const struct {
    const char *name;
    unsigned operations;
} caches[] = {{"L1-dcache", 7}, {"L1-icache", 5}, {"LLC", 7}, {"dTLB", 7},
              {"iTLB", 1},      {"branch", 1},    {"node", 7}};
static const char *const operations[][2] = {
    {"load", "loads"}, {"store", "stores"}, {"prefetch", "prefetches"}};

static int visit_cache(size_t cache, int (*visit)(const struct generic_event *, void *),
                       void *context)
{
    int result = 0;
    for (size_t op = 0; op < COUNT_OF(operations); op++)
        for (size_t miss = 0; miss < 2 && !result && caches[cache].operations >> op & 1; miss++) {
            char name[48], alias[48];
            const char *suffix = miss ? "-misses" : "";
            snprintf(name, sizeof name, "%s-%s%s", caches[cache].name, operations[op][!miss],
                     suffix);
            snprintf(alias, sizeof alias, "%s-%s%s", caches[cache].name, operations[op][miss],
                     suffix);
            result = visit(&(struct generic_event){name, alias, PERF_TYPE_HW_CACHE,
                                                   cache | op << 8 | miss << 16, ""},
                           context);
        }
    return result;
}

int generic_visit(int (*visit)(const struct generic_event *, void *), void *context)
{
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(plain) && !result; i++)
        result = visit(&plain[i], context);
    for (size_t i = 0; i < COUNT_OF(caches) && !result; i++)
        result = visit_cache(i, visit, context);
    return result;
}

static int match(const struct generic_event *event, void *context)
{
    struct generic_event *wanted = context;
    wanted->type = event->type;
    wanted->config = event->config;
    return !strcasecmp(wanted->name, event->name) ||
           (event->alias && !strcasecmp(wanted->name, event->alias));
}

bool generic_find(const char *name, uint32_t *type, uint64_t *config)
{
    struct generic_event wanted = {.name = name};
    if (!generic_visit(match, &wanted))
        return false;
    *type = wanted.type;
    *config = wanted.config;
    return true;
}
