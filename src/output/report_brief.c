/* The two sections that make the default report fit a screen: the program's own functions, and the
 * heaviest branches of its call tree. */
#include "analysis/own_code.h"
#include "analysis/short_name.h"
#include "base/scope.h"
#include "output/report.h"

enum {
    PARTS_SHOWN = 2, /* of one function */
    PART_LEAST_PERCENT = 5,
};

static void put_own_function(const struct report *r, struct table *t, const struct own_part *part)
{
    const struct ownperf_profile *p = r->profile;
    const struct share *share = r->functions.rows.at;
    while (share->function != part->function)
        share++;
    table_begin_row(t, NULL);
    table_real(t, profile_percent(p, part->function_weight), NULL, "share", 7, CELL_PERCENT);
    table_real(t, profile_percent(p, share->self), NULL, "self", 8, CELL_PERCENT);
    table_real(t, profile_percent(p, share->total), NULL, "total", 8, CELL_PERCENT);
    table_end_row(t);
    report_print_function(p, part->function, t->out);
}

static bool is_worth_a_row(const struct ownperf_profile *p, const struct own_part *part)
{
    return (part->callee || part->state != RUN_ON_CPU) &&
           profile_percent(p, part->weight) >= PART_LEAST_PERCENT;
}

static void print_part(const struct ownperf_profile *p, const struct own_part *part, FILE *out)
{
    static const char *const states[RUN_STATES] = {
        [RUN_BLOCKED] = " blocked", [RUN_PREEMPTED] = " preempted"};
    char room[SHORT_NAME_MAX];
    fprintf(out, "%27s%4.1f%%%s", "", profile_percent(p, part->weight), states[part->state] ?: "");
    if (part->callee)
        fprintf(out, " in %s", bare_name(p->code.functions.at[part->callee].name, room));
    fputc('\n', out);
}

int report_own_functions(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    scoped(own_parts_free) struct own_parts parts = {0};
    int err = own_parts_build(p, r->is_standard, &parts);
    if (err)
        return err;

    size_t lines = 0, left_out = 0, parts_shown = 0;
    table_begin(t, NULL, "function (its share includes standard libraries)");
    vec_each (part, &parts.all) {
        bool is_first = part == parts.all.at || part[-1].function != part->function;
        if (is_first && part->function_weight && lines >= r->options.rows) {
            left_out++;
        } else if (is_first && part->function_weight) {
            put_own_function(r, t, part);
            lines++;
            parts_shown = 0;
        }
        if (!left_out && is_worth_a_row(p, part) && parts_shown++ < PARTS_SHOWN) {
            print_part(p, part, t->out);
            lines++;
        }
    }
    table_end(t);
    table_print_more(t, left_out);
    report_print_missing_names(r, t->out);
    return 0;
}

/* Whether the node passes nearly all its weight to its first child. */
static bool passes_on(const struct call_tree *tree, uint32_t node)
{
    const struct call *call = &tree->calls.at[node];
    return call->depth && call < vec_last(&tree->calls) && call[1].parent == node &&
           percent_of(call[1].total, call->total) >= 95;
}

/* Whether it is in the middle of a chain of such nodes, and the only child there. */
static bool is_link(const struct call_tree *tree, const uint32_t *children, uint32_t node)
{
    uint32_t parent = tree->calls.at[node].parent;
    return children[node] == 1 && passes_on(tree, node) && passes_on(tree, parent);
}

static int heaviest_first(const void *left, const void *right, void *context)
{
    const struct call *calls = context;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return COMPARE(calls[b].total, calls[a].total) ?: COMPARE(a, b);
}

/* Take nodes, heaviest first, for as long as they fit in `rows` once the links are left out. A node
 * comes after its parent in that order. Sets is_shown[node]. */
static int choose_nodes(const struct call_tree *tree, size_t rows, bool *is_shown)
{
    size_t count = tree->calls.count;
    scoped_free uint32_t *order = calloc(count, sizeof *order);
    scoped_free uint32_t *children = calloc(count, sizeof *children); /* that were taken */
    if (!order || !children)
        return fail_memory();
    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, heaviest_first, tree->calls.at);

    bool must_shorten = count - 1 > rows;
    size_t used = 0;
    for (size_t i = 1; i < count; i++) {
        uint32_t parent = tree->calls.at[order[i]].parent;
        children[parent]++;
        bool shows_parent = parent && !(must_shorten && is_link(tree, children, parent));
        used += 1 + shows_parent - is_shown[parent];
        if (used > rows)
            break;
        is_shown[parent] = shows_parent;
        is_shown[order[i]] = true;
    }
    return 0;
}

int report_own_tree(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    scoped(call_tree_free) struct call_tree tree = {0};
    uint64_t least = report_least_weight(r, p->kept.weight);
    int err = call_tree_build_folded(p, r->is_standard, least, &tree);
    if (err)
        return err;
    scoped_free bool *is_shown = calloc(tree.calls.count, sizeof *is_shown);
    scoped_free uint32_t *depths = calloc(tree.calls.count, sizeof *depths);
    if (!is_shown || !depths)
        return fail_memory();
    err = choose_nodes(&tree, r->options.rows, is_shown);

    table_begin(t, NULL, "call tree (standard libraries count as self)");
    for (uint32_t i = 1; !err && i < tree.calls.count; i++) {
        const struct call *call = &tree.calls.at[i];
        depths[i] = depths[call->parent] + is_shown[i];
        if (is_shown[i])
            report_print_call(p, t, call, depths[i], call->parent && !is_shown[call->parent]);
    }
    table_end(t);
    return err;
}
