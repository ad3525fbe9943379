#include <getopt.h>

#include "cli.h"

static const char help[] =
    "Usage: ownperf doctor\n"
    "Shows what works on this machine for this user, and what would change it.\n";

static int print_finding(void *context, const struct ownperf_finding *finding)
{
    static const char *const verdicts[] = {[OWNPERF_VERDICT_WORKS] = "ok",
                                           [OWNPERF_VERDICT_LIMITED] = "limited",
                                           [OWNPERF_VERDICT_UNAVAILABLE] = "no"};
    (void)context;
    printf("%-8s %-18s %s\n", verdicts[finding->verdict], finding->feature, finding->detail);
    if (*finding->remedy)
        printf("%27s fix: %s\n", "", finding->remedy);
    return 0;
}

int cli_doctor(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int option = cli_getopt(argc, argv, ":h", options);
    if (option != -1)
        return option == 'h' ? fputs(help, stdout) < 0 : cli_bad_option(EXIT_USAGE, option, argv);
    if (optind < argc)
        return cli_fail(EXIT_USAGE, "doctor takes no arguments.");
    return ownperf_doctor_visit(print_finding, NULL) ? cli_fail(1, "%s", ownperf_error()) : 0;
}
