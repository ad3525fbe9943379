#include "sources/target.h"

#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "os/procfs.h"

int target_add_root(struct target *target, pid_t pid)
{
    target->includes_caller |= pid == getpid();
    return vec_push(&target->roots, pid);
}

static int check_process(pid_t pid)
{
    long leader;
    int shortage = 0;
    if (pid <= 0 || !try_lookup(&shortage, proc_status(pid, "Tgid", &leader)))
        return fail_reading(shortage, "/proc") ?: fail(ESRCH, "there is no process %d", pid);
    if (leader != pid)
        return fail(EINVAL, "%d is a thread of process %ld. Record that, and use report --thread.",
                    pid, leader);
    return 0;
}

int target_check(const struct target *target)
{
    if (target->kind != TARGET_PROCESSES)
        return 0;
    vec_each (pid, &target->roots) {
        int err = check_process(*pid);
        if (err)
            return err;
    }
    return 0;
}

void target_free(struct target *target)
{
    vec_each (allocation, &target->allocations)
        free(*allocation);
    vec_free(&target->allocations);
    vec_free(&target->roots);
}

int target_visit_threads(const struct target *target, int (*visit)(void *context, uint32_t tid),
                         void *context)
{
    if (target->only_thread)
        return visit(context, target->only_thread);
    vec_each (pid, &target->roots) {
        int err = proc_visit_threads(*pid, visit, context);
        if (err)
            return err;
    }
    return 0;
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
