#include <getopt.h>

#include "reading.h"

#define DEFAULT_FILE "perf.data"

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
    const char *directory = DEFAULT_DIRECTORY;
    for (int option; (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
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
