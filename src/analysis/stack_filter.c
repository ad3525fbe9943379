#include "analysis/stack_filter.h"

#include <string.h>

#include "analysis/profile.h"
#include "analysis/short_name.h"
#include "base/scope.h"

/* What is left of a stack whose functions are all hidden. */
#define HIDDEN_NAME "[hidden]"

static bool is_named(const struct profile_function *function, const char *name, size_t length)
{
    char room[SHORT_NAME_MAX];
    const char *shown = short_name(function->name, room);
    return (strlen(function->name) == length && !memcmp(function->name, name, length)) ||
           (strlen(shown) == length && !memcmp(shown, name, length));
}

static bool matches(const struct ownperf_profile *p, uint32_t index, const char *pattern)
{
    const struct profile_function *function = &p->code.functions.at[index];
    const char *module = profile_module_name(p, index);
    size_t length = strlen(pattern);
    if (length > 2 && pattern[0] == '"' && pattern[length - 1] == '"')
        return is_named(function, pattern + 1, length - 2);
    if (is_named(function, pattern, length_without_module(pattern, module)))
        return true;

    char room[SHORT_NAME_MAX];
    return strcasestr(function->name, pattern) || strcasestr(module, pattern) ||
           strcasestr(short_name(function->name, room), pattern) ||
           strcasestr(bare_name(function->name, room), pattern);
}

/* Set is_match[function] for each function that the pattern matches. */
static int mark_matches(struct ownperf_profile *p, const char *option, const char *pattern,
                        bool *is_match)
{
    bool any = false;
    for (uint32_t i = 1; i < p->code.functions.count; i++)
        if (matches(p, i, pattern))
            any = is_match[i] = true;
    if (any)
        return 0;

    char text[300];
    struct profile_warning warning = {0};
    snprintf(text, sizeof text, "No sampled function or module matches %s '%.200s'.", option,
             pattern);
    if (profile_keep_text(p, &warning.topic, "filter") || profile_keep_text(p, &warning.text, text))
        return -ENOMEM;
    return vec_push(&p->caveats.warnings, warning);
}

static uint32_t count_matches(const struct profile_code *code, uint32_t frame_index,
                              const bool *is_match)
{
    const struct profile_frame *frame = &code->frames.at[frame_index];
    uint32_t count = 0;
    for (uint32_t i = 0; i < frame->line_count; i++)
        count += is_match[code->lines.at[frame->first_line + i].function];
    return count;
}

/* Clear is_kept[stack] for each stack without a match. */
static int focus_on(struct ownperf_profile *p, const char *pattern, bool *is_kept)
{
    const struct profile_code *code = &p->code;
    scoped_free bool *is_match = calloc(code->functions.count, sizeof *is_match);
    scoped_free bool *has_match = calloc(code->stacks.count, sizeof *has_match);
    if (!is_match || !has_match)
        return fail_memory();
    int err = mark_matches(p, "--focus", pattern, is_match);
    for (size_t i = 1; !err && i < code->stacks.count; i++) {
        const struct profile_stack *stack = &code->stacks.at[i];
        has_match[i] = has_match[stack->parent] || count_matches(code, stack->frame, is_match);
        is_kept[i] &= has_match[i];
    }
    return err;
}

static int mark_hidden(struct ownperf_profile *p, const char *pattern, bool *is_hidden)
{
    return mark_matches(p, "--hide", pattern, is_hidden);
}

/* Call `take` for each line of `patterns`, which may be NULL. */
static int each_pattern(struct ownperf_profile *p, const char *patterns,
                        int (*take)(struct ownperf_profile *, const char *, bool *), bool *flags)
{
    if (!patterns)
        return 0;
    scoped_free char *copy = strdup(patterns);
    if (!copy)
        return fail_memory();
    bool any = false;
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        line = profile_trim(line);
        int err = *line ? take(p, line, flags) : 0;
        if (err)
            return err;
        any |= *line;
    }
    return any ? 0 : fail(EINVAL, "the filter names no function");
}

/* Add the frame for HIDDEN_NAME, which is then the last. */
static int add_hidden_marker(struct ownperf_profile *p)
{
    struct profile_code *code = &p->code;
    int err = code_add_marker(code, &p->strings, HIDDEN_NAME);
    if (err)
        return err;
    const char *name = vec_last(&code->symbols)->name, *no_file = code->lines.at[0].file;
    struct profile_function function = {name, name, no_file, .plain_name = name, name};
    struct profile_line line = {code->functions.count, .file = no_file};
    vec_last(&code->frames)->first_line = code->lines.count;
    vec_last(&code->frames)->line_count = 1;
    return vec_push(&code->functions, function) ?: vec_push(&code->lines, line);
}

/* Replace *index by a frame without the hidden functions, or by 0 if it has no others. */
static int hide_in_frame(struct profile_code *code, const bool *is_hidden, uint32_t *index)
{
    const struct profile_frame whole = code->frames.at[*index];
    uint32_t hidden = count_matches(code, *index, is_hidden);
    if (!hidden)
        return 0;
    *index = 0;
    if (hidden == whole.line_count)
        return 0;
    if (code->frames.count >> FRAME_BITS)
        return fail(EFBIG, "it has too many frames to hide any: name one of its pieces");

    struct profile_frame part = whole;
    part.first_line = code->lines.count;
    part.line_count -= hidden;
    for (uint32_t i = 0; i < whole.line_count; i++) {
        struct profile_line line = code->lines.at[whole.first_line + i];
        if (!is_hidden[line.function] && vec_push(&code->lines, line))
            return -ENOMEM;
    }
    *index = code->frames.count;
    return vec_push(&code->frames, part);
}

/* Fill in replacements[index], once its parent's has been. `frames` are the frames' replacements.
 * It is 0 if all is hidden, unless the stack has more to say than its frames. */
static int hide_in_stack(struct profile_code *code, const uint32_t *frames, uint32_t marker,
                         uint32_t index, uint32_t *replacements)
{
    const struct profile_stack whole = code->stacks.at[index];
    struct profile_stack part = whole;
    part.parent = replacements[whole.parent];
    part.frame = frames[whole.frame];
    if (part.parent == whole.parent && part.frame == whole.frame) {
        replacements[index] = index;
        return 0;
    }
    if (!part.frame && whole.state == RUN_ON_CPU && !whole.uncovered) {
        replacements[index] = part.parent;
        return 0;
    }
    /* A wait is still a wait without its marker, so it gets a copy of its caller's stack. */
    if (!part.frame) {
        part.frame = part.parent ? code->stacks.at[part.parent].frame : marker;
        part.parent = code->stacks.at[part.parent].parent;
    }
    replacements[index] = code->stacks.count;
    return vec_push(&code->stacks, part);
}

static int hide(struct ownperf_profile *p, const bool *is_hidden)
{
    struct profile_code *code = &p->code;
    uint32_t *replacements = p->stack_filter.replacements.at;
    size_t frame_count = code->frames.count, stack_count = code->stacks.count;
    scoped_free uint32_t *frames = calloc(frame_count, sizeof *frames);
    if (!frames)
        return fail_memory();

    int err = 0;
    for (uint32_t i = 1; !err && i < frame_count; i++) {
        frames[i] = i;
        err = hide_in_frame(code, is_hidden, &frames[i]);
    }
    uint32_t marker = code->frames.count;
    err = err ?: add_hidden_marker(p);
    for (uint32_t i = 1; !err && i < stack_count; i++)
        err = hide_in_stack(code, frames, marker, i, replacements);

    for (uint32_t i = 1; i < stack_count; i++)
        replacements[i] = replacements[i] ?: code->stacks.count;
    return err ?: vec_push(&code->stacks, (struct profile_stack){0, marker, .state = RUN_ON_CPU});
}

static int find_replacements(struct ownperf_profile *p, const struct ownperf_load_options *o)
{
    struct stack_filter *filter = &p->stack_filter;
    size_t count = p->code.stacks.count;
    scoped_free bool *is_kept = calloc(count, sizeof *is_kept);
    scoped_free bool *is_hidden = calloc(p->code.functions.count, sizeof *is_hidden);
    if (!is_kept || !is_hidden || vec_reserve(&filter->replacements, count))
        return fail_memory();
    for (uint32_t i = 0; i < count; i++) {
        is_kept[i] = true;
        filter->replacements.at[filter->replacements.count++] = i;
    }

    int err = each_pattern(p, o->focus, focus_on, is_kept);
    err = err ?: each_pattern(p, o->hide, mark_hidden, is_hidden);
    if (!err && o->hide)
        err = hide(p, is_hidden);
    for (size_t i = 0; i < count; i++)
        if (!is_kept[i])
            filter->replacements.at[i] = 0;
    return err;
}

static void subtract(struct amount *sum, struct amount part)
{
    sum->samples -= part.samples;
    sum->weight -= part.weight;
}

/* Undo what profile_select() added up for a tally. */
static void take_out_of_sums(struct ownperf_profile *p, const struct profile_tally *tally)
{
    struct profile_thread *thread = &p->tasks.threads.at[tally->thread];
    if (MEASURE_BIT(tally->measure) & MEASURES_OF_TIME) {
        thread->times.sampled[tally->state] -= tally->amount.weight;
        p->waits.kept[tally->state] -= tally->amount.weight;
    }
    if (measure_includes(p->measure, tally->measure)) {
        subtract(&thread->kept, tally->amount);
        subtract(&p->tasks.processes.at[thread->process].kept, tally->amount);
        subtract(&p->kept, tally->amount);
    }
}

/* Returns how many are left. */
static size_t filter_tallies(struct ownperf_profile *p, struct profile_tally *tallies, size_t count)
{
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        tallies[i].stack = stack_filter_replace(&p->stack_filter, tallies[i].stack);
        if (tallies[i].stack)
            tallies[left++] = tallies[i];
        else
            take_out_of_sums(p, &tallies[i]);
    }
    return left;
}

static void filter_heap_sites(struct ownperf_profile *p)
{
    size_t left = 0;
    vec_each (site, &p->heap.sites) {
        site->stack = stack_filter_replace(&p->stack_filter, site->stack);
        if (site->stack)
            p->heap.sites.at[left++] = *site;
    }
    p->heap.sites.count = left;
}

int stack_filter_apply(struct ownperf_profile *p, const struct ownperf_load_options *options)
{
    if (!options->focus && !options->hide)
        return 0;
    int err = find_replacements(p, options);
    if (err)
        return err;
    p->filter.has_focus = options->focus != NULL;
    p->filter.is_active |= p->filter.has_focus;
    p->tallies.count = filter_tallies(p, p->tallies.at, p->tallies.count);
    p->other_tallies.count = filter_tallies(p, p->other_tallies.at, p->other_tallies.count);
    filter_heap_sites(p);
    p->programs.all.count = 0;
    return programs_add_up(p);
}
