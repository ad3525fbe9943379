#include "export/diff_report.h"

#include <inttypes.h>
#include <math.h>

#include "base/memory_stream.h"
#include "core/error.h"
#include "core/scope.h"
#include "export/formats.h"
#include "export/shareable.h"
#include "export/summary.h"

const char *diff_verdict_name(enum verdict verdict)
{
    static const char *const names[] = {"same", "unclear", "faster", "slower"};
    return names[verdict];
}

const char *diff_span_verdict(const struct diff_span *span)
{
    return !span->durations[OLD]   ? "added"
           : !span->durations[NEW] ? "removed"
                                   : diff_verdict_name(change_graver(&span->median, &span->cpu));
}

static void say_side(const char *which, const struct ownperf_profile *p, FILE *out)
{
    fprintf(out, "%s: %" PRIu64 " samples over %.2f s of CPU time in %.2f s (%s engine)", which,
            p->all.samples, (double)p->cpu_time / 1e9, (double)(p->end - p->begin) / 1e9,
            p->engine);
    if (p->lost || p->traces.lost)
        fprintf(out, ", %" PRIu64 " lost", p->lost + p->traces.lost);
    if (p->rate && p->is_time && summary_uncovered(p) > p->cpu_time / 20)
        fprintf(out, ", %.0f %% of it not covered",
                100 * (double)summary_uncovered(p) / (double)p->cpu_time);
    if (pressure_share(&p->pressure) >= 0)
        fprintf(out, "; tasks waited for a CPU %.0f %% of the time",
                100 * pressure_share(&p->pressure));
    fputs(p->ended ? ".\n" : "; cut off.\n", out);
}

static void say_method(const struct diff *d, FILE *out)
{
    const struct ownperf_profile *old = d->profiles[OLD], *new = d->profiles[NEW];
    if (!d->sampled) {
        fputs("Functions are not compared, since that takes samples in both.\n", out);
        return;
    }
    fputs(d->by_shares
              ? "Functions are compared by their shares: the old figures are scaled to the "
                "new total.\n"
              : "Functions are compared by their totals, which assumes that both runs did the same "
                "work. If they did not, use --shares.\n",
          out);
    if (d->scatter >= 0.1)
        fprintf(
            out,
            "Many functions changed unevenly, as on a noisy machine, so %.0f %% more is allowed "
            "as noise.\n",
            100 * d->scatter);
    if (old->samples_system_time != new->samples_system_time)
        fputs(
            "Only one of them sampled system time, so functions that call the kernel will differ. "
            "Record both in the same way.\n",
            out);
    if (old->waits.rate || new->waits.rate)
        fputs("Functions' times are those on a CPU. Waiting shows in the spans.\n", out);
}

/* What was compared and how, in sentences, one a line, as a malloc'ed string. NULL when out of
 * memory. */
static char *diff_summary(const struct diff *d)
{
    char *text = NULL;
    size_t size;
    FILE *out = memory_stream_open(&text, &size);
    if (!out)
        return NULL;
    say_side("Old", d->profiles[OLD], out);
    say_side("New", d->profiles[NEW], out);
    const char *old = summary_command(d->profiles[OLD]), *new = summary_command(d->profiles[NEW]);
    if (strcmp(old, new) != 0)
        fprintf(out, "The command lines differ: \"%s\", then \"%s\".\n", old, new);
    say_method(d, out);
    if (fclose(out) == 0)
        return text;
    free(text);
    return NULL;
}

static int write_json(const struct diff *d, const char *summary, FILE *out)
{
    json_auto_t *all = diff_json(d, summary);
    if (!all || json_dumpf(all, out, JSON_INDENT(1) | JSON_REAL_PRECISION(12)))
        return fail_memory();
    fputc('\n', out);
    return 0;
}

int ownperf_diff_report(const struct ownperf_profile *before, const struct ownperf_profile *after,
                        const struct ownperf_diff_options *options, FILE *out)
{
    scoped(diff_free) struct diff d;
    int err = diff_build(before, after, options, &d);
    scoped_free char *summary = err ? NULL : diff_summary(&d);
    if (!summary)
        return err ?: fail_memory();
    if (d.options.flags & OWNPERF_DIFF_JSON)
        err = write_json(&d, summary, out);
    else
        diff_write_text(&d, summary, out);
    return fflush(out) || ferror(out) ? fail_errno("cannot write the comparison")
                                      : err ?: d.regressions;
}

/* As flamegraph.pl reads it: the stack, then the old count and the new. */
static int write_folded(const void *diff, const char *path, FILE *out)
{
    const struct diff *d = diff;
    double period = (double)(d->profiles[NEW]->period ?: 1);
    scoped_free uint32_t *stack = calloc(d->nodes.count, sizeof *stack);
    if (!stack)
        return fail(ENOMEM, "out of memory for %s", path);
    for (uint32_t leaf = 1; leaf < d->nodes.count; leaf++) {
        const struct moments *self = d->nodes.at[leaf].self;
        size_t depth = 0;
        for (uint32_t node = leaf; node && self[OLD].sum + self[NEW].sum > 0;
             node = d->nodes.at[node].parent)
            stack[depth++] = d->nodes.at[node].function;
        for (size_t i = depth; i--; fputc(i ? ';' : ' ', out))
            for (const char *c = d->functions.at[stack[i]].name; *c; c++)
                fputc(*c == ';' ? ':' : *c, out);
        if (depth)
            fprintf(out, "%lld %lld\n", llround(self[OLD].sum / period),
                    llround(self[NEW].sum / period));
    }
    return 0;
}

static int write_html(const void *diff, const char *path, FILE *out)
{
    scoped_free char *summary = diff_summary(diff);
    return summary ? diff_write_html(diff, summary, out)
                   : fail(ENOMEM, "out of memory for %s", path);
}

int ownperf_diff_save(const struct ownperf_profile *before, const struct ownperf_profile *after,
                      const struct ownperf_diff_options *options, const char *path)
{
    const char *extension = strrchr(path, '.') ?: "";
    bool html = !strcasecmp(extension, ".html");
    if (!html && strcasecmp(extension, ".folded") != 0)
        return fail(EINVAL,
                    "cannot tell the format of \"%s\": its name must end in .html or .folded",
                    path);

    scoped(shareable_release) struct ownperf_profile old_view = {0}, new_view = {0};
    int err = shareable_view(before, &old_view) ?: shareable_view(after, &new_view);
    if (err)
        return err;
    scoped(diff_free) struct diff d;
    return diff_build(&old_view, &new_view, options, &d)
               ?: export_save(path, html ? write_html : write_folded, &d);
}
