/* The kept samples as a tree of functions, and the tables that follow from it. */
#pragma once

#include "analysis/profile.h"

/* A node of a tree in depth-first order. Node 0 is the root, with depth 0. */
struct call {
    /* A function; at depth 1 of a tree by process, a process that stands for all of its name. */
    uint32_t function;
    uint32_t parent, depth;
    bool is_recursive; /* calls of it by itself are folded into this node */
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

/* The same for people to read: by process if there are several programs, and with direct recursion
 * folded. Each function for which is_skipped[function] is set is left out, and its own weight goes
 * to its caller. `is_skipped` may be NULL. */
int call_tree_build_folded(const struct ownperf_profile *profile, const bool *is_skipped,
                           uint64_t least, struct call_tree *tree);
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

/* A walk that starts at a sample's place: for a wait, at the function below its marker. */
struct line_walk walk_from_place(const struct ownperf_profile *profile, uint32_t stack);

/* With `by_place`, a wait is the own weight of its place, and not of its marker. */
int shares_by_function(const struct ownperf_profile *profile, bool by_place,
                       struct shares *functions);

enum grouping {
    BY_LINE,   /* a function's code with no line is one row */
    BY_FILE,   /* a module's code with no file is one row */
    BY_MODULE, /* a marker has none, and is a row of its own in all three */
};

/* Each row has one of the lines that it stands for. Waits count by place. */
int shares_by(const struct ownperf_profile *profile, enum grouping grouping, struct shares *shares);

/* Everything about the functions of one name in one module. */
struct focus {
    const char *name;
    uint32_t module;
    uint64_t self, total;
    struct shares callers, callees, lines;
    struct shares elsewhere; /* the total of that name in each other module, heaviest first */
};

/* `text` is the name, or a part of just one name, in any letter case. It may end in " (MODULE)",
 * with a module's name, path or build ID. Of the modules that fit, the heaviest is taken. */
int focus_build(const struct ownperf_profile *profile, const char *text, struct focus *focus);
void focus_free(struct focus *focus);
bool focus_includes(const struct ownperf_profile *profile, const struct focus *focus,
                    uint32_t function);

/* How `text` would name one of its modules: by the path if another of them has the same name,
 * and by the build ID if it has the same path too. */
const char *focus_module_label(const struct ownperf_profile *profile, const struct focus *focus,
                               uint32_t module);

/* caller_tree.c: fill a zeroed tree whose root is the focus, and in which a node's children are its
 * callers. A node's `self` is the part of its total in which the focus was innermost. Cycles of
 * calls that repeat are folded. Unless `is_standard` is NULL, standard code (own_code.h) is left
 * out, but for direct callers and the functions that the program's own code called. */
int caller_tree_build(const struct ownperf_profile *profile, const struct focus *focus,
                      const bool *is_standard, uint64_t least, struct call_tree *tree);
