/* Usage: list-samples DIR [MEASURE [FROM_NS]]    Prints each sample that the public API visits, and
 * on standard error the profile's time off the CPU. */
#include <errno.h>
#include <inttypes.h>
#include <ownperf/ownperf.h>

#include "support/check.h"

static int print_sample(void *context, const struct ownperf_sample *s)
{
    uint64_t start = *(const uint64_t *)context;
    printf("%" PRIu64 "-%" PRIu64 " %s/%d %s/%d %s %" PRIu64 " %s ", s->start - start,
           s->end - start, s->process, s->pid, s->thread, s->tid, s->measure, s->value, s->unit);
    for (uint64_t i = 0; i < s->depth; i++)
        printf("%s%s", i ? "<" : "", s->stack[i]);
    for (uint64_t i = 0; i < s->label_count; i++)
        printf(" %s=%s", s->label_keys[i], s->label_values[i]);
    putchar('\n');
    return 0;
}

/* The reader has a meaning of its own for this value. */
static int refuse(void *visits, const struct ownperf_sample *sample)
{
    (void)sample;
    ++*(int *)visits;
    return -EBADMSG;
}

int main(int argc, char **argv)
{
    struct ownperf_load_options options = {sizeof options, .measure = argc > 2 ? argv[2] : NULL,
                                           .from = argc > 3 ? strtoull(argv[3], NULL, 10) : 0};
    struct ownperf_profile *profile;
    struct ownperf_profile_info info = {.size = sizeof info};
    CHECK_EQ(ownperf_profile_load(argv[1], &options, &profile), 0);
    CHECK_EQ(ownperf_profile_describe(profile, &info), 0);
    fprintf(stderr, "%" PRIu64 "\n", info.off_cpu_weight);
    CHECK_EQ(ownperf_profile_visit_samples(profile, print_sample, &info.start), 0);

    int visits = 0;
    CHECK_EQ(ownperf_profile_visit_samples(profile, refuse, &visits), -EBADMSG);
    CHECK(visits == 1 && !*ownperf_error());
    ownperf_profile_free(profile);
    return 0;
}
