#include "analysis/own_code.h"

#include <fnmatch.h>
#include <string.h>

#include "base/scope.h"

static bool matches_any(const char *const *globs, const char *text)
{
    for (; *globs; globs++)
        if (!fnmatch(*globs, text, 0))
            return true;
    return false;
}

static bool is_standard_module(const struct profile_module *module)
{
    static const char *const names[] = {
        "lib[cm].so*", "lib[cm]-[0-9]*", "libpthread[.-]*", "ld-*.so*", "libstdc++.*",
        "libc++*",     "libgcc_s[.-]*",  "libownperf*",     "\\[vdso]", NULL};
    return module->kind == MODULE_KERNEL || matches_any(names, module->name);
}

/* Templates, inlined calls and static libraries put standard code into the program's own file. */
static bool is_standard_function(const struct profile_function *function)
{
    static const char *const names[] = {"std::*", "<std::*", "__gnu_cxx::*", "runtime.*", "_start",
                                        "*@plt",  NULL};
    static const char *const files[] = {"/usr/include/*", "*/include/c++/*", "/rustc/*", NULL};
    /* In C++, these namespaces would be the program's. */
    static const char *const rust_names[] = {"core::*", "<core::*", "alloc::*", "<alloc::*", NULL};
    static const char *const rust_symbols[] = {"_R*", "_ZN*17h????????????????E*", NULL};
    if (!function->module && function->name[0] == '[')
        return strcmp(function->name, "[generated code]") != 0;
    return matches_any(names, function->name) || matches_any(files, function->file) ||
           (matches_any(rust_names, function->name) && matches_any(rust_symbols, function->symbol));
}

bool *find_standard_code(const struct ownperf_profile *p)
{
    bool *is_standard = calloc(p->code.functions.count, sizeof *is_standard);
    for (size_t i = 1; is_standard && i < p->code.functions.count; i++) {
        const struct profile_function *function = &p->code.functions.at[i];
        is_standard[i] = is_standard_module(&p->code.modules.at[function->module]) ||
                         is_standard_function(function);
    }
    return is_standard;
}

static struct own_part part_of(const struct ownperf_profile *p, const bool *is_standard,
                               const struct profile_tally *tally)
{
    struct line_walk walk = walk_from_place(p, tally->stack);
    struct own_part part = {.state = tally->state, .weight = tally->amount.weight};
    uint32_t callee = 0;
    for (const struct profile_line *line; (line = line_walk_next(&walk)); callee = line->function) {
        part.function = part.function ?: line->function;
        if (!is_standard[line->function]) {
            part.function = line->function;
            part.callee = callee;
            break;
        }
    }
    return part;
}

static int heaviest_first(const void *left, const void *right)
{
    const struct own_part *a = left, *b = right;
    if (a->function != b->function)
        return COMPARE(b->function_weight, a->function_weight) ?: COMPARE(a->function, b->function);
    return COMPARE(b->weight, a->weight) ?: COMPARE(a->callee, b->callee) ?: COMPARE(a->state, b->state);
}

int own_parts_build(const struct ownperf_profile *p, const bool *is_standard,
                    struct own_parts *parts)
{
    scoped(map_free) struct map place_by_key = {0}; /* counting from 1 */
    scoped_free uint64_t *weights = calloc(p->code.functions.count, sizeof *weights);
    if (!weights)
        return fail_memory();
    vec_each (tally, &p->tallies) {
        struct own_part part = part_of(p, is_standard, tally);
        uint64_t key = map_pair(part.function, part.callee * RUN_STATES + part.state);
        uint64_t place = map_get(&place_by_key, key);
        weights[part.function] += part.weight;
        if (place)
            parts->all.at[place - 1].weight += part.weight;
        else if (vec_push(&parts->all, part) || map_put(&place_by_key, key, parts->all.count))
            return -ENOMEM;
    }
    vec_each (part, &parts->all)
        part->function_weight = weights[part->function];
    vec_sort(&parts->all, heaviest_first);
    return 0;
}

void own_parts_free(struct own_parts *parts)
{
    vec_free(&parts->all);
}
