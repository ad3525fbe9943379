#include "os/selection.h"

#include "base/error.h"
#include "base/options.h"

int selection_open(struct selection *selection, const struct ownperf_target *given)
{
    struct ownperf_target target;
    int err = options_copy(&target, sizeof target, given);
    if (err)
        return err;
    err = options_check_flags(target.flags, OWNPERF_TARGET_MACHINE | OWNPERF_TARGET_NO_CHILDREN);
    if (err)
        return err;
    if (!!target.processes + !!target.cgroup + !!(target.flags & OWNPERF_TARGET_MACHINE) != 1)
        return fail(EINVAL, "a target needs exactly one of `processes`, `cgroup` and "
                            "OWNPERF_TARGET_MACHINE");
    selection->leaves_out_children = target.flags & OWNPERF_TARGET_NO_CHILDREN;
    if (!target.processes && selection->leaves_out_children)
        return fail(EINVAL, "OWNPERF_TARGET_NO_CHILDREN goes with `processes`");
    if (!target.processes)
        return cpu_scope_open(&selection->scope, target.cgroup);

    err = process_tree_name(&selection->tree, target.processes);
    if (err || selection->leaves_out_children)
        return err;
    return process_tree_grow(&selection->tree);
}

void selection_close(struct selection *selection)
{
    process_tree_free(&selection->tree);
    cpu_scope_close(&selection->scope);
}
