/* Stacks of frames as paths of functions, in a tree that grows as they are asked for. */
#pragma once

#include "analysis/call_tree.h"

/* Set `profile` in a zeroed one and call paths_start(). After a failure, which sticks in `error`,
 * every node asked for is the root. */
struct paths {
    const struct ownperf_profile *profile;
    VEC(struct call) nodes; /* in the order of their making, so each after its parent */
    struct map child_by_function;
    struct map node_by_stack; /* under each top node */
    VEC(uint32_t) path;
    int error;
};

int paths_start(struct paths *paths);
void paths_free(struct paths *paths);

/* The child that `key` names. A new one gets `function`. */
uint32_t paths_child(struct paths *paths, uint32_t parent, uint32_t key, uint32_t function);

/* The stack's innermost function, inlined ones included, on a path that starts below `top`. */
uint32_t paths_of_stack(struct paths *paths, uint32_t top, uint32_t stack);
