/* What a report and a summary say of time off the CPU. */
#include <inttypes.h>

#include "base/scope.h"
#include "output/report.h"
#include "output/summary.h"

enum {
    CALLERS_SHOWN = 4
};

void summarize_waits(const struct ownperf_profile *p, FILE *out)
{
    const struct waits *w = &p->waits;
    if (w->is_sampled) {
        uint64_t on_cpu = w->kept[RUN_ON_CPU], blocked = w->kept[RUN_BLOCKED];
        uint64_t preempted = w->kept[RUN_PREEMPTED], all = on_cpu + blocked + preempted;
        fprintf(out,
                "Wall-clock time, summed over threads: %.2f s on a CPU (%.1f %%), %.2f s blocked "
                "(%.1f %%), %.2f s preempted (%.1f %%).\n",
                in_seconds(on_cpu), percent_of(on_cpu, all), in_seconds(blocked),
                percent_of(blocked, all), in_seconds(preempted), percent_of(preempted, all));
    }
}

void summarize_ticks(const struct ownperf_profile *p, FILE *out)
{
    const struct waits *w = &p->waits;
    if (w->is_sampled)
        fprintf(out, "%" PRIu64 " off-CPU samples, %" PRIu64 " with an inferred frame pointer. ",
                w->samples, w->inferred);
    if (w->is_sampled || w->ticks)
        fprintf(out, "The sampler thread took %" PRIu64 " ticks and missed %" PRIu64 ".\n",
                w->ticks, w->missed);
}

void report_put_times(struct table *t, const char *key, const uint64_t *times, bool is_in_text)
{
    if (!times) {
        table_string(t, NULL, key);
    } else if (t->json || is_in_text) {
        table_begin_group(t, key);
        table_number(t, times[RUN_ON_CPU], "on_cpu_seconds", "on CPU", 9, CELL_SECONDS_S);
        table_number(t, times[RUN_BLOCKED], "blocked_seconds", "blocked", 10, CELL_SECONDS_S);
        table_number(t, times[RUN_PREEMPTED], "preempted_seconds", "preempted", 10, CELL_SECONDS_S);
        table_end_group(t);
    }
}

/* Whether the node is a function, and neither the root nor a program. */
static bool is_function(const struct report *r, uint32_t node)
{
    return r->tree.calls.at[node].depth > r->profile->programs.are_several;
}

/* The root, if there is only one program. */
static const struct call *program_of(const struct report *r, uint32_t node)
{
    while (is_function(r, node))
        node = r->tree.calls.at[node].parent;
    return &r->tree.calls.at[node];
}

/* A library's own way to the system call says little, so only its entry is shown. */
static void print_place(const struct report *r, uint32_t node, FILE *out)
{
    const struct call *calls = r->tree.calls.at;
    const struct profile_function *functions = r->profile->code.functions.at;
    uint32_t module = is_function(r, node) ? functions[calls[node].function].module : 0,
             entry = node;
    while (is_function(r, calls[entry].parent) &&
           functions[calls[calls[entry].parent].function].module == module)
        entry = calls[entry].parent;
    node = is_function(r, calls[entry].parent) ? entry : node;
    for (int shown = 0; is_function(r, node) && shown <= CALLERS_SHOWN;
         shown++, node = calls[node].parent)
        fprintf(out, "%s%s", shown ? " < " : "", functions[calls[node].function].name);
    fputs(is_function(r, node) ? " < ..." : "", out);
    if (r->profile->programs.are_several)
        fprintf(out, "  (%s)", call_name(r->profile, true, program_of(r, node)));
    fputc('\n', out);
}

void report_put_path(const struct ownperf_profile *p, struct json_writer *j, const char *key,
                     const struct call *nodes, uint32_t leaf)
{
    json_open_array(j, key);
    for (uint32_t node = leaf; node; node = nodes[node].parent)
        json_put_string(j, NULL, p->code.functions.at[nodes[node].function].name);
    json_close(j);
}

static void put_wait(const struct report *r, struct table *t, const struct call *wait)
{
    table_begin_row(t, NULL);
    table_number(t, wait->self, "seconds", "seconds", 9, CELL_SECONDS);
    table_real(t, profile_percent(r->profile, wait->self), "percent", "share", 7, CELL_PERCENT,
               .order = -1);
    if (r->profile->programs.are_several)
        table_string(t, call_name(r->profile, true, program_of(r, wait->parent)), "program");
    if (t->json) {
        json_open_array(t->json, "stack");
        for (uint32_t node = wait->parent; is_function(r, node);
             node = r->tree.calls.at[node].parent)
            json_put_string(t->json, NULL, call_name(r->profile, false, &r->tree.calls.at[node]));
        json_close(t->json);
    }
    if (table_end_row(t))
        print_place(r, wait->parent, t->out);
}

static int longest_wait_first(const void *left, const void *right, void *context)
{
    const struct call *calls = context;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return COMPARE(calls[b].self, calls[a].self) ?: COMPARE(a, b);
}

/* A row for each node of the call tree that stands for blocked time. */
static int put_waits(const struct report *r, struct table *t)
{
    const struct call *calls = r->tree.calls.at;
    scoped_free uint32_t *waits = calloc(r->tree.calls.count + 1, sizeof *waits);
    if (!waits)
        return fail_memory();
    size_t count = 0;
    for (uint32_t i = 1; r->profile->measure->has_waits && i < r->tree.calls.count; i++)
        if (is_function(r, i) &&
            waits_state_of_function(r->profile, calls[i].function) == RUN_BLOCKED)
            waits[count++] = i;
    qsort_r(waits, count, sizeof *waits, longest_wait_first, r->tree.calls.at);

    table_begin(t, "waits", "blocked in < called from");
    for (size_t i = 0; i < report_rows(r, count); i++)
        put_wait(r, t, &calls[waits[i]]);
    report_end_table(r, t, count);
    return 0;
}

int report_waits(const struct report *r, struct table *t)
{
    const struct waits *w = &r->profile->waits;
    int err = 0;
    if (w->is_sampled) {
        table_begin_group(t, "wall");
        report_put_times(t, "sampled", w->kept, false);
        table_number(t, w->samples, "samples");
        table_number(t, w->inferred, "inferred");
        err = put_waits(r, t);
        table_end_group(t);
    } else {
        table_string(t, NULL, "wall");
    }
    table_number(t, w->ticks, "ticks");
    table_number(t, w->missed, "ticks_missed");
    return err;
}
