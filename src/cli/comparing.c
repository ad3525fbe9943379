#include "comparing.h"

#include <errno.h>
#include <limits.h>

/* The flag of the comparison that an option sets, or 0. */
static uint64_t flag_of(int option)
{
    switch (option) {
    case OPTION_JSON:
        return OWNPERF_DIFF_JSON;
    case OPTION_MARKDOWN:
        return OWNPERF_DIFF_MARKDOWN;
    case OPTION_TOTALS:
        return OWNPERF_DIFF_TOTALS;
    case OPTION_SHARES:
        return OWNPERF_DIFF_SHARES;
    case OPTION_TOGETHER:
        return OWNPERF_DIFF_TOGETHER;
    default:
        return 0;
    }
}

bool comparing_has_option(int option)
{
    return option == OPTION_THRESHOLD || option == 'o' || option == 'n' || flag_of(option);
}

bool comparing_take_option(struct comparing *c, int option)
{
    long rows;
    switch (option) {
    case OPTION_THRESHOLD:
        if (!cli_percent("--threshold", optarg, 10000, &c->options.threshold))
            return false;
        c->options.threshold = c->options.threshold ?: -1;
        return true;
    case 'o':
        if (c->output_count == OUTPUTS_MAX)
            return cli_fail(false, "-o may be given at most %d times.", OUTPUTS_MAX);
        cli_allow_repeats();
        c->outputs[c->output_count++] = cli_output_name(optarg);
        return true;
    case 'n':
        if (!cli_integer("-n", optarg, 1, INT_MAX, &rows))
            return false;
        c->options.rows = rows;
        return true;
    default:
        c->options.flags |= flag_of(option);
        return true;
    }
}

bool comparing_start(struct comparing *c)
{
    c->options.size = sizeof c->options;
    if (ownperf_comparison_new(&c->options, &c->comparison))
        return cli_fail(false, "%s", ownperf_error());
    /* With no runs yet this writes nothing, but it does refuse an unknown extension. */
    for (size_t i = 0; i < c->output_count; i++)
        if (ownperf_comparison_save(c->comparison, c->outputs[i]) != -ENODATA)
            return cli_fail(false, "%s", ownperf_error());
    return true;
}

int comparing_finish(const struct comparing *c)
{
    int outcome = ownperf_comparison_report(c->comparison, stdout);
    if (outcome < 0)
        return cli_fail(EXIT_TROUBLE, "%s", ownperf_error());

    int status = c->options.threshold != 0 ? outcome : 0;
    for (size_t i = 0; i < c->output_count; i++)
        if (ownperf_comparison_save(c->comparison, c->outputs[i]))
            status = cli_fail(EXIT_TROUBLE, "%s", ownperf_error());
        else
            fprintf(stderr, "Wrote %s.\n", c->outputs[i]);
    return status;
}
