#include "target.h"

#include <string.h>

bool cli_target_has_option(int option)
{
    return option == 'p' || option == 'a' || option == OPTION_CGROUP ||
           option == OPTION_NO_CHILDREN;
}

bool cli_target_take_option(struct cli_target *given, int option)
{
    struct ownperf_target *target = &given->target;
    target->size = sizeof *target;
    if (option == 'p')
        return cli_append(&target->processes, given->processes, optarg);
    if (option == OPTION_CGROUP)
        target->cgroup = optarg;
    else
        target->flags |= option == 'a' ? OWNPERF_TARGET_MACHINE : OWNPERF_TARGET_NO_CHILDREN;
    return true;
}

static int count_kinds(const struct ownperf_target *target)
{
    return !!target->processes + !!target->cgroup + !!(target->flags & OWNPERF_TARGET_MACHINE);
}

bool cli_target_check(const struct cli_target *given)
{
    const struct ownperf_target *target = &given->target;
    if (count_kinds(target) > 1)
        return cli_fail(false, "give only one of -p, --cgroup and -a.");
    if (target->flags & OWNPERF_TARGET_NO_CHILDREN && !target->processes)
        return cli_fail(false, "--no-children goes with -p.");
    return true;
}

bool cli_target_is_given(const struct cli_target *given)
{
    return count_kinds(&given->target) > 0;
}

const char *cli_target_name(const struct cli_target *given, char text[CLI_TARGET_NAME_MAX])
{
    const struct ownperf_target *target = &given->target;
    if (target->processes)
        snprintf(text, CLI_TARGET_NAME_MAX, "%s %.128s",
                 strchr(target->processes, ',') ? "processes" : "process", target->processes);
    else if (target->cgroup)
        snprintf(text, CLI_TARGET_NAME_MAX, "the cgroup %.128s", target->cgroup);
    else
        snprintf(text, CLI_TARGET_NAME_MAX, "the machine");
    return text;
}
