#include <ctype.h>
#include <string.h>

#include "core/error.h"
#include "core/scope.h"
#include "profile/call_tree.h"
#include "profile/short_name.h"

/* Adds up shares by key. `stamp` tells one stack from the next. */
struct counting {
    struct shares *shares;
    struct map row_by_key;
    VEC(size_t) stamps;
};

static void counting_free(struct counting *c)
{
    map_free(&c->row_by_key);
    vec_free(&c->stamps);
}

static int count(struct counting *c, uint64_t key, size_t stamp, struct share more)
{
    uint64_t number = map_get(&c->row_by_key, key);
    if (!number)
        return vec_push(&c->shares->rows, more)
                   ?: vec_push(&c->stamps, stamp) ?: map_put(&c->row_by_key, key, c->stamps.count);

    struct share *row = &c->shares->rows.at[number - 1];
    row->self += more.self;
    row->total += c->stamps.at[number - 1] == stamp ? 0 : more.total;
    c->stamps.at[number - 1] = stamp;
    return 0;
}

static int by_total(const void *left, const void *right)
{
    const struct share *a = left, *b = right;
    return COMPARE(b->total, a->total) ?: COMPARE(b->self, a->self) ?: COMPARE(a->function, b->function);
}

static int by_self(const void *left, const void *right)
{
    return COMPARE(((const struct share *)right)->self, ((const struct share *)left)->self)
               ?: by_total(left, right);
}

void shares_free(struct shares *shares)
{
    vec_free(&shares->rows);
}

int shares_by_function(const struct ownperf_profile *p, const struct call_tree *tree,
                       struct shares *functions)
{
    /* For each function, the latest node that has no ancestor of the same function. */
    scoped_free uint32_t *outermost = calloc(p->functions.count, sizeof *outermost);
    scoped_free uint32_t *path = calloc(tree->max_depth + 1, sizeof *path);
    *functions = (struct shares){0};
    if (!outermost || !path || vec_reserve(&functions->rows, p->functions.count))
        return fail_memory();

    struct share *rows = functions->rows.at;
    for (uint32_t i = 1; i < p->functions.count; i++)
        rows[functions->rows.count++] = (struct share){.function = i};
    for (uint32_t i = 1; i < tree->calls.count; i++) {
        const struct call *call = &tree->calls.at[i];
        uint32_t outer = outermost[call->function], outer_depth = tree->calls.at[outer].depth;
        path[call->depth] = i;
        rows[call->function - 1].self += call->self;
        if (outer && outer_depth < call->depth && path[outer_depth] == outer)
            continue;
        rows[call->function - 1].total += call->total;
        rows[call->function - 1].off_cpu += call->off_cpu;
        outermost[call->function] = i;
    }
    vec_sort(&functions->rows, by_self);
    /* Functions are also named for the sake of spans and system calls. */
    while (functions->rows.count && !vec_last(&functions->rows)->total &&
           !vec_last(&functions->rows)->off_cpu)
        functions->rows.count--;
    return 0;
}

static bool is_equal(const char *name, const char *text)
{
    return strcmp(name, text) == 0;
}

static bool is_alike(const char *name, const char *text)
{
    return strcasecmp(name, text) == 0;
}

static bool is_shown_as(const char *name, const char *text)
{
    char room[SHORT_NAME_MAX];
    return is_alike(short_name(name, room), text);
}

static bool contains(const char *name, const char *text)
{
    return strcasestr(name, text);
}

static bool bare_name_contains(const char *name, const char *text)
{
    char room[SHORT_NAME_MAX];
    return contains(bare_name(name, room), text);
}

static int find_name(const struct ownperf_profile *p, const char *given, const char **name)
{
    static bool (*const tests[])(const char *, const char *) = {is_equal, is_alike, is_shown_as,
                                                                bare_name_contains, contains};
    given += strspn(given, " \t\r\n");
    size_t length = strlen(given);
    while (length && isspace((unsigned char)given[length - 1]))
        length--;
    scoped_free char *text = strndup(given, length);
    if (!text)
        return fail_memory();

    /* The name that several functions share, such as overloads, means them all. */
    for (size_t i = 1; i < p->functions.count; i++)
        if (p->functions.at[i].plain_name && is_equal(p->functions.at[i].plain_name, text))
            *name = p->functions.at[i].plain_name;

    char first[SHORT_NAME_MAX], second[SHORT_NAME_MAX];
    for (size_t t = 0; t < COUNT_OF(tests) && !*name; t++)
        for (size_t i = 1; i < p->functions.count; i++) {
            const char *candidate = p->functions.at[i].name;
            if (candidate == *name || !tests[t](candidate, text))
                continue;
            if (*name)
                return fail(EINVAL, "\"%s\" matches several functions, such as %s and %s", text,
                            short_name(*name, first), short_name(candidate, second));
            *name = candidate;
        }
    return *name ? 0 : fail(ENOENT, "no sampled function is called \"%s\"", text);
}

static bool in_focus(const struct ownperf_profile *p, const struct focus *focus, uint32_t function)
{
    const struct profile_function *candidate = &p->functions.at[function];
    return candidate->name == focus->name || candidate->plain_name == focus->name;
}

static int find_neighbours(const struct ownperf_profile *p, const struct call_tree *tree,
                           struct focus *focus)
{
    scoped(counting_free) struct counting callers = {.shares = &focus->callers};
    scoped(counting_free) struct counting callees = {.shares = &focus->callees};
    const struct call *calls = tree->calls.at;
    int err = 0;
    for (uint32_t leaf = 1; leaf < tree->calls.count; leaf++) {
        uint64_t weight = calls[leaf].self;
        bool present = false;
        for (uint32_t i = leaf, below = 0; weight && i && !err; below = i, i = calls[i].parent) {
            if (!in_focus(p, focus, calls[i].function))
                continue;
            present = true;
            focus->self += below ? 0 : weight;
            uint32_t caller = calls[calls[i].parent].function, callee = calls[below].function;
            if (caller)
                err = count(&callers, caller, leaf,
                            (struct share){caller, NULL, below ? 0 : weight, weight});
            if (callee && !err)
                err = count(&callees, callee, leaf,
                            (struct share){callee, NULL, below == leaf ? weight : 0, weight});
        }
        focus->total += present ? weight : 0;
    }
    return err;
}

static int find_lines(const struct ownperf_profile *p, struct focus *focus)
{
    scoped(counting_free) struct counting lines = {.shares = &focus->lines};
    int err = 0;
    for (size_t t = 0; t < p->tallies.count; t++) {
        uint64_t weight = p->tallies.at[t].amount.weight, self = weight;
        for (uint32_t s = p->tallies.at[t].stack; s; s = p->stacks.at[s].parent) {
            const struct profile_frame *frame = &p->frames.at[p->stacks.at[s].frame];
            for (uint32_t i = frame->line_count; !err && i--; self = 0) {
                const struct profile_line *line = &p->lines.at[frame->first_line + i];
                if (line->number && in_focus(p, focus, line->function))
                    err = count(&lines, map_pair(intern_number(line->file), line->number), t,
                                (struct share){line->function, line, self, weight});
            }
        }
    }
    return err;
}

int focus_build(const struct ownperf_profile *p, const struct call_tree *tree, const char *text,
                struct focus *focus)
{
    *focus = (struct focus){0};
    int err = find_name(p, text, &focus->name) ?: find_neighbours(p, tree, focus) ?: find_lines(p, focus);
    vec_sort(&focus->callers.rows, by_total);
    vec_sort(&focus->callees.rows, by_total);
    vec_sort(&focus->lines.rows, by_total);
    return err;
}

void focus_free(struct focus *focus)
{
    shares_free(&focus->callers);
    shares_free(&focus->callees);
    shares_free(&focus->lines);
}
