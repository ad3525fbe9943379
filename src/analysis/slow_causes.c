/* Naming what a slow span did more of than a typical one. Only what makes up a good part of the
 * excess is named.
 *
 * The cause is the state with the most excess. But work or waiting that alone would make the span
 * slow comes before preemption of up to ten times as long, because on a busy machine the one brings
 * the other. A system call and a function are named if each accounts for 30 % of the excess, and
 * failing both, a span inside. The function is the innermost that is not in the C or C++ library,
 * the kernel or ownperf. */
#include "analysis/slow.h"
#include "base/error.h"
#include "base/scope.h"

/* Time by the function that slow_own_node() gives. Both tables are zero between uses. */
struct function_times {
    double (*typical)[RUN_STATES]; /* of the group in hand */
    double *own;                   /* of the span in hand, in the state that is its cause */
};

static void function_times_free(struct function_times *times)
{
    free(times->typical);
    free(times->own);
}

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
            paths->profile->code.functions.at[nodes[node].function].module)
            return node;
    *through = 0;
    return leaf;
}

/* The same for a part that is a stack, with functions in place of nodes. */
static uint32_t own_function(const struct slow_spans *slow, const struct span_part *stack,
                             uint32_t *through)
{
    uint32_t node = slow_own_node(&slow->paths, stack->key, through);
    *through = slow->paths.nodes.at[*through].function;
    return slow->paths.nodes.at[node].function;
}

static double excess(uint64_t amount, const struct span_breakdown *typical, uint64_t usual)
{
    return (double)amount - breakdown_mean(typical, usual);
}

bool slow_stands_out(const struct slow_span *span, uint64_t time,
                     const struct span_breakdown *typical, uint64_t usual)
{
    double in_all = excess(span->breakdown.duration, typical, typical->duration);
    return span->is_slow && excess(time, typical, usual) > SLOW_GOOD_PART * in_all;
}

/* Name the function with the greatest excess, if that is above `least`. */
static void blame_function(const struct slow_spans *slow, struct function_times *times,
                           struct slow_span *span, double least)
{
    const struct profile_function *functions = slow->profile->code.functions.at;
    struct span_cause *cause = &span->cause;
    uint32_t through;
    vec_each (part, &span->breakdown.parts)
        if (part->kind == PART_STACK && part->state == cause->state)
            times->own[own_function(slow, part, &through)] += (double)part->amount;
    /* A function's heaviest stack comes first, and so gives `through`. */
    vec_each (part, &span->breakdown.parts) {
        if (part->kind != PART_STACK || part->state != cause->state)
            continue;
        uint32_t function = own_function(slow, part, &through);
        double more = times->own[function] - times->typical[function][cause->state];
        times->own[function] = 0;
        if (function && more > least) {
            least = more;
            cause->function = functions[function].name;
            cause->through = through ? functions[through].name : NULL;
        }
    }
}

/* Only a system call's time can be divided by state. */
static uint64_t amount_in(struct span_part part, enum run_state state)
{
    if (part.kind != PART_CALL || state == RUN_UNKNOWN)
        return part.amount;
    return state == RUN_ON_CPU ? part.amount - part.off_cpu : part.off_cpu;
}

/* The system call or inner span with the greatest excess, or NULL if none is above `least`. */
static const char *blame_part(const struct span_breakdown *typical, const struct slow_span *span,
                              enum part_kind kind, double least)
{
    const char *name = NULL;
    vec_each (part, &span->breakdown.parts) {
        if (part->kind != kind)
            continue;
        uint64_t usual = amount_in(breakdown_part(typical, kind, part->name), span->cause.state);
        double more = excess(amount_in(*part, span->cause.state), typical, usual);
        if (more > least) {
            least = more;
            name = part->name;
        }
    }
    return name;
}

static uint64_t time_blocked(const struct span_breakdown *breakdown)
{
    return breakdown_on_threads(breakdown) - breakdown->on_cpu - breakdown->preempted;
}

/* Set the cause's state, and return the excess in it. */
static double blame_state(const struct span_breakdown *typical, struct slow_span *span)
{
    const struct span_breakdown *own = &span->breakdown;
    if (own->source == SOURCE_NONE)
        return excess(own->duration - own->queued, typical, typical->duration - typical->queued);
    double more[RUN_STATES] = {
        [RUN_ON_CPU] = excess(own->on_cpu, typical, typical->on_cpu),
        [RUN_PREEMPTED] = excess(own->preempted, typical, typical->preempted),
        [RUN_BLOCKED] = excess(time_blocked(own), typical, time_blocked(typical)),
    };
    enum run_state most = more[RUN_ON_CPU] >= more[RUN_BLOCKED] ? RUN_ON_CPU : RUN_BLOCKED;
    /* On a busy machine more work brings more preemption, so what would make the span slow by
     * itself comes first. */
    bool suffices = more[most] > (SLOW_FACTOR - 1) * breakdown_mean(typical, typical->duration) &&
                    more[most] > more[RUN_PREEMPTED] / 10;
    span->cause.state = suffices || more[most] >= more[RUN_PREEMPTED] ? most : RUN_PREEMPTED;
    span->cause.preempted_longer = more[RUN_PREEMPTED] > more[span->cause.state];
    return more[span->cause.state];
}

static void explain_span(const struct slow_spans *slow, const struct span_breakdown *typical,
                         struct function_times *times, struct slow_span *span)
{
    struct span_cause *cause = &span->cause;
    double in_state = blame_state(typical, span), least = SLOW_GOOD_PART * in_state;
    double in_queues = excess(span->breakdown.queued, typical, typical->queued);
    if (span->breakdown.queued && in_queues > in_state) {
        double preempted = excess(span->breakdown.preempted, typical, typical->preempted);
        *cause = (struct span_cause){RUN_BLOCKED, preempted > in_queues, .is_queued = true};
        return;
    }
    if (cause->state == RUN_PREEMPTED)
        return;
    /* Weights that are not time cannot be held against a time. */
    if (slow->profile->sampler.is_clock || cause->state != RUN_ON_CPU)
        blame_function(slow, times, span, least);
    cause->call = blame_part(typical, span, PART_CALL, least);
    if (!cause->function && !cause->call)
        cause->span = blame_part(typical, span, PART_SPAN, least);
}

static void explain_group(const struct slow_spans *slow, struct slow_group *g,
                          struct function_times *times)
{
    uint32_t through;
    vec_each (part, &g->typical.parts)
        if (part->kind == PART_STACK)
            times->typical[own_function(slow, part, &through)][part->state] +=
                breakdown_mean(&g->typical, part->amount);
    vec_each (span, &g->slowest.best) {
        span->is_slow = span->breakdown.duration > SLOW_FACTOR * g->median;
        if (span->is_slow)
            explain_span(slow, &g->typical, times, span);
    }
    vec_each (part, &g->typical.parts)
        if (part->kind == PART_STACK)
            times->typical[own_function(slow, part, &through)][part->state] = 0;
}

static int function_times_init(struct function_times *times, const struct slow_spans *slow)
{
    size_t functions = slow->profile->code.functions.count;
    times->typical = calloc(functions, sizeof *times->typical);
    times->own = calloc(functions, sizeof *times->own);
    return times->typical && times->own ? 0 : fail_memory();
}

int slow_spans_explain(struct slow_spans *slow)
{
    scoped(function_times_free) struct function_times times = {0};
    if (function_times_init(&times, slow))
        return -ENOMEM;
    vec_each (g, &slow->groups)
        explain_group(slow, g, &times);
    return 0;
}

int slow_intervals_explain(struct slow_spans *slow, const struct span_list *intervals)
{
    scoped(function_times_free) struct function_times times = {0};
    if (function_times_init(&times, slow))
        return -ENOMEM;
    vec_each (interval, intervals) {
        explain_span(slow, &(struct span_breakdown){0}, &times, *interval);
        if ((*interval)->cause.preempted_longer)
            (*interval)->cause = (struct span_cause){RUN_PREEMPTED};
    }
    return 0;
}

static const char *state_words(const struct slow_span *span)
{
    if (span->cause.is_queued)
        return "queued: waiting for a thread to take it over";
    switch (span->cause.state) {
    case RUN_UNKNOWN:
        return "not known";
    case RUN_ON_CPU:
        return "on a CPU";
    case RUN_PREEMPTED:
        return "preempted: waiting for a CPU";
    default:
        if (span->breakdown.source == SOURCE_SWITCHES || span->cause.function)
            return "waiting";
        if (span->breakdown.source == SOURCE_COUNTER)
            return "waiting or preempted";
        return "not sampled: waiting, preempted or in the kernel";
    }
}

void slow_cause_print(const struct slow_span *span, FILE *out)
{
    const struct span_cause *c = &span->cause;
    fputs(state_words(span), out);
    if (c->call)
        fprintf(out, ", in the system call %s", c->call);
    if (c->function)
        fprintf(out, ", in %s", c->function);
    if (c->through)
        fprintf(out, " (through %s)", c->through);
    if (c->span)
        fprintf(out, ", in the span %s", c->span);
}

void slow_why_print(const struct slow_span *span, FILE *out)
{
    slow_cause_print(span, out);
    if (span->cause.preempted_longer)
        fputs("; preempted for longer still", out);
}
