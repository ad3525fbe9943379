/* ownperf decode: what the kernel did inside each system call, from an Intel PT trace. */
#include <errno.h>
#include <string.h>

#include "reading.h"

struct job {
    struct reading reading;
    struct ownperf_decode_options options;
    const char *path;
    char calls[CLI_LIST_MAX];
};

static int take_view(struct job *job, enum ownperf_decode_view view)
{
    if (job->options.view && job->options.view != view)
        return cli_fail(EXIT_USAGE, "give either --instructions or --packets, not both.");
    job->options.view = view;
    return 0;
}

static int take_option(struct job *job, int option, char **argv)
{
    double seconds = 0;
    long jobs = 0;
    bool good = true;
    switch (option) {
    case OPTION_INSTRUCTIONS:
        return take_view(job, OWNPERF_DECODE_INSTRUCTIONS);
    case OPTION_PACKETS:
        return take_view(job, OWNPERF_DECODE_PACKETS);
    case OPTION_SYSCALLS:
        good = cli_append(&job->options.calls, job->calls, optarg);
        break;
    case OPTION_SYSCALL_MIN:
        good = cli_seconds("--syscall-min", optarg, &seconds);
        job->options.min_duration = (uint64_t)(seconds * 1e9 + 0.5);
        break;
    case OPTION_ALL:
        job->options.flags |= OWNPERF_DECODE_OUTSIDE_CALLS;
        break;
    case OPTION_JSON:
        job->options.format = OWNPERF_DECODE_JSON;
        break;
    case 'o':
        job->path = cli_output_name(optarg);
        break;
    case 'j':
        good = cli_integer("-j", optarg, 1, OWNPERF_DECODE_JOBS_MAX, &jobs);
        job->options.jobs = jobs;
        break;
    default:
        return reading_option(&job->reading, option, argv);
    }
    return good ? 0 : EXIT_USAGE;
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && !strcasecmp(text + strlen(text) - strlen(end), end);
}

/* The file shows the kernel's code and addresses, so a new one is its owner's alone. */
static int decode_to_file(struct job *job, const struct ownperf_profile *profile)
{
    struct ownperf_output *file;
    FILE *out;
    if (ownperf_output_open(job->path, OWNPERF_OUTPUT_PRIVATE, &file, &out))
        return cli_fail(1, "%s", ownperf_error());

    int err = ownperf_profile_decode(profile, &job->options, out);
    int status = err ? cli_fail(1, "%s", ownperf_error()) : 0;
    /* Of a damaged trace, all that could be decoded is worth having. */
    bool is_useful = !err || (err == -EBADMSG && ftell(out));
    if (ownperf_output_close(file, is_useful))
        return cli_fail(1, "%s", ownperf_error());
    return status;
}

static int decode(struct job *job, const struct ownperf_profile *profile)
{
    struct ownperf_profile_info info = {.size = sizeof info};
    if (ownperf_profile_describe(profile, &info) == 0 && info.missing)
        cli_fail(0, "the recording is incomplete: %s", info.missing);
    if (!job->path)
        return ownperf_profile_decode(profile, &job->options, stdout)
                   ? cli_fail(1, "%s", ownperf_error())
                   : 0;
    if (ends_with(job->path, ".json"))
        job->options.format =
            ends_with(job->path, ".trace.json") ? OWNPERF_DECODE_TIMELINE : OWNPERF_DECODE_JSON;
    return decode_to_file(job, profile);
}

int cli_decode(int argc, char **argv)
{
    struct job job = {.reading.options.flags = OWNPERF_LOAD_NO_DEBUG_INFO,
                      .options.size = sizeof job.options};
    int status = 0;
    for (int option; !status && (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
        status = take_option(&job, option, argv);
    }

    struct ownperf_profile *profile = NULL;
    status = status ?: reading_load(&job.reading, argc, argv, &profile);
    status = status ?: decode(&job, profile);
    ownperf_profile_free(profile);
    return status;
}
