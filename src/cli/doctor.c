#include <getopt.h>

#include "cli.h"
#include "self_test.h"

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
    bool tests = false;
    for (int option; (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
        if (option != OPTION_TEST)
            return cli_bad_option(EXIT_USAGE, option, argv);
        tests = true;
    }
    if (optind < argc)
        return cli_fail(EXIT_USAGE, "doctor takes no arguments.");
    if (tests)
        return self_test_all();
    return ownperf_doctor_visit(print_finding, NULL) ? cli_fail(1, "%s", ownperf_error()) : 0;
}
