/* Naming what a slow span did more of than a typical one. A name is given only to what accounts
 * for a good part of the difference. */
#include "analysis/slow.h"
#include "base/error.h"
#include "base/scope.h"

#define GOOD_PART 0.3

/* Code that waits, copies or allocates on behalf of its caller. */
static bool is_system_code(const struct ownperf_profile *p, uint32_t function)
{
    static const char *const libraries[] = {"libc.so",   "libc-",    "libpthread", "libm.so",
                                            "libstdc++", "libc++",   "libgcc_s",   "ld-",
                                            "[vdso]",    "[kernel]", "libownperf"};
    const char *module = profile_module_name(p, function);
    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        if (!strncmp(module, libraries[i], strlen(libraries[i])))
            return true;
    return false;
}

uint32_t slow_own_node(const struct paths *paths, uint32_t leaf, uint32_t *through)
{
    const struct call *nodes = paths->nodes.at;
    *through = 0;
    for (uint32_t node = leaf; node; *through = node, node = nodes[node].parent)
        if (!is_system_code(paths->profile, nodes[node].function) &&
            paths->profile->functions.at[nodes[node].function].module)
            return node;
    *through = 0;
    return leaf;
}

static uint32_t own_function(const struct paths *paths, uint32_t leaf, uint32_t *through)
{
    uint32_t node = slow_own_node(paths, leaf, through);
    *through = paths->nodes.at[*through].function;
    return paths->nodes.at[node].function;
}

static double excess(const struct span_account *slow, uint64_t amount,
                     const struct span_account *typical, uint64_t typical_amount)
{
    return account_mean(slow, amount) - account_mean(typical, typical_amount);
}

/* `by_function` is zero before and after. */
static void blame_function(const struct slow_spans *all, const struct span_account *typical,
                           struct slow_span *span, double least, double *by_function)
{
    const struct span_account *accounts[] = {&span->account, typical};
    const struct profile_function *functions = all->profile->functions.at;
    uint32_t through;
    for (int i = 0; i < 2; i++)
        vec_each (part, &accounts[i]->parts)
            if (part->kind == PART_STACK && part->state == span->cause.state)
                by_function[own_function(&all->paths, part->key, &through)] +=
                    (i ? -1 : 1) * account_mean(accounts[i], part->amount);
    for (int i = 0; i < 2; i++)
        vec_each (part, &accounts[i]->parts) {
            if (part->kind != PART_STACK || part->state != span->cause.state)
                continue;
            uint32_t function = own_function(&all->paths, part->key, &through);
            if (function && by_function[function] > least) {
                least = by_function[function];
                span->cause.function = functions[function].name;
                span->cause.through = through ? functions[through].name : NULL;
            }
            by_function[function] = 0;
        }
}

static uint64_t amount_in(const struct span_part *part, enum run_state state)
{
    if (part->kind != PART_CALL || state == RUN_UNKNOWN)
        return part->amount;
    return state == RUN_ON_CPU ? part->amount - part->off_cpu : part->off_cpu;
}

static const char *blame_name(const struct span_account *typical, const struct slow_span *span,
                              enum part_kind kind, double least)
{
    const char *name = NULL;
    vec_each (part, &span->account.parts) {
        if (part->kind != kind)
            continue;
        uint64_t usual = 0;
        vec_each (other, &typical->parts)
            if (other->kind == kind && other->name == part->name)
                usual = amount_in(other, span->cause.state);
        double more = excess(&span->account, amount_in(part, span->cause.state), typical, usual);
        if (more > least) {
            least = more;
            name = part->name;
        }
    }
    return name;
}

/* Returns the state's part of the excess. */
static double blame_state(const struct span_account *typical, struct slow_span *span)
{
    const struct span_account *own = &span->account;
    if (own->source == SOURCE_NONE)
        return excess(own, own->duration, typical, typical->duration);
    uint64_t off_cpu = own->duration - own->on_cpu, preempted = own->preempted;
    double more[RUN_STATES] = {
        [RUN_ON_CPU] = excess(own, own->on_cpu, typical, typical->on_cpu),
        [RUN_PREEMPTED] = excess(own, preempted, typical, typical->preempted),
        [RUN_BLOCKED] =
            excess(own, off_cpu - preempted, typical, typical->duration - typical->on_cpu) +
            account_mean(typical, typical->preempted),
    };
    enum run_state most = more[RUN_ON_CPU] >= more[RUN_BLOCKED] ? RUN_ON_CPU : RUN_BLOCKED;
    /* On a busy machine more work brings more preemption, so what would make the span slow by
     * itself comes first. */
    bool suffices = more[most] > (SLOW_FACTOR - 1) * account_mean(typical, typical->duration) &&
                    more[most] > more[RUN_PREEMPTED] / 10;
    span->cause.state = suffices || more[most] >= more[RUN_PREEMPTED] ? most : RUN_PREEMPTED;
    span->cause.preempted_longer = more[RUN_PREEMPTED] > more[span->cause.state];
    return more[span->cause.state];
}

static void explain(const struct slow_spans *all, const struct span_account *typical,
                    struct slow_span *span, double *by_function)
{
    struct span_cause *cause = &span->cause;
    double least = GOOD_PART * blame_state(typical, span);
    if (cause->state == RUN_PREEMPTED)
        return;
    /* Weights that are not time cannot be held against a time. */
    if (all->profile->is_time || cause->state != RUN_ON_CPU)
        blame_function(all, typical, span, least, by_function);
    cause->call = blame_name(typical, span, PART_CALL, least);
    cause->span =
        cause->function || cause->call ? NULL : blame_name(typical, span, PART_SPAN, least);
}

int slow_spans_explain(struct slow_spans *slow)
{
    scoped_free double *by_function = calloc(slow->profile->functions.count, sizeof *by_function);
    if (!by_function)
        return fail_memory();
    vec_each (g, &slow->groups)
        vec_each (span, &g->slowest.best)
            if ((span->is_slow = span->account.duration > SLOW_FACTOR * g->median))
                explain(slow, &g->typical, span, by_function);
    return 0;
}
