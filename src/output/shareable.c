#include "output/shareable.h"

int shareable_view(const struct ownperf_profile *profile, struct ownperf_profile *view)
{
    view->tasks.processes = (__typeof__(view->tasks.processes)){0};
    int err = profile_check(profile);
    if (err)
        return err;

    *view = *profile;
    view->tasks.processes = (__typeof__(view->tasks.processes)){0};
    vec_each (process, &profile->tasks.processes) {
        struct profile_process copy = *process;
        /* Not the command's first word: a program that retitles itself has all of it there. */
        if (!profile->origin.exports_arguments)
            copy.command = copy.name;
        if ((err = vec_push(&view->tasks.processes, copy)))
            return err;
    }
    return 0;
}

void shareable_release(struct ownperf_profile *view)
{
    vec_free(&view->tasks.processes);
}
