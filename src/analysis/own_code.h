/* Telling a program's own code from standard code: the kernel, the standard libraries of C, C++,
 * Rust and Go, and markers. Every other library counts as the program's own, since a program such
 * as xz does all its work in one. */
#pragma once

#include "analysis/call_tree.h"

/* By function, whether it is standard code, as a malloc'ed array. NULL when out of memory. */
bool *find_standard_code(const struct ownperf_profile *profile);

/* The weight of the stacks whose innermost own function is `function`, and which leave it by one
 * way. A stack with no own function counts for its innermost one. */
struct own_part {
    uint32_t function;
    uint32_t callee; /* the standard function that it called, or 0 */
    enum run_state state;
    uint64_t weight;
    uint64_t function_weight; /* of all the function's parts */
};

struct own_parts {
    VEC(struct own_part) all; /* the heaviest function first, and its parts heaviest first */
};

int own_parts_build(const struct ownperf_profile *profile, const bool *is_standard,
                    struct own_parts *parts);
void own_parts_free(struct own_parts *parts);
