/* The kept samples as a tree of functions, and the tables that follow from it. */
#pragma once

#include "analysis/profile.h"

/* A node of a tree in depth-first order. Node 0 is the root, with depth 0. */
struct call {
    /* A function; at depth 1 of a tree by process, a process that stands for all of its name. */
    uint32_t function;
    uint32_t parent, depth;
    uint64_t self, total;
    uint64_t off_cpu; /* of the total */
};

struct call_tree {
    VEC(struct call) calls; /* siblings are ordered heaviest first */
    uint32_t max_depth;
};

/* Branches that weigh less than `least` are left out, unless they lead to a wait. */
int call_tree_build(const struct ownperf_profile *profile, bool by_process, uint64_t least,
                    struct call_tree *tree);
void call_tree_free(struct call_tree *tree);

/* Visit the nodes of the whole tree in the same order, without keeping them. A result other than 0
 * ends the visit, and is returned. */
int call_tree_visit(const struct ownperf_profile *profile, bool by_process,
                    int (*visit)(void *context, const struct call *call), void *context);

/* The name of a node's function or program. */
static inline const char *call_name(const struct ownperf_profile *p, bool by_process,
                                    const struct call *call)
{
    if (by_process && call->depth == 1)
        return p->tasks.processes.at[call->function].name;
    return p->code.functions.at[call->function].name;
}

/* A function's or a line's share. A stack that has it twice counts once. */
struct share {
    uint32_t function;
    const struct profile_line *line; /* or NULL */
    uint64_t self, total;
    uint64_t off_cpu; /* of the total; only from shares_by_function() */
};

struct shares {
    VEC(struct share) rows; /* heaviest first */
};

void shares_free(struct shares *shares);

int shares_by_function(const struct ownperf_profile *profile, struct shares *functions);

/* Everything about the functions of one name. */
struct focus {
    const char *name;
    uint64_t self, total;
    struct shares callers, callees, lines;
};

/* `text` is the name, or a part of just one name, in any letter case. */
int focus_build(const struct ownperf_profile *profile, const char *text, struct focus *focus);
void focus_free(struct focus *focus);
