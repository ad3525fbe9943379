/* The public functions that write a comparison. */
#include "output/diff_report.h"

#include <math.h>

#include "base/error.h"
#include "base/scope.h"
#include "output/formats.h"

/* Fill in `d`, which the caller frees, and write it. */
static int report(const struct ownperf_comparison *c, struct diff *d, FILE *out)
{
    int err = diff_build(c, d);
    if (err)
        return err;
    d->is_shareable = d->options.flags & OWNPERF_DIFF_MARKDOWN;
    if (d->options.flags & OWNPERF_DIFF_JSON)
        err = diff_write_json(d, out);
    else if (d->options.flags & OWNPERF_DIFF_MARKDOWN)
        err = diff_write_markdown(d, out);
    else
        err = diff_write_text(d, out);
    return fflush(out) || ferror(out) ? fail_errno("cannot write the comparison") : err;
}

int ownperf_comparison_report(const struct ownperf_comparison *c, FILE *out)
{
    scoped(diff_free) struct diff d = {0};
    return report(c, &d, out) ?: (int)diff_outcome(&d);
}

/* As flamegraph.pl reads it: the stack, then the old count and the new. */
static int write_folded(const struct diff *d, FILE *out)
{
    /* Counts are for as many runs as the new side has. Those of one mean run would round to 0. */
    double period = (double)(d->runs[NEW]->measure.period ?: 1) / (double)d->run_count[NEW];
    scoped_free uint32_t *stack = calloc(d->nodes.count, sizeof *stack);
    if (!stack)
        return fail_memory();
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

static const struct format {
    const char *extension;
    int (*write)(const struct diff *diff, FILE *out);
} formats[] = {
    {".html", diff_write_html},
    {".folded", write_folded},
    {".md", diff_write_markdown},
    {".json", diff_write_json},
};

static const struct format *format_of(const char *path)
{
    const char *extension = strrchr(path, '.') ?: "";
    for (const struct format *f = formats; f < formats + COUNT_OF(formats); f++)
        if (!strcasecmp(extension, f->extension))
            return f;
    return NULL;
}

static int write_file(const void *diff, const char *path, FILE *out)
{
    return format_of(path)->write(diff, out);
}

int ownperf_comparison_save(const struct ownperf_comparison *c, const char *path)
{
    if (!format_of(path))
        return fail(EINVAL,
                    "cannot tell the format of \"%s\": its name must end in .md, .json, .html or "
                    ".folded",
                    path);
    scoped(diff_free) struct diff d;
    int err = diff_build(c, &d);
    d.is_shareable = true;
    return err ?: export_save(path, write_file, &d);
}

static void comparison_release(struct ownperf_comparison **comparison)
{
    ownperf_comparison_free(*comparison);
}

static int compare_two(const struct ownperf_profile *before, const struct ownperf_profile *after,
                       const struct ownperf_diff_options *options, struct ownperf_comparison **c)
{
    int err = ownperf_comparison_new(options, c);
    err = err ?: ownperf_comparison_add(*c, OWNPERF_OLD, before, NULL);
    return err ?: ownperf_comparison_add(*c, OWNPERF_NEW, after, NULL);
}

int ownperf_diff_report(const struct ownperf_profile *before, const struct ownperf_profile *after,
                        const struct ownperf_diff_options *options, FILE *out)
{
    scoped(comparison_release) struct ownperf_comparison *c = NULL;
    scoped(diff_free) struct diff d = {0};
    int err = compare_two(before, after, options, &c);
    err = err ?: report(c, &d, out);
    return err ?: d.regressions;
}

int ownperf_diff_save(const struct ownperf_profile *before, const struct ownperf_profile *after,
                      const struct ownperf_diff_options *options, const char *path)
{
    scoped(comparison_release) struct ownperf_comparison *c = NULL;
    return compare_two(before, after, options, &c) ?: ownperf_comparison_save(c, path);
}
