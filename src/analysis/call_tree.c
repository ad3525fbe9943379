/* A profile's stacks already form a tree, of frames. Each frame stands for a function and those
 * inlined in it, and many frames for one function. This merges that tree into one of functions,
 * from the root down, so that a branch which is too light costs no memory. */
#include "analysis/call_tree.h"

#include <string.h>

#include "base/error.h"
#include "base/scope.h"

#define LAST_SIBLING UINT32_MAX

/* Of a stack and all that go on from it. */
struct subtree {
    uint32_t first_child;
    uint32_t next_sibling; /* 0: no tally passes through this stack */
    uint64_t total;
};

/* One of the functions of a stack's innermost frame. */
struct position {
    uint32_t function, stack, line;
};

/* A node that is yet to be added, and the run of positions that it merges. */
struct pending {
    struct call call;
    size_t first, count;
    size_t positions_in_use; /* by it, its siblings and their ancestors' */
    uint32_t earliest_stack;
};

struct merge {
    const struct ownperf_profile *profile;
    uint64_t least;
    int (*visit)(void *context, const struct call *call);
    void *context;
    bool folds;
    const bool *is_skipped;   /* by function, or NULL */
    uint32_t visited;         /* nodes so far */
    struct subtree *subtrees; /* by stack */
    uint64_t *off_cpu;        /* likewise; NULL if the profile has no waits */
    VEC(struct position) positions;
    VEC(struct pending) pending; /* the next to be added is last */
};

static void merge_free(struct merge *m)
{
    free(m->subtrees);
    free(m->off_cpu);
    vec_free(&m->positions);
    vec_free(&m->pending);
}

static void add_tally(struct merge *m, const struct profile_tally *tally)
{
    const struct profile_stack *stacks = m->profile->code.stacks.at;
    bool is_off_cpu = m->off_cpu && stacks[tally->stack].state != RUN_ON_CPU;
    for (uint32_t stack = tally->stack;; stack = stacks[stack].parent) {
        struct subtree *subtree = &m->subtrees[stack], *parent = &m->subtrees[stacks[stack].parent];
        subtree->total += tally->amount.weight;
        if (is_off_cpu)
            m->off_cpu[stack] += tally->amount.weight;
        if (!stack)
            return;
        if (!subtree->next_sibling) {
            subtree->next_sibling = parent->first_child ?: LAST_SIBLING;
            parent->first_child = stack;
        }
    }
}

static void forget_stack(struct merge *m, uint32_t stack)
{
    m->subtrees[stack] = (struct subtree){0};
    if (m->off_cpu)
        m->off_cpu[stack] = 0;
}

static void forget_tally(struct merge *m, const struct profile_tally *tally)
{
    for (uint32_t stack = tally->stack; m->subtrees[stack].next_sibling;
         stack = m->profile->code.stacks.at[stack].parent)
        forget_stack(m, stack);
    forget_stack(m, 0);
}

static const struct profile_frame *frame_of(const struct merge *m, uint32_t stack)
{
    return &m->profile->code.frames.at[m->profile->code.stacks.at[stack].frame];
}

static int add_position(struct merge *m, uint32_t stack, uint32_t line)
{
    uint32_t function = m->profile->code.lines.at[frame_of(m, stack)->first_line + line].function;
    return vec_push(&m->positions, (struct position){function, stack, line});
}

static int add_callees(struct merge *m, struct position at)
{
    if (at.line + 1 < frame_of(m, at.stack)->line_count)
        return add_position(m, at.stack, at.line + 1);
    int err = 0;
    for (uint32_t child = m->subtrees[at.stack].first_child; !err && child && child != LAST_SIBLING;
         child = m->subtrees[child].next_sibling)
        err = add_position(m, child, 0);
    return err;
}

/* Replace each position from `first` on that is folded into the node by its callees. */
static int fold_positions(struct merge *m, struct call *node, bool is_function, size_t first)
{
    int err = 0;
    for (size_t i = first; !err && i < m->positions.count;) {
        struct position at = m->positions.at[i];
        bool recurses = is_function && at.function == node->function;
        if (!recurses && !(m->is_skipped && m->is_skipped[at.function])) {
            i++;
            continue;
        }
        node->is_recursive |= recurses;
        m->positions.at[i] = m->positions.at[--m->positions.count];
        err = add_callees(m, at);
    }
    return err;
}

static int compare_positions(const void *left, const void *right)
{
    const struct position *a = left, *b = right;
    return COMPARE(a->function, b->function) ?: COMPARE(a->stack, b->stack);
}

static int compare_lightest_first(const void *left, const void *right)
{
    const struct pending *a = left, *b = right;
    return COMPARE(a->call.total, b->call.total) ?: COMPARE(b->earliest_stack, a->earliest_stack);
}

/* The next node's child for the function at `first`, which the positions after it may share. */
static struct pending gather_child(const struct merge *m, uint32_t depth, size_t first)
{
    const struct position *at = &m->positions.at[first], *end = vec_last(&m->positions) + 1;
    struct pending child = {{at->function, m->visited, depth},
                            first,
                            .positions_in_use = m->positions.count,
                            .earliest_stack = at->stack};
    for (; at < end && at->function == child.call.function; at++, child.count++) {
        child.call.total += m->subtrees[at->stack].total;
        child.call.off_cpu += m->off_cpu ? m->off_cpu[at->stack] : 0;
    }
    return child;
}

/* Add the node's children to those that are pending, and then visit it. */
static int add_node(struct merge *m, struct pending node)
{
    int err = 0;
    node.call.self = node.call.total;
    size_t first = m->positions.count = node.positions_in_use, first_child = m->pending.count;
    for (size_t i = 0; !err && i < node.count; i++)
        err = add_callees(m, m->positions.at[node.first + i]);
    if (!err && m->folds)
        err = fold_positions(m, &node.call, node.call.depth > m->profile->programs.are_several,
                             first);
    if (err)
        return err;
    /* Keep only the positions of pending nodes, or deep recursion would pile up all of them. */
    size_t count = m->positions.count - first;
    size_t kept = m->pending.count ? vec_last(&m->pending)->positions_in_use : 0;
    memmove(m->positions.at + kept, m->positions.at + first, count * sizeof *m->positions.at);
    first = kept;
    m->positions.count = first + count;
    qsort(m->positions.at + first, count, sizeof *m->positions.at, compare_positions);

    while (!err && first < m->positions.count) {
        struct pending child = gather_child(m, node.call.depth + 1, first);
        first += child.count;
        node.call.self -= child.call.total;
        if (child.call.total >= m->least || (child.call.off_cpu && !m->folds))
            err = vec_push(&m->pending, child);
    }
    if (m->pending.count > first_child)
        qsort(m->pending.at + first_child, m->pending.count - first_child, sizeof *m->pending.at,
              compare_lightest_first);
    m->visited++;
    return err ?: m->visit(m->context, &node.call);
}

/* Visit `top`, and below it all that add_tally() was given. */
static int add_branch(struct merge *m, struct call top)
{
    top.total = m->subtrees[0].total;
    top.off_cpu = m->off_cpu ? m->off_cpu[0] : 0;
    m->positions.count = 0;
    int err = vec_push(&m->positions, (struct position){0});
    err = err ?: add_node(m, (struct pending){top, .count = 1, .positions_in_use = 1});
    while (!err && m->pending.count)
        err = add_node(m, m->pending.at[--m->pending.count]);
    return err;
}

/* A tally, with what all those of its program have in common. */
struct program_tally {
    const struct profile_tally *tally;
    uint32_t process, name;
    uint64_t program_weight;
};

static int compare_heaviest_program_first(const void *left, const void *right)
{
    const struct program_tally *a = left, *b = right;
    return COMPARE(b->program_weight, a->program_weight) ?: COMPARE(a->name, b->name) ?: COMPARE(a->tally, b->tally);
}

static int add_programs(struct merge *m)
{
    const struct ownperf_profile *p = m->profile;
    size_t count = p->tallies.count;
    scoped_free uint64_t *weight_by_name = calloc(p->strings.all.count, sizeof *weight_by_name);
    scoped_free struct program_tally *all = calloc(count + 1, sizeof *all);
    if (!weight_by_name || !all)
        return fail_memory();
    struct call root = {.total = p->kept.weight};
    for (size_t i = 0; i < count; i++) {
        const struct profile_tally *tally = &p->tallies.at[i];
        uint32_t process = p->tasks.threads.at[tally->thread].process;
        all[i] = (struct program_tally){tally, process,
                                        intern_number(p->tasks.processes.at[process].name)};
        weight_by_name[all[i].name] += tally->amount.weight;
        root.off_cpu += tally->state == RUN_ON_CPU ? 0 : tally->amount.weight;
    }
    for (size_t i = 0; i < count; i++)
        all[i].program_weight = weight_by_name[all[i].name];
    qsort(all, count, sizeof *all, compare_heaviest_program_first);

    m->visited++;
    int err = m->visit(m->context, &root);
    for (size_t first = 0, end = 0; !err && first < count;) {
        for (; end < count && all[end].name == all[first].name; end++)
            add_tally(m, all[end].tally);
        err = add_branch(m, (struct call){all[first].process, .depth = 1});
        for (; first < end; first++)
            forget_tally(m, all[first].tally);
    }
    return err;
}

static int merge_tree(struct merge settings, bool by_process)
{
    scoped(merge_free) struct merge m = settings;
    const struct ownperf_profile *p = m.profile;
    m.subtrees = calloc(p->code.stacks.count, sizeof *m.subtrees);
    m.off_cpu = p->measure->has_waits ? calloc(p->code.stacks.count, sizeof *m.off_cpu) : NULL;
    if (!m.subtrees || (p->measure->has_waits && !m.off_cpu))
        return fail_memory();
    if (by_process)
        return add_programs(&m);
    vec_each (tally, &p->tallies)
        add_tally(&m, tally);
    return add_branch(&m, (struct call){0});
}

int call_tree_visit(const struct ownperf_profile *p, bool by_process,
                    int (*visit)(void *context, const struct call *call), void *context)
{
    return merge_tree((struct merge){p, 0, visit, .context = context}, by_process);
}

static int keep_node(void *context, const struct call *call)
{
    struct call_tree *tree = context;
    if (call->depth > tree->max_depth)
        tree->max_depth = call->depth;
    return vec_push(&tree->calls, *call);
}

int call_tree_build(const struct ownperf_profile *p, bool by_process, uint64_t least,
                    struct call_tree *tree)
{
    *tree = (struct call_tree){0};
    return merge_tree((struct merge){p, least, keep_node, .context = tree}, by_process);
}

int call_tree_build_folded(const struct ownperf_profile *p, const bool *is_skipped, uint64_t least,
                           struct call_tree *tree)
{
    *tree = (struct call_tree){0};
    struct merge settings = {p, least, keep_node, tree, .folds = true, .is_skipped = is_skipped};
    return merge_tree(settings, p->programs.are_several);
}

void call_tree_free(struct call_tree *tree)
{
    vec_free(&tree->calls);
}
