#include <getopt.h>
#include <limits.h>

#include "reading.h"

static const char help[] =
    "Usage: ownperf diff OLD NEW [OPTIONS]\n"
    "Compares two recordings by function and by span, and tells real changes from noise.\n"
    "Exits with 1 for a regression past --threshold, 2 for a failure, and otherwise 0.\n\n"
    "      --threshold P     fail if a real change adds P % to the total, or to a span\n"
    "      --noise P         how far the machine alone may move a function (default: 30)\n"
    "      --totals          compare times: both did the same work (default for whole commands)\n"
    "      --shares          compare shares of the total (default otherwise)\n"
    "  -o, --output FILE     also write a differential flame graph: .html or .folded\n"
    "  -n, --rows N          rows in a table (default: 20)\n"
    "      --json            write JSON\n" ARGUMENTS_HELP READING_HELP;

enum {
    EXIT_REGRESSED = 1,
    EXIT_TROUBLE = 2, /* as for diff(1) */

    OPTION_FLAG = 0x100000, /* plus the comparison's flag */
    OPTION_THRESHOLD = 0x2000,
    OPTION_NOISE,
};

struct request {
    struct ownperf_diff_options options;
    struct reading reading;
    const char *path;
    bool has_threshold;
};

static bool take_option(struct request *r, int option, char **argv)
{
    long rows;
    switch (option) {
    case OPTION_THRESHOLD:
        return r->has_threshold = cli_percent("--threshold", optarg, 10000, &r->options.threshold);
    case OPTION_NOISE:
        if (!cli_percent("--noise", optarg, 1000, &r->options.noise))
            return false;
        r->options.noise = r->options.noise ?: -1;
        return true;
    case 'o':
        r->path = cli_output_name(optarg);
        return true;
    case 'n':
        if (!cli_integer("-n", optarg, 1, INT_MAX, &rows))
            return false;
        r->options.rows = rows;
        return true;
    default:
        if (option < OPTION_FLAG)
            return reading_option(&r->reading, option, argv) == 0;
        r->options.flags |= option - OPTION_FLAG;
        return true;
    }
}

static int compare(const struct request *r, const struct ownperf_profile *before,
                   const struct ownperf_profile *after)
{
    int result = r->path ? ownperf_diff_save(before, after, &r->options, r->path) : 0;
    result = result ?: ownperf_diff_report(before, after, &r->options, stdout);
    if (result < 0)
        return cli_fail(EXIT_TROUBLE, "%s", ownperf_error());
    if (r->path)
        fprintf(stderr, "Wrote %s.\n", r->path);
    return result && r->has_threshold ? EXIT_REGRESSED : 0;
}

int cli_diff(int argc, char **argv)
{
    static const struct option options[] = {
        {"threshold", required_argument, NULL, OPTION_THRESHOLD},
        {"noise", required_argument, NULL, OPTION_NOISE},
        {"totals", no_argument, NULL, OPTION_FLAG + OWNPERF_DIFF_TOTALS},
        {"shares", no_argument, NULL, OPTION_FLAG + OWNPERF_DIFF_SHARES},
        {"json", no_argument, NULL, OPTION_FLAG + OWNPERF_DIFF_JSON},
        {"output", required_argument, NULL, 'o'},
        {"rows", required_argument, NULL, 'n'},
        {"help", no_argument, NULL, 'h'},
        ARGUMENTS_OPTION,
        READING_OPTIONS,
        {0},
    };
    struct request r = {.options.size = sizeof r.options};
    for (int option; (option = cli_getopt(argc, argv, ":o:n:h", options)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        if (!take_option(&r, option, argv))
            return EXIT_USAGE;
    }
    if (argc - optind != 2)
        return cli_fail(EXIT_USAGE, "diff takes two recordings: the old one, then the new one.");

    struct ownperf_profile *before = NULL, *after = NULL;
    int status = reading_load_directory(&r.reading, argv[optind], &before) ||
                         reading_load_directory(&r.reading, argv[optind + 1], &after)
                     ? EXIT_TROUBLE
                     : compare(&r, before, after);
    ownperf_profile_free(before);
    ownperf_profile_free(after);
    return status;
}
