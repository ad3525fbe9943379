#include <getopt.h>
#include <limits.h>
#include <sys/stat.h>

#include "reading.h"

/* The flag of the report that an option sets, or 0. */
static uint64_t flag_of(int option)
{
    static const struct {
        int option;
        uint64_t flag;
    } flags[] = {
        {OPTION_FUNCTIONS, OWNPERF_REPORT_FUNCTIONS}, {OPTION_TREE, OWNPERF_REPORT_TREE},
        {OPTION_PROCESSES, OWNPERF_REPORT_PROCESSES}, {OPTION_THREADS, OWNPERF_REPORT_THREADS},
        {OPTION_LABELS, OWNPERF_REPORT_LABELS},       {OPTION_SPANS, OWNPERF_REPORT_TRACES},
        {OPTION_SLOW, OWNPERF_REPORT_SLOW},           {OPTION_TRACEPOINTS, OWNPERF_REPORT_SITES},
        {OPTION_SYSCALLS, OWNPERF_REPORT_SYSCALLS},   {OPTION_ALL, OWNPERF_REPORT_ALL},
        {OPTION_JSON, OWNPERF_REPORT_JSON},
    };
    for (size_t i = 0; i < CLI_COUNT(flags); i++)
        if (flags[i].option == option)
            return flags[i].flag;
    return 0;
}

static bool take_percent(double *percent)
{
    if (!cli_percent("--min-percent", optarg, 100, percent))
        return false;
    *percent = *percent ?: -1;
    return true;
}

static bool take_grouping(uint64_t *flags)
{
    static const char *const names[] = {"function", "line", "file", "module", "program"};
    static const uint64_t sections[] = {OWNPERF_REPORT_FUNCTIONS, OWNPERF_REPORT_LINES,
                                        OWNPERF_REPORT_FILES, OWNPERF_REPORT_MODULES,
                                        OWNPERF_REPORT_PROGRAMS};
    int found = cli_keyword(optarg, names, CLI_COUNT(names));
    if (found < 0)
        return cli_fail(false, "--by takes function, line, file, module or program, not \"%s\".",
                        optarg);
    cli_allow_repeats();
    *flags |= sections[found];
    return true;
}

/* A word after a bare --slow is its value, unless it is a directory, and so the recording. */
static const char *spaced_span_name(char **argv)
{
    const char *word = argv[optind];
    struct stat st;
    if (!word || *word == '-' || (stat(word, &st) == 0 && S_ISDIR(st.st_mode)))
        return NULL;
    return argv[optind++];
}

static int take_option(struct ownperf_report_options *report, struct reading *reading, int option,
                       char **argv)
{
    long rows;
    if (option == OPTION_SLOW)
        report->span = optarg ?: spaced_span_name(argv);
    if (flag_of(option))
        report->flags |= flag_of(option);
    else if (option == 'f')
        report->function = optarg;
    else if (option == OPTION_BY)
        return take_grouping(&report->flags) ? 0 : EXIT_USAGE;
    else if (option == OPTION_MIN_PERCENT)
        return take_percent(&report->min_percent) ? 0 : EXIT_USAGE;
    else if (option != 'n')
        return reading_option(reading, option, argv);
    else if (cli_integer("-n", optarg, 1, INT_MAX, &rows))
        report->rows = rows;
    else
        return EXIT_USAGE;
    return 0;
}

int cli_report(int argc, char **argv)
{
    struct ownperf_report_options report = {.size = sizeof report};
    struct reading reading = {0};
    int status = 0;
    for (int option; !status && (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
        status = take_option(&report, &reading, option, argv);
    }

    struct ownperf_profile *profile = NULL;
    status = status ?: reading_load(&reading, argc, argv, &profile);
    if (!status && ownperf_profile_report(profile, &report, stdout))
        status = cli_fail(1, "%s", ownperf_error());
    ownperf_profile_free(profile);
    return status;
}
