#include <getopt.h>

#include "reading.h"

#define DEFAULT_FILE "perf.data"

static const char help[] =
    "Usage: ownperf import [FILE] [-o DIR]\n"
    "Makes a recording out of a file from `perf record` (default: " DEFAULT_FILE ").\n"
    "Each event in it becomes a measure.\n\n"
    "  -o, --output DIR  where to write the recording (default: " DEFAULT_DIRECTORY ")\n";

static void print_import_summary(const char *directory)
{
    struct ownperf_load_options load = {sizeof load, .flags = OWNPERF_LOAD_FOR_SUMMARY};
    struct ownperf_report_options report = {
        sizeof report, OWNPERF_REPORT_SUMMARY | OWNPERF_REPORT_FUNCTIONS, .rows = 5};
    struct ownperf_profile *profile;
    if (ownperf_profile_load(directory, &load, &profile)) {
        cli_fail(0, "cannot sum the recording up: %s", ownperf_error());
        return;
    }
    print_summary(profile, &report, "ownperf: ");
    ownperf_profile_free(profile);
    fputs("\nNext: ownperf report ", stderr);
    print_path(directory, stderr);
    fputc('\n', stderr);
}

int cli_import(int argc, char **argv)
{
    static const struct option options[] = {
        {"output", required_argument, NULL, 'o'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const char *directory = DEFAULT_DIRECTORY;
    for (int option; (option = cli_getopt(argc, argv, ":o:h", options)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        if (option != 'o')
            return cli_bad_option(EXIT_USAGE, option, argv);
        directory = optarg;
    }
    if (argc - optind > 1)
        return cli_fail(EXIT_USAGE, "import takes one file. Name the recording with -o.");

    if (ownperf_recording_import(optind < argc ? argv[optind] : DEFAULT_FILE, directory))
        return cli_fail(1, "%s", ownperf_error());
    print_import_summary(directory);
    return 0;
}
