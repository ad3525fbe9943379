/* What a public `struct ownperf_target` selects on this machine: a tree of processes, or a scope.
 */
#pragma once

#include <ownperf/target.h>

#include "os/cpu_scope.h"
#include "os/process_tree.h"

/* A zeroed one is empty. */
struct selection {
    struct process_tree tree;
    bool leaves_out_children;
    struct cpu_scope scope; /* if its kind is not SCOPE_NONE, the tree is empty */
};

/* Call selection_close() whether or not this succeeds. */
int selection_open(struct selection *selection, const struct ownperf_target *target);
void selection_close(struct selection *selection);
