#include <string.h>

#include "analysis/profile.h"
#include "base/scope.h"

/* What the programs other than the heaviest must have together, to count. */
enum {
    OTHERS_SAMPLES_MIN = 5,
    OTHERS_PERCENT_MIN = 1,
};

static int heaviest_first(const void *left, const void *right)
{
    const struct profile_program *a = left, *b = right;
    return COMPARE(b->kept.weight, a->kept.weight) ?: strcmp(a->name, b->name);
}

int programs_add_up(struct ownperf_profile *p)
{
    struct programs *programs = &p->programs;
    scoped(map_free) struct map place_by_name = {0}; /* counting from 1 */
    vec_each (process, &p->tasks.processes) {
        if (!process->selected)
            continue;
        uint32_t key = intern_number(process->name);
        if (!map_get(&place_by_name, key) &&
            (vec_push(&programs->all, (struct profile_program){.name = process->name}) ||
             map_put(&place_by_name, key, programs->all.count)))
            return -ENOMEM;
        struct profile_program *program = &programs->all.at[map_get(&place_by_name, key) - 1];
        program->processes +=
            process->pid && profile_clip(p, process->start, process->end ?: p->end);
        amount_add(&program->kept, process->kept);
    }
    vec_sort(&programs->all, heaviest_first);

    struct amount others = {0};
    for (size_t i = 1; i < programs->all.count; i++)
        amount_add(&others, programs->all.at[i].kept);
    programs->are_several = others.samples >= OTHERS_SAMPLES_MIN &&
                            profile_percent(p, others.weight) >= OTHERS_PERCENT_MIN;
    return 0;
}
