/* The options and the loading that `report`, `export` and `diff` share. */
#pragma once

#include "cli.h"

enum {
    PATTERNS_MAX = 1 << 15 /* bytes; one name in C++ may have thousands */
};

struct reading {
    struct ownperf_load_options options;
    char threads[CLI_LIST_MAX], processes[CLI_LIST_MAX], labels[CLI_LIST_MAX];
    char source_map[CLI_LIST_MAX];
    char focus[PATTERNS_MAX], hide[PATTERNS_MAX];
    bool is_of_several; /* recordings, so that an error must say which */
};

/* Take what cli_getopt() returned, if the subcommand's own options do not have it. Returns 0 or
 * an exit status. */
int reading_option(struct reading *reading, int option, char **argv);

/* Load the recording that the remaining arguments name. Returns 0 or an exit status. */
int reading_load(struct reading *reading, int argc, char **argv, struct ownperf_profile **profile);

/* The same, of the one given. */
int reading_load_directory(const struct reading *reading, const char *directory,
                           struct ownperf_profile **profile);

/* The one argument left after the options, or the default. NULL, after a message, if there are
 * more. */
const char *reading_directory(int argc, char **argv);

/* Write a file's name as the user would have to type it in a shell. */
void print_path(const char *path, FILE *out);

/* Write a report to standard error, after `prefix`. If it cannot be made, say only why, and return
 * false. */
bool print_summary(const struct ownperf_profile *profile,
                   const struct ownperf_report_options *options, const char *prefix);
