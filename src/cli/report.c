#include <getopt.h>
#include <limits.h>
#include <sys/stat.h>

#include "reading.h"

static const char help[] =
    "Usage: ownperf report [DIR] [OPTIONS]\n"
    "Shows where the time went in a recording (default: " DEFAULT_DIRECTORY ").\n\n"
    "      --spans           spans' times and counters, and tracepoints' counts\n"
    "      --syscalls        a table by system call, and the slowest calls\n"
    "      --functions       self and total time by function\n"
    "      --by WHAT         a table by function (the same), line, file, module or program\n"
    "      --tree            the call tree\n"
    "      --processes       the process tree, with command lines and times\n"
    "      --threads         the threads\n"
    "      --labels          time by label\n"
    "      --slow[=NAME]     why the slowest spans were slow, beside typical ones;\n"
    "                        NAME may also choose by field, as in id=7\n"
    "      --tracepoints     every tracepoint in the program, on or off\n"
    "  -f, --function NAME   one function's tree of callers, its callees and hot lines\n"
    "      --all             all down to --labels, with standard libraries and full accounting\n"
    "  Without any of these: one screen, which leads with the program's own code.\n\n"
    "  -n, --rows N          rows in a table (default: 20, or 8 on the one screen)\n"
    "      --min-percent P   leave smaller branches out of trees (default: 1)\n"
    "      --json            write JSON\n" READING_HELP;

enum {
    OPTION_FLAG = 0x100000, /* plus the report's flag */
    OPTION_MIN_PERCENT = 0x2000,
    OPTION_BY,
};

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
    if (option == OPTION_FLAG + OWNPERF_REPORT_SLOW)
        report->span = optarg ?: spaced_span_name(argv);
    if (option > OPTION_FLAG)
        report->flags |= option - OPTION_FLAG;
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
    static const struct option options[] = {
        {"functions", no_argument, NULL, OPTION_FLAG + OWNPERF_REPORT_FUNCTIONS},
        {"by", required_argument, NULL, OPTION_BY},
        {"tree", no_argument, NULL, OPTION_FLAG + OWNPERF_REPORT_TREE},
        {"processes", no_argument, NULL, OPTION_FLAG + OWNPERF_REPORT_PROCESSES},
        {"threads", no_argument, NULL, OPTION_FLAG + OWNPERF_REPORT_THREADS},
        {"labels", no_argument, NULL, OPTION_FLAG + OWNPERF_REPORT_LABELS},
        {"spans", no_argument, NULL, OPTION_FLAG + OWNPERF_REPORT_TRACES},
        {"slow", optional_argument, NULL, OPTION_FLAG + OWNPERF_REPORT_SLOW},
        {"tracepoints", no_argument, NULL, OPTION_FLAG + OWNPERF_REPORT_SITES},
        {"syscalls", no_argument, NULL, OPTION_FLAG + OWNPERF_REPORT_SYSCALLS},
        {"all", no_argument, NULL, OPTION_FLAG + OWNPERF_REPORT_ALL},
        {"json", no_argument, NULL, OPTION_FLAG + OWNPERF_REPORT_JSON},
        {"function", required_argument, NULL, 'f'},
        {"rows", required_argument, NULL, 'n'},
        {"min-percent", required_argument, NULL, OPTION_MIN_PERCENT},
        {"help", no_argument, NULL, 'h'},
        READING_OPTIONS,
        {0},
    };
    struct ownperf_report_options report = {.size = sizeof report};
    struct reading reading = {0};
    int status = 0;
    for (int option; !status && (option = cli_getopt(argc, argv, ":f:n:h", options)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        status = take_option(&report, &reading, option, argv);
    }

    struct ownperf_profile *profile = NULL;
    status = status ?: reading_load(&reading, argc, argv, &profile);
    if (!status && ownperf_profile_report(profile, &report, stdout))
        status = cli_fail(1, "%s", ownperf_error());
    ownperf_profile_free(profile);
    return status;
}
