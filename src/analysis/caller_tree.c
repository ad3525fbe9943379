/* The tree of the callers of a function. Each of its stacks has a climber, which goes outwards one
 * caller at a time. A node is a group of climbers that have met the same functions, so a branch
 * that is too light costs no memory. */
#include "analysis/call_tree.h"
#include "base/scope.h"

enum {
    CYCLE_MAX = 8 /* functions in one round of a recursion */
};

struct climber {
    struct line_walk walk; /* its next line is the caller of `function` */
    uint32_t function;     /* 0 once it has passed the outermost */
    bool is_recursive;
    uint64_t self, total;
};

/* A node that is yet to be added, and its run of climbers. */
struct group {
    struct call call;
    size_t first, count;
};

struct climb {
    const bool *is_standard;
    uint64_t least;
    VEC(struct climber) climbers;
    VEC(struct group) pending; /* the next to be added is last */
};

static void climb_free(struct climb *c)
{
    vec_free(&c->climbers);
    vec_free(&c->pending);
}

static uint32_t next_function(struct line_walk *walk)
{
    const struct profile_line *line = line_walk_next(walk);
    return line ? line->function : 0;
}

/* If the climber is at the start of a series of functions which is then repeated, move it to the
 * start of the repetition. */
static bool skip_cycle(struct climber *climber)
{
    struct line_walk ahead = climber->walk;
    for (int length = 1; length <= CYCLE_MAX; length++) {
        if (next_function(&ahead) != climber->function)
            continue;
        struct line_walk first = climber->walk, second = ahead;
        int same = 1;
        while (same < length && next_function(&first) == next_function(&second))
            same++;
        if (same == length) {
            climber->walk = ahead;
            return true;
        }
    }
    return false;
}

static void step(struct climber *climber)
{
    climber->function = next_function(&climber->walk);
    climber->is_recursive = false;
    while (climber->function && skip_cycle(climber))
        climber->is_recursive = true;
}

/* Whether it is in standard code that the program's own code did not call. */
static bool is_inside_library(const struct climb *c, const struct climber *climber)
{
    if (!c->is_standard || !c->is_standard[climber->function])
        return false;
    struct line_walk ahead = climber->walk;
    uint32_t caller = next_function(&ahead);
    return !caller || c->is_standard[caller];
}

static int compare_functions(const void *left, const void *right)
{
    const struct climber *a = left, *b = right;
    return COMPARE(a->function, b->function);
}

static int compare_lightest_first(const void *left, const void *right)
{
    const struct group *a = left, *b = right;
    return COMPARE(a->call.total, b->call.total) ?: COMPARE(b->call.function, a->call.function);
}

/* Move the climbers of node `number` to its callers, and make those pending. */
static int add_callers(struct climb *c, struct group node, uint32_t number)
{
    struct climber *climbers = c->climbers.at;
    size_t end = node.first + node.count, first_caller = c->pending.count;
    for (size_t i = node.first; i < end; i++) {
        step(&climbers[i]);
        while (node.call.depth && is_inside_library(c, &climbers[i]))
            step(&climbers[i]);
    }
    qsort(climbers + node.first, node.count, sizeof *climbers, compare_functions);

    for (size_t i = node.first; i < end;) {
        struct group caller = {{climbers[i].function, number, node.call.depth + 1}, .first = i};
        for (; i < end && climbers[i].function == caller.call.function; i++, caller.count++) {
            caller.call.self += climbers[i].self;
            caller.call.total += climbers[i].total;
            caller.call.is_recursive |= climbers[i].is_recursive;
        }
        if (caller.call.function && caller.call.total >= c->least && vec_push(&c->pending, caller))
            return -ENOMEM;
    }
    if (c->pending.count > first_caller)
        qsort(c->pending.at + first_caller, c->pending.count - first_caller, sizeof *c->pending.at,
              compare_lightest_first);
    return 0;
}

/* Put a climber at the innermost function in focus, if the tally's stack has one. */
static int add_climber(struct climb *c, const struct ownperf_profile *p, const struct focus *focus,
                       const struct profile_tally *tally)
{
    uint64_t weight = tally->amount.weight;
    struct climber climber = {{&p->code, tally->stack}, .self = weight, .total = weight};
    while ((climber.function = next_function(&climber.walk)) &&
           !focus_includes(p, focus, climber.function))
        climber.self = 0;
    if (!climber.function || !weight)
        return 0;
    while (skip_cycle(&climber))
        climber.is_recursive = true;
    return vec_push(&c->climbers, climber);
}

int caller_tree_build(const struct ownperf_profile *p, const struct focus *focus,
                      const bool *is_standard, uint64_t least, struct call_tree *tree)
{
    scoped(climb_free) struct climb c = {is_standard, .least = least};
    struct group root = {{.self = focus->self, .total = focus->total}};
    int err = 0;
    vec_each (tally, &p->tallies)
        err = err ?: add_climber(&c, p, focus, tally);
    vec_each (climber, &c.climbers)
        root.call.is_recursive |= climber->is_recursive;
    root.count = c.climbers.count;

    err = err ?: vec_push(&c.pending, root);
    while (!err && c.pending.count) {
        struct group node = c.pending.at[--c.pending.count];
        err = vec_push(&tree->calls, node.call);
        if (!err && node.count)
            err = add_callers(&c, node, tree->calls.count - 1);
    }
    return err;
}
