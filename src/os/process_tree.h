/* Some running processes that a user has named, and their running descendants. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/map.h"
#include "base/vec.h"

/* A zeroed one is empty. */
struct process_tree {
    VEC(pid_t) members; /* the named ones first, and then descendants, each after its parent */
    size_t named_count;

    struct map is_member;
    struct map parents; /* of all the machine's processes that have been seen; 1 is added to each */
};

/* Add the processes in a list of IDs and names, as <ownperf/target.h> describes it. */
int process_tree_name(struct process_tree *tree, const char *list);

/* Add the descendants that run now and are not members yet. The caller is never one of them. */
int process_tree_grow(struct process_tree *tree);

/* Wait for the forks that members are in the middle of, so that their children can be found. */
void process_tree_await_forks(const struct process_tree *tree);

/* The process's parent, if that is a member and the tree has been grown. Otherwise 0. */
pid_t process_tree_parent(const struct process_tree *tree, pid_t pid);

void process_tree_free(struct process_tree *tree);

/* Call `visit` for each process of the machine, until it fails. */
int process_visit_all(int (*visit)(void *context, uint32_t pid), void *context);
