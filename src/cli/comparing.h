/* The options, the output and the exit statuses that `diff` and `compare` share. */
#pragma once

#include "cli.h"

enum {
    EXIT_TROUBLE = 2, /* as for diff(1) */
    OUTPUTS_MAX = 8,

    OPTION_THRESHOLD = 0x2000,
    OPTION_FLAG = 0x100000, /* plus one of the comparison's flags */
};

/* clang-format off */
#define COMPARING_OPTIONS                                               \
    {"threshold", required_argument, NULL, OPTION_THRESHOLD},           \
    {"output", required_argument, NULL, 'o'},                           \
    {"rows", required_argument, NULL, 'n'},                             \
    {"json", no_argument, NULL, OPTION_FLAG + OWNPERF_DIFF_JSON},       \
    {"markdown", no_argument, NULL, OPTION_FLAG + OWNPERF_DIFF_MARKDOWN}
/* clang-format on */

#define COMPARING_STATUS_HELP                                                                    \
    "With --threshold, exits with 0 for a pass, 1 for a regression, 2 for a failure, and 3 if\n" \
    "it cannot tell.\n\n"

#define COMPARING_OUTPUT_HELP                                                               \
    "  -o, --output FILE     also write .md, .json, or a flame graph as .html or .folded\n" \
    "  -n, --rows N          the most rows in a table\n"                                    \
    "      --json            write JSON\n"                                                  \
    "      --markdown        write Markdown, as for a pull request\n"

struct comparing {
    struct ownperf_diff_options options;
    const char *outputs[OUTPUTS_MAX];
    size_t output_count;
    struct ownperf_comparison *comparison; /* for the subcommand to free */
};

bool comparing_has_option(int option);

/* Each of these two is false, after a message, on failure. */
bool comparing_take_option(struct comparing *comparing, int option);

/* Make the comparison, and check what can be checked before any work is done. */
bool comparing_start(struct comparing *comparing);

/* Write the report and the files. Returns the status to exit with. */
int comparing_finish(const struct comparing *comparing);
