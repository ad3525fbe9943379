#include "sources/target.h"

#include <string.h>
#include <unistd.h>

#include "base/error.h"

int target_add_root(struct target *target, pid_t pid)
{
    target->includes_caller |= pid == getpid();
    return vec_push(&target->roots, pid);
}

static int add_new_members(struct target *target)
{
    const struct process_tree *tree = &target->selection.tree;
    int err = 0;
    while (!err && target->roots.count < tree->members.count)
        err = target_add_root(target, tree->members.at[target->roots.count]);
    return err;
}

int target_select(struct target *target, const struct ownperf_target *given)
{
    int err = selection_open(&target->selection, given);
    if (err)
        return err;
    target->given = given;
    target->kind = target->selection.scope.kind == SCOPE_NONE ? TARGET_PROCESSES : TARGET_GROUP;
    return add_new_members(target);
}

int target_find_descendants(struct target *target)
{
    if (target->kind != TARGET_PROCESSES || target->selection.leaves_out_children)
        return 0;
    process_tree_await_forks(&target->selection.tree);
    return process_tree_grow(&target->selection.tree) ?: add_new_members(target);
}

void target_free(struct target *target)
{
    vec_each (allocation, &target->allocations)
        free(*allocation);
    vec_free(&target->allocations);
    vec_free(&target->roots);
    selection_close(&target->selection);
}

int target_set_environment(struct target *target, char **environment)
{
    if (!environment || vec_push(&target->allocations, environment)) {
        free(environment);
        return fail_memory();
    }
    target->environment = environment;
    return 0;
}

int target_set_variable(struct target *target, char *assignment)
{
    size_t count = 0, name_length = strcspn(assignment, "=") + 1;
    while (target->environment[count])
        count++;
    char **environment = calloc(count + 2, sizeof *environment), **next = environment;
    if (!environment)
        return fail_memory();
    for (size_t i = 0; i < count; i++)
        if (strncmp(target->environment[i], assignment, name_length) != 0)
            *next++ = target->environment[i];
    *next = assignment;
    return target_set_environment(target, environment);
}
