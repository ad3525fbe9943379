/* An annotation's sites, its rows and their weights. */
#include "analysis/annotation.h"

#include <stdarg.h>
#include <string.h>
#include <sys/param.h>

#include "base/scope.h"

enum {
    PART_GAP = 4, /* fewer rows than this are not worth folding */
};

bool annotation_check(struct annotation *a, int err)
{
    if (!a->error)
        a->error = err;
    return !a->error;
}

/* NULL after a failure. */
static __attribute__((format(printf, 2, 0))) const char *
keep_text(struct annotation *a, const char *format, va_list arguments)
{
    char text[2 * PATH_MAX];
    if (a->error)
        return NULL;
    vsnprintf(text, sizeof text, format, arguments);
    const char *kept = intern_printable(&a->texts, text);
    annotation_check(a, kept ? 0 : fail_memory());
    return kept;
}

uint32_t annotation_add_row(struct annotation *a, enum row_kind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    struct annotation_row row = {kind, keep_text(a, format, arguments)};
    va_end(arguments);
    return row.text && annotation_check(a, vec_push(&a->rows, row)) ? a->rows.count - 1 : 0;
}

void annotation_note(struct annotation *a, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = keep_text(a, format, arguments);
    va_end(arguments);
    vec_each (note, &a->notes)
        if (*note == text)
            return;
    if (text)
        annotation_check(a, vec_push(&a->notes, text));
}

void annotation_credit(struct annotation *a, uint32_t line, uint32_t row)
{
    struct annotation_credit credit = {row, a->first_credit[line]};
    if (annotation_check(a, vec_push(&a->credits, credit)))
        a->first_credit[line] = a->credits.count;
}

bool annotation_has_line(const struct annotation *a, uint32_t line)
{
    const struct profile_code *code = &a->profile->code;
    const struct profile_function *function = &code->functions.at[code->lines.at[line].function];
    return function->module == a->module &&
           (function->name == a->name || function->plain_name == a->name);
}

bool annotation_open_module(struct annotation *a, uint32_t module)
{
    if (a->error || a->code.module == &a->profile->code.modules.at[module])
        return !a->error;
    machine_code_close(&a->code);
    return annotation_check(a, machine_code_open(&a->code, a->profile, module));
}

void annotation_add_stretch(struct annotation *a, struct parts *parts, struct part stretch)
{
    struct part *last = parts->all.count ? vec_last(&parts->all) : NULL;
    if (!last || (a->least && stretch.first >= last->end + PART_GAP)) {
        annotation_check(a, vec_push(&parts->all, stretch));
        return;
    }
    last->end = MAX(last->end, stretch.end);
    last->weight += stretch.weight;
}

static int hottest_first(const void *left, const void *right)
{
    const struct part *a = left, *b = right;
    return COMPARE(b->weight, a->weight) ?: COMPARE(a->first, b->first);
}

void parts_sort(struct parts *parts)
{
    vec_sort(&parts->all, hottest_first);
}

void parts_free(struct parts *parts)
{
    vec_free(&parts->all);
}

/* Goes through the stacks within `stack` whose frames are sites, from the innermost out. */
#define each_site_stack(at, a, stack)              \
    for (uint32_t(at) = (a)->nearest[stack]; (at); \
         (at) = (a)->nearest[(a)->profile->code.stacks.at[at].parent])

/* Returns the weight of the stacks that have a site. */
static uint64_t find_sites(struct annotation *a)
{
    const struct profile_code *code = &a->profile->code;
    struct frame_tally {
        bool is_site;
        uint64_t weight;
        const struct profile_tally *last;
    };
    scoped_free struct frame_tally *frames = calloc(code->frames.count, sizeof *frames);
    if (!frames) {
        annotation_check(a, fail_memory());
        return 0;
    }
    for (size_t i = 1; i < code->frames.count; i++)
        for (uint32_t level = 0; level < code->frames.at[i].line_count; level++)
            frames[i].is_site |= annotation_has_line(a, code->frames.at[i].first_line + level);
    for (uint32_t i = 1; i < code->stacks.count; i++) {
        const struct profile_stack *stack = &code->stacks.at[i];
        a->nearest[i] = frames[stack->frame].is_site ? i : a->nearest[stack->parent];
    }

    uint64_t total = 0;
    vec_each (tally, &a->profile->tallies) {
        total += a->nearest[tally->stack] ? tally->amount.weight : 0;
        each_site_stack(at, a, tally->stack)
        {
            struct frame_tally *frame = &frames[code->stacks.at[at].frame];
            frame->weight += frame->last == tally ? 0 : tally->amount.weight;
            frame->last = tally;
        }
    }
    for (size_t i = 1; i < code->frames.count; i++) {
        const struct profile_frame *frame = &code->frames.at[i];
        struct annotation_site site = {frame, &code->symbols.at[frame->symbol], frames[i].weight};
        if (site.weight)
            annotation_check(a, vec_push(&a->sites, site));
    }
    return total;
}

/* In a long function with a flat profile, nothing may have the share that was asked for. */
static uint64_t least_hot_weight(const struct annotation *a, uint64_t total)
{
    uint64_t hottest = 0;
    if (!a->min_percent)
        return 0;
    vec_each (site, &a->sites)
        hottest = MAX(hottest, site->weight);
    uint64_t asked = (uint64_t)((double)total * a->min_percent / 100);
    return MAX(MIN(asked, hottest), 1);
}

static void weigh_line(struct annotation *a, uint32_t line, size_t stamp, bool is_innermost)
{
    uint64_t weight = a->profile->tallies.at[stamp - 1].amount.weight;
    for (uint32_t i = a->first_credit[line]; i; i = a->credits.at[i - 1].next) {
        struct annotation_row *row = &a->rows.at[a->credits.at[i - 1].row];
        row->self += is_innermost ? weight : 0;
        row->total += row->stamp == stamp ? 0 : weight;
        row->stamp = stamp;
    }
}

static void weigh_rows(struct annotation *a)
{
    const struct ownperf_profile *p = a->profile;
    for (size_t i = 0; i < p->tallies.count; i++) {
        uint32_t stack = p->tallies.at[i].stack;
        each_site_stack(at, a, stack)
        {
            const struct profile_frame *frame = &p->code.frames.at[p->code.stacks.at[at].frame];
            for (uint32_t level = 0; level < frame->line_count; level++)
                weigh_line(a, frame->first_line + level, i + 1,
                           at == stack && level + 1 == frame->line_count);
        }
    }
}

static void close_files(struct annotation *a)
{
    vec_each (file, &a->files)
        source_file_close(&file->text);
    a->files.count = 0;
}

int annotation_build(struct annotation *a, const char *name, uint32_t module)
{
    const struct profile_code *code = &a->profile->code;
    a->name = name;
    a->module = module;
    a->rows.count = a->notes.count = a->sites.count = a->credits.count = 0;
    close_files(a);
    free(a->first_credit);
    a->first_credit = calloc(code->lines.count, sizeof *a->first_credit);
    if (!a->nearest)
        a->nearest = calloc(code->stacks.count, sizeof *a->nearest);
    if (!a->first_credit || !a->nearest)
        return fail_memory();

    a->least = least_hot_weight(a, find_sites(a));
    uint32_t title = annotation_add_row(a, ROW_TITLE, "%s", name);
    for (uint32_t line = 1; line < code->lines.count; line++)
        if (annotation_has_line(a, line))
            annotation_credit(a, line, title);
    if (!a->error)
        annotation_add_source(a);
    if (!a->error)
        annotation_add_code(a);
    if (!a->error)
        weigh_rows(a);
    return a->error;
}

void annotation_free(struct annotation *a)
{
    close_files(a);
    vec_free(&a->files);
    vec_free(&a->rows);
    vec_free(&a->notes);
    vec_free(&a->sites);
    vec_free(&a->credits);
    free(a->first_credit);
    free(a->nearest);
    machine_code_close(&a->code);
    intern_free(&a->texts);
}
