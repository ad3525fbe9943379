#include "output/report_waits.h"

#include <inttypes.h>
#include <string.h>

enum {
    CALLERS_SHOWN = 4
};

static double seconds(uint64_t nanoseconds)
{
    return (double)nanoseconds / 1e9;
}

void report_say_waits(const struct ownperf_profile *p, FILE *out)
{
    const struct waits *w = &p->waits;
    if (w->rate) {
        fprintf(out,
                "Wall-clock time, summed over threads: %.2f s on a CPU (%.1f %%), %.2f s blocked "
                "(%.1f %%), %.2f s preempted (%.1f %%).\n",
                seconds(w->kept[RUN_ON_CPU]), profile_percent(p, w->kept[RUN_ON_CPU]),
                seconds(w->kept[RUN_BLOCKED]), profile_percent(p, w->kept[RUN_BLOCKED]),
                seconds(w->kept[RUN_PREEMPTED]), profile_percent(p, w->kept[RUN_PREEMPTED]));
        fprintf(out, "%" PRIu64 " off-CPU samples, %" PRIu64 " with an inferred frame pointer. ",
                w->samples, w->inferred);
    }
    if (w->rate || w->ticks)
        fprintf(out, "The sampler thread took %" PRIu64 " ticks and missed %" PRIu64 ".\n",
                w->ticks, w->missed);
}

static int compare_waits(const void *left, const void *right, void *context)
{
    const struct call *calls = context;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return COMPARE(calls[b].self, calls[a].self) ?: COMPARE(a, b);
}

int report_find_waits(struct report *r)
{
    const struct call *calls = r->tree.calls.at;
    int err = 0;
    for (uint32_t i = 1; !err && r->profile->waits.rate && i < r->tree.calls.count; i++)
        if (waits_state_of_function(r->profile, calls[i].function) == RUN_BLOCKED)
            err = vec_push(&r->waits, i);
    if (r->waits.count)
        qsort_r(r->waits.at, r->waits.count, sizeof *r->waits.at, compare_waits, r->tree.calls.at);
    return err;
}

/* A library's own way to the system call says little, so only its entry is shown. */
static void print_place(const struct report *r, uint32_t node, FILE *out)
{
    const struct call *calls = r->tree.calls.at;
    const struct profile_function *functions = r->profile->functions.at;
    uint32_t module = functions[calls[node].function].module, entry = node;
    while (calls[entry].parent && functions[calls[calls[entry].parent].function].module == module)
        entry = calls[entry].parent;
    node = calls[entry].parent ? entry : node;
    for (int shown = 0; node && shown <= CALLERS_SHOWN; shown++, node = calls[node].parent)
        fprintf(out, "%s%s", shown ? " < " : "", functions[calls[node].function].name);
    fputs(node ? " < ...\n" : "\n", out);
}

void report_print_waits(const struct report *r, FILE *out)
{
    if (!r->waits.count)
        return;
    fputs("\n  share  seconds  blocked in < called from\n", out);
    for (size_t i = 0; i < report_rows(r, r->waits.count); i++) {
        const struct call *call = &r->tree.calls.at[r->waits.at[i]];
        fprintf(out, "%6.1f%% %8.3f  ", profile_percent(r->profile, call->self),
                seconds(call->self));
        print_place(r, call->parent, out);
    }
    report_print_more(r, r->waits.count, out);
}

static json_t *wait_rows(const struct report *r)
{
    const struct ownperf_profile *p = r->profile;
    const struct call *calls = r->tree.calls.at;
    json_t *rows = json_array();
    for (size_t i = 0; i < report_rows(r, r->waits.count); i++) {
        const struct call *call = &calls[r->waits.at[i]];
        json_t *stack = json_array();
        for (uint32_t node = call->parent; node; node = calls[node].parent)
            stack = json_appended(stack, json_string(p->functions.at[calls[node].function].name));
        rows =
            json_appended(rows, json_pack("{sf sf so}", "seconds", seconds(call->self), "percent",
                                          profile_percent(p, call->self), "stack", stack));
    }
    return rows;
}

static json_t *times_json(const uint64_t times[RUN_STATES])
{
    return json_pack("{sf sf sf}", "on_cpu_seconds", seconds(times[RUN_ON_CPU]), "blocked_seconds",
                     seconds(times[RUN_BLOCKED]), "preempted_seconds",
                     seconds(times[RUN_PREEMPTED]));
}

json_t *report_waits_json(const struct report *r)
{
    const struct waits *w = &r->profile->waits;
    json_t *wall = w->rate ? json_pack("{so sI sI so}", "sampled", times_json(w->kept), "samples",
                                       (json_int_t)w->samples, "inferred", (json_int_t)w->inferred,
                                       "waits", wait_rows(r))
                           : json_null();
    return json_pack("{so sI sI}", "wall", wall, "ticks", (json_int_t)w->ticks, "ticks_missed",
                     (json_int_t)w->missed);
}

json_t *report_thread_times_json(const struct ownperf_profile *p, const struct profile_thread *t)
{
    return json_pack("{so so}", "sampled",
                     p->waits.rate ? times_json(t->times.sampled) : json_null(), "exact",
                     p->waits.switches ? times_json(t->times.exact) : json_null());
}

void report_print_thread_times(const struct ownperf_profile *p, const struct profile_thread *t,
                               FILE *out)
{
    if (!p->waits.rate && !p->waits.switches)
        return;
    if (!t) {
        fputs("   on CPU   blocked preempted", out);
        return;
    }
    const uint64_t *times = p->waits.rate ? t->times.sampled : t->times.exact;
    fprintf(out, " %7.3fs %8.3fs %8.3fs", seconds(times[RUN_ON_CPU]), seconds(times[RUN_BLOCKED]),
            seconds(times[RUN_PREEMPTED]));
}
