#include "output/report.h"

#include "os/clock.h"
#include <math.h>

#include "base/error.h"
#include "base/options.h"
#include "base/scope.h"
#include "output/report_labels.h"
#include "output/report_waits.h"
#include "output/summary.h"

enum {
    SECTIONS = OWNPERF_REPORT_SUMMARY | OWNPERF_REPORT_FUNCTIONS | OWNPERF_REPORT_TREE |
               OWNPERF_REPORT_PROCESSES | OWNPERF_REPORT_THREADS | OWNPERF_REPORT_TRACES |
               OWNPERF_REPORT_SITES | OWNPERF_REPORT_LABELS | OWNPERF_REPORT_SLOW |
               OWNPERF_REPORT_SYSCALLS,
};

static void report_free(struct report *r)
{
    free(r->summary);
    call_tree_free(&r->tree);
    shares_free(&r->functions);
    focus_free(&r->focus);
    vec_free(&r->waits);
    vec_free(&r->labels);
    vec_free(&r->processes);
    vec_free(&r->threads);
}

static int fill_defaults(struct report *r)
{
    struct ownperf_report_options *o = &r->options;
    if (options_check_flags(o->flags, SECTIONS | OWNPERF_REPORT_JSON))
        return -EINVAL;
    if (!o->rows)
        o->rows = o->flags & OWNPERF_REPORT_JSON ? UINT64_MAX : 20;
    if (o->span)
        o->flags |= OWNPERF_REPORT_SLOW;
    if (!(o->flags & SECTIONS) && !o->function)
        o->flags |=
            OWNPERF_REPORT_FUNCTIONS | OWNPERF_REPORT_TREE | OWNPERF_REPORT_TRACES |
            (r->profile->syscalls.patterns ? OWNPERF_REPORT_SYSCALLS : 0) |
            (r->profile->processes.count - r->profile->thread_names.unknown_process_by_name.count >
                     2
                 ? OWNPERF_REPORT_PROCESSES
                 : 0);
    o->min_percent = o->min_percent ?: 1;
    return 0;
}

/* A process comes after its parent in the profile, so one pass each way lays out the tree. */
static int order_processes(struct report *r)
{
    const struct ownperf_profile *p = r->profile;
    size_t count = p->processes.count;
    scoped_free struct {
        uint32_t descendants, next_free, depth;
        uint64_t cpu_time;
    } *layout = calloc(count, sizeof *layout);
    if (!layout || vec_reserve(&r->processes, count))
        return fail_memory();

    for (size_t i = count - 1; i > 0; i--) {
        uint32_t parent = p->processes.at[i].parent;
        layout[i].cpu_time += p->processes.at[i].cpu_time;
        layout[parent].cpu_time += layout[i].cpu_time;
        layout[parent].descendants += 1 + layout[i].descendants;
    }
    for (size_t i = 1; i < count; i++) {
        uint32_t parent = p->processes.at[i].parent, place = layout[parent].next_free;
        layout[parent].next_free += 1 + layout[i].descendants;
        layout[i].next_free = place + 1;
        layout[i].depth = parent ? layout[parent].depth + 1 : 0;
        r->processes.at[place] = (struct process_row){i, layout[i].depth, layout[i].cpu_time};
    }
    /* A row for time whose process is unknown is listed only if it matters. */
    r->processes.count = 0;
    for (size_t i = 0; i < count - 1; i++) {
        const struct profile_process *x = &p->processes.at[r->processes.at[i].process];
        if (x->pid || (x->kept.weight >= 20 * NS_PER_MS && profile_percent(p, x->kept.weight) >= 2))
            r->processes.at[r->processes.count++] = r->processes.at[i];
    }
    return 0;
}

static int compare_threads(const void *left, const void *right, void *context)
{
    const struct profile_thread *threads = context;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return COMPARE(threads[b].kept.weight, threads[a].kept.weight) ?: COMPARE(a, b);
}

static int order_threads(struct report *r)
{
    const struct ownperf_profile *p = r->profile;
    int err = vec_reserve(&r->threads, p->threads.count);
    if (err)
        return err;
    for (uint32_t i = 1; i < p->threads.count; i++) {
        const struct profile_thread *t = &p->threads.at[i];
        if (t->kept.samples || t->kept.weight ||
            (t->traced && t->selected && p->processes.at[t->process].selected))
            r->threads.at[r->threads.count++] = i;
    }
    qsort_r(r->threads.at, r->threads.count, sizeof *r->threads.at, compare_threads, p->threads.at);
    return 0;
}

static int prepare(struct report *r)
{
    const struct ownperf_profile *p = r->profile;
    if (!(r->summary = summary_text(p)))
        return fail_memory();
    int err = fill_defaults(r);
    /* A little less than report_shows_call() asks for, so that rounding cannot hide a call. */
    double least = fmin(fmax(r->options.min_percent, 0), 100) / 101 * (double)p->kept.weight;
    err = err ?: call_tree_build(p, false, (uint64_t)least, &r->tree);
    err = err ?: shares_by_function(p, &r->functions);
    err = err ?: report_add_up_labels(r);
    err = err ?: report_find_waits(r);
    err = err ?: order_processes(r);
    err = err ?: order_threads(r);
    return err || !r->options.function ? err : focus_build(p, r->options.function, &r->focus);
}

int ownperf_profile_report(const struct ownperf_profile *profile,
                           const struct ownperf_report_options *options, FILE *out)
{
    scoped(report_free) struct report r = {.profile = profile};
    int err = options_copy(&r.options, sizeof r.options, options) ?: profile_check(profile) ?: prepare(&r);
    if (!err && r.options.flags & OWNPERF_REPORT_JSON)
        err = report_write_json(&r, out);
    else if (!err)
        err = report_write_text(&r, out);
    return fflush(out) || ferror(out) ? fail_errno("cannot write the report") : err;
}
