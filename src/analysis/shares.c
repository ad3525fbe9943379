/* Shares of the kept samples by function, line, file or module, and one function's callers, callees
 * and lines. */
#include <ctype.h>
#include <string.h>

#include "analysis/call_tree.h"
#include "analysis/short_name.h"
#include "base/error.h"
#include "base/scope.h"

/* Adds up shares by key. A row's stamp is the number of the last tally that counted for it, so that
 * a stack which has it twice counts once. */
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
    if (!number) {
        if (vec_push(&c->shares->rows, more) || vec_push(&c->stamps, stamp))
            return -ENOMEM;
        return map_put(&c->row_by_key, key, c->stamps.count);
    }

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

struct line_walk walk_from_place(const struct ownperf_profile *p, uint32_t stack)
{
    const struct profile_stack *top = &p->code.stacks.at[stack];
    bool is_marked = top->state != RUN_ON_CPU && (code_ends_in(&p->code, stack, OFF_CPU_NAME) ||
                                                  code_ends_in(&p->code, stack, PREEMPTED_NAME));
    return (struct line_walk){&p->code, .stack = is_marked && top->parent ? top->parent : stack};
}

int shares_by_function(const struct ownperf_profile *p, bool by_place, struct shares *functions)
{
    /* For each function, the number of the last tally that counted for it, from 1. */
    scoped_free size_t *stamps = calloc(p->code.functions.count, sizeof *stamps);
    *functions = (struct shares){0};
    if (!stamps || vec_reserve(&functions->rows, p->code.functions.count))
        return fail_memory();

    struct share *rows = functions->rows.at;
    for (uint32_t i = 0; i < p->code.functions.count; i++)
        rows[functions->rows.count++] = (struct share){.function = i};
    for (size_t number = 1; number <= p->tallies.count; number++) {
        const struct profile_tally *tally = &p->tallies.at[number - 1];
        uint64_t weight = tally->amount.weight, self = weight;
        uint64_t off_cpu = tally->state == RUN_ON_CPU ? 0 : weight;
        struct line_walk walk = {&p->code, .stack = tally->stack};
        if (by_place)
            walk = walk_from_place(p, tally->stack);
        for (const struct profile_line *line; (line = line_walk_next(&walk)); self = 0) {
            if (stamps[line->function] == number)
                continue;
            stamps[line->function] = number;
            rows[line->function].self += self;
            rows[line->function].total += weight;
            rows[line->function].off_cpu += off_cpu;
        }
    }
    vec_sort(&functions->rows, by_self);
    /* Functions are also named for the sake of spans and system calls. */
    while (functions->rows.count && !vec_last(&functions->rows)->total &&
           !vec_last(&functions->rows)->off_cpu)
        functions->rows.count--;
    return 0;
}

static uint64_t group_key(const struct ownperf_profile *p, enum grouping grouping,
                          const struct profile_line *line)
{
    enum {
        OF_FUNCTION,
        OF_MODULE,
        OF_FIRST_FILE
    };
    uint32_t module = p->code.functions.at[line->function].module;
    uint32_t file = OF_FIRST_FILE + intern_number(line->file);
    if (grouping == BY_LINE && line->number)
        return map_pair(file, line->number);
    if (grouping == BY_FILE && *line->file)
        return map_pair(file, 0);
    if (grouping == BY_LINE || !module)
        return map_pair(OF_FUNCTION, line->function);
    return map_pair(OF_MODULE, module);
}

int shares_by(const struct ownperf_profile *p, enum grouping grouping, struct shares *shares)
{
    scoped(counting_free) struct counting counting = {.shares = shares};
    for (size_t i = 0; i < p->tallies.count; i++) {
        struct line_walk walk = walk_from_place(p, p->tallies.at[i].stack);
        uint64_t weight = p->tallies.at[i].amount.weight, self = weight;
        for (const struct profile_line *line; weight && (line = line_walk_next(&walk)); self = 0)
            if (count(&counting, group_key(p, grouping, line), i,
                      (struct share){line->function, line, self, weight}))
                return -ENOMEM;
    }
    vec_sort(&shares->rows, by_self);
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

/* What the user has typed, taken apart. */
struct wanted_function {
    char *text;
    const char *module; /* the profile's own string for a name, path or build ID; NULL: any */
};

static void wanted_function_free(struct wanted_function *wanted)
{
    free(wanted->text);
}

static int parse_function(const struct ownperf_profile *p, const char *given,
                          struct wanted_function *wanted)
{
    given += strspn(given, " \t\r\n");
    size_t length = strlen(given);
    while (length && isspace((unsigned char)given[length - 1]))
        length--;
    char *text = wanted->text = strndup(given, length);
    if (!text)
        return fail_memory();

    vec_each (module, &p->code.modules) {
        const char *const labels[] = {module->name, module->path, module->build_id};
        for (size_t i = 0; i < COUNT_OF(labels) && !wanted->module; i++) {
            size_t name_length = length_without_module(text, labels[i]);
            /* Empty brackets, as in "run ()", choose no module. */
            if (text[name_length] && *labels[i])
                wanted->module = labels[i];
            text[name_length] = '\0';
        }
    }
    return 0;
}

static bool is_in_wanted_module(const struct ownperf_profile *p,
                                const struct wanted_function *wanted, uint32_t function)
{
    const struct profile_module *module =
        &p->code.modules.at[p->code.functions.at[function].module];
    return !wanted->module || !strcmp(module->name, wanted->module) ||
           !strcmp(module->path, wanted->module) || !strcmp(module->build_id, wanted->module);
}

static int find_name(const struct ownperf_profile *p, const struct wanted_function *wanted,
                     const char **name)
{
    static bool (*const tests[])(const char *, const char *) = {is_equal, is_alike, is_shown_as,
                                                                bare_name_contains, contains};
    const char *text = wanted->text;

    /* The name that several functions share, such as overloads, means them all. */
    for (size_t i = 1; i < p->code.functions.count; i++)
        if (p->code.functions.at[i].plain_name &&
            is_equal(p->code.functions.at[i].plain_name, text) && is_in_wanted_module(p, wanted, i))
            *name = p->code.functions.at[i].plain_name;

    char first[SHORT_NAME_MAX], second[SHORT_NAME_MAX];
    for (size_t t = 0; t < COUNT_OF(tests) && !*name; t++)
        for (size_t i = 1; i < p->code.functions.count; i++) {
            const char *candidate = p->code.functions.at[i].name;
            if (candidate == *name || !tests[t](candidate, text) ||
                !is_in_wanted_module(p, wanted, i))
                continue;
            if (*name)
                return fail(EINVAL, "\"%s\" matches several functions, such as %s and %s", text,
                            short_name(*name, first), short_name(candidate, second));
            *name = candidate;
        }
    if (*name)
        return 0;
    return fail(ENOENT, "no sampled function%s%s is called \"%s\"", wanted->module ? " of " : "",
                wanted->module ?: "", text);
}

static bool has_name(const struct profile_function *function, const char *name)
{
    return function->name == name || function->plain_name == name;
}

/* Add up the focus's name in each module, and take the heaviest that the user may have meant. */
static int choose_module(const struct ownperf_profile *p, const struct wanted_function *wanted,
                         struct focus *focus)
{
    const struct profile_function *functions = p->code.functions.at;
    scoped(counting_free) struct counting modules = {.shares = &focus->elsewhere};
    for (size_t i = 0; i < p->tallies.count; i++) {
        struct line_walk walk = {&p->code, .stack = p->tallies.at[i].stack};
        uint64_t weight = p->tallies.at[i].amount.weight;
        for (const struct profile_line *line; weight && (line = line_walk_next(&walk));)
            if (has_name(&functions[line->function], focus->name) &&
                count(&modules, functions[line->function].module, i,
                      (struct share){line->function, .total = weight}))
                return -ENOMEM;
    }
    vec_sort(&focus->elsewhere.rows, by_total);

    vec_each (row, &focus->elsewhere.rows) {
        if (!is_in_wanted_module(p, wanted, row->function))
            continue;
        focus->module = functions[row->function].module;
        memmove(row, row + 1, (vec_last(&focus->elsewhere.rows) - row) * sizeof *row);
        focus->elsewhere.rows.count--;
        return 0;
    }
    /* It has no weight in this measure, or none that the filters keep. */
    for (uint32_t i = 1; i < p->code.functions.count; i++)
        if (has_name(&functions[i], focus->name) && is_in_wanted_module(p, wanted, i))
            focus->module = functions[i].module;
    return 0;
}

bool focus_includes(const struct ownperf_profile *p, const struct focus *focus, uint32_t function)
{
    const struct profile_function *candidate = &p->code.functions.at[function];
    return candidate->module == focus->module && has_name(candidate, focus->name);
}

const char *focus_module_label(const struct ownperf_profile *p, const struct focus *focus,
                               uint32_t module)
{
    const struct profile_module *modules = p->code.modules.at;
    const struct profile_module *own = &modules[module];
    size_t with_name = !strcmp(modules[focus->module].name, own->name);
    size_t with_path = !strcmp(modules[focus->module].path, own->path);
    vec_each (row, &focus->elsewhere.rows) {
        const struct profile_module *other = &modules[p->code.functions.at[row->function].module];
        with_name += !strcmp(other->name, own->name);
        with_path += !strcmp(other->path, own->path);
    }
    if (with_path > 1 && *own->build_id)
        return own->build_id;
    return with_name > 1 ? own->path : own->name;
}

struct focus_counting {
    struct counting callers, callees, lines;
};

static void focus_counting_free(struct focus_counting *c)
{
    counting_free(&c->callers);
    counting_free(&c->callees);
    counting_free(&c->lines);
}

static int count_tally(const struct ownperf_profile *p, size_t index, struct focus *focus,
                       struct focus_counting *c)
{
    const struct profile_tally *tally = &p->tallies.at[index];
    struct line_walk walk = {&p->code, .stack = tally->stack};
    const struct profile_line *callee = NULL, *line = line_walk_next(&walk), *caller;
    uint64_t weight = tally->amount.weight;
    /* The weight if this function, or its callee, is the innermost, and otherwise 0. */
    uint64_t self = weight, callee_self = 0;
    bool is_present = false;
    for (; line && weight; callee = line, line = caller, callee_self = self, self = 0) {
        caller = line_walk_next(&walk);
        if (!focus_includes(p, focus, line->function))
            continue;
        is_present = true;
        focus->self += self;
        int err = 0;
        if (caller)
            err = count(&c->callers, caller->function, index,
                        (struct share){caller->function, NULL, self, weight});
        if (callee && !err)
            err = count(&c->callees, callee->function, index,
                        (struct share){callee->function, NULL, callee_self, weight});
        if (line->number && !err)
            err = count(&c->lines, map_pair(intern_number(line->file), line->number), index,
                        (struct share){line->function, line, self, weight});
        if (err)
            return err;
    }
    focus->total += is_present ? weight : 0;
    return 0;
}

int focus_build(const struct ownperf_profile *p, const char *text, struct focus *focus)
{
    *focus = (struct focus){0};
    scoped(focus_counting_free) struct focus_counting counting = {
        {.shares = &focus->callers}, {.shares = &focus->callees}, {.shares = &focus->lines}};
    scoped(wanted_function_free) struct wanted_function wanted = {0};
    int err = parse_function(p, text, &wanted);
    if (!err)
        err = find_name(p, &wanted, &focus->name);
    if (!err)
        err = choose_module(p, &wanted, focus);
    for (size_t i = 0; !err && i < p->tallies.count; i++)
        err = count_tally(p, i, focus, &counting);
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
    shares_free(&focus->elsewhere);
}
