/* The options, the output and the exit statuses that `diff` and `compare` share. */
#pragma once

#include "cli.h"

enum {
    EXIT_TROUBLE = 2, /* as for diff(1) */
    OUTPUTS_MAX = 8,
};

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
