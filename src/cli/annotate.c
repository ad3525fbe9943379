#include <getopt.h>
#include <sys/stat.h>

#include "reading.h"

static bool is_recording(const char *path)
{
    char metadata[4096];
    struct stat st;
    snprintf(metadata, sizeof metadata, "%s/metadata", path);
    return stat(metadata, &st) == 0;
}

int cli_annotate(int argc, char **argv)
{
    struct reading reading = {0};
    double min_percent = 1;
    bool shows_all = false;
    int status = 0;
    for (int option; !status && (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
        if (option == OPTION_ALL)
            shows_all = true;
        else if (option == OPTION_MIN_PERCENT)
            status = cli_percent("--min-percent", optarg, 100, &min_percent) ? 0 : EXIT_USAGE;
        else
            status = reading_option(&reading, option, argv);
    }
    if (status)
        return status;
    int count = argc - optind;
    if (count == 0 ||
        (count == 1 && is_recording(argv[optind]) && !is_recording(DEFAULT_DIRECTORY)))
        return cli_fail(EXIT_USAGE, "annotate needs a function's name. `ownperf report` lists the "
                                    "hottest.");
    if (count > 2)
        return cli_fail(EXIT_USAGE, "annotate takes one recording and one function. Put a name "
                                    "that has spaces in quotation marks.");

    struct ownperf_profile *profile = NULL;
    const char *directory = count == 2 ? argv[optind] : DEFAULT_DIRECTORY;
    status = reading_load_directory(&reading, directory, &profile);
    if (!status &&
        ownperf_profile_annotate(profile, argv[argc - 1], shows_all ? 0 : min_percent, stdout))
        status = cli_fail(1, "%s", ownperf_error());
    ownperf_profile_free(profile);
    return status;
}
