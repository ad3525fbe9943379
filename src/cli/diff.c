/* ownperf diff: compare recordings that are already made. */
#include <stdlib.h>

#include "comparing.h"
#include "reading.h"

enum {
    OPERAND = 1, /* from getopt_long(), which is asked to keep them in order */
};

struct request {
    struct comparing comparing;
    struct reading reading;
    const char **recordings; /* the old ones first */
    size_t count, old_count;
    bool has_versus;
};

static bool take_option(struct request *r, int option, char **argv)
{
    double *noise = &r->comparing.options.noise;
    switch (option) {
    case OPERAND:
        r->recordings[r->count++] = optarg;
        return true;
    case OPTION_VS:
        if (r->has_versus)
            return cli_fail(false, "--vs is given twice, but there are only two sides.");
        r->old_count = r->count;
        return r->has_versus = true;
    case OPTION_NOISE:
        if (!cli_percent("--noise", optarg, 1000, noise))
            return false;
        *noise = *noise ?: -1;
        return true;
    default:
        if (comparing_has_option(option))
            return comparing_take_option(&r->comparing, option);
        return reading_option(&r->reading, option, argv) == 0;
    }
}

static bool check_sides(struct request *r)
{
    if (!r->has_versus && r->count != 2)
        return cli_fail(false, "diff takes two recordings: the old one, then the new one. For "
                               "more, put --vs between the old ones and the new ones.");
    if (!r->has_versus)
        r->old_count = 1;
    if (!r->old_count || r->old_count == r->count)
        return cli_fail(false, "--vs needs a recording before it and one after it.");
    if (r->count > 2 && r->comparing.options.noise != 0)
        return cli_fail(false, "--noise is for one pair. With more recordings it is measured.");
    return true;
}

static bool add_recording(const struct request *r, size_t index)
{
    struct ownperf_profile *profile;
    if (reading_load_directory(&r->reading, r->recordings[index], &profile))
        return false;
    int err = ownperf_comparison_add(
        r->comparing.comparison, index < r->old_count ? OWNPERF_OLD : OWNPERF_NEW, profile, NULL);
    if (err)
        cli_fail(0, "%s", ownperf_error());

    /* The report says that a side is incomplete, but does not know the recordings' names. */
    struct ownperf_profile_info info = {.size = sizeof info};
    if (!err && !ownperf_profile_describe(profile, &info) && info.missing)
        cli_fail(0, "%s is incomplete: %s.", r->recordings[index], info.missing);
    if (info.why_empty)
        cli_fail(0, "%s has no samples to compare: %s.", r->recordings[index], info.why_empty);
    ownperf_profile_free(profile);
    return !err;
}

static int run(struct request *r, int argc, char **argv)
{
    for (int option; (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
        if (!take_option(r, option, argv))
            return EXIT_USAGE;
    }
    while (optind < argc) /* after "--" */
        r->recordings[r->count++] = argv[optind++];
    if (!check_sides(r) || !comparing_start(&r->comparing))
        return EXIT_USAGE;

    for (size_t i = 0; i < r->count; i++)
        if (!add_recording(r, i))
            return EXIT_TROUBLE;
    return comparing_finish(&r->comparing);
}

int cli_diff(int argc, char **argv)
{
    struct request r = {.reading.is_of_several = true,
                        .recordings = calloc(argc, sizeof *r.recordings)};
    int status = r.recordings ? run(&r, argc, argv) : cli_fail(EXIT_TROUBLE, "out of memory");
    ownperf_comparison_free(r.comparing.comparison);
    free(r.recordings);
    return status;
}
