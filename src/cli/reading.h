/* The options and the loading that `report`, `export` and `diff` share. */
#pragma once

#include "cli.h"

enum {
    OPTION_THREAD = 0x1000,
    OPTION_PROCESS,
    OPTION_LABEL,
    OPTION_FOCUS,
    OPTION_HIDE,
    OPTION_FROM,
    OPTION_TO,
    OPTION_MEASURE,
    OPTION_SYMBOLS,
    OPTION_NO_DEBUG_INFO,
    OPTION_ARGUMENTS,
    OPTION_SOURCE_MAP,
};

/* clang-format off */
#define READING_OPTIONS                                       \
    {"measure", required_argument, NULL, OPTION_MEASURE},     \
    {"thread", required_argument, NULL, OPTION_THREAD},       \
    {"process", required_argument, NULL, OPTION_PROCESS},     \
    {"label", required_argument, NULL, OPTION_LABEL},         \
    {"focus", required_argument, NULL, OPTION_FOCUS},         \
    {"hide", required_argument, NULL, OPTION_HIDE},           \
    {"from", required_argument, NULL, OPTION_FROM},           \
    {"to", required_argument, NULL, OPTION_TO},               \
    {"symbols", required_argument, NULL, OPTION_SYMBOLS},     \
    {"no-debug-info", no_argument, NULL, OPTION_NO_DEBUG_INFO}

/* For those that write a file to pass on. */
#define ARGUMENTS_OPTION {"arguments", no_argument, NULL, OPTION_ARGUMENTS}

/* For those that read source files. */
#define SOURCE_MAP_OPTION {"source-map", required_argument, NULL, OPTION_SOURCE_MAP}
/* clang-format on */

#define SOURCE_MAP_HELP \
    "      --source-map MAP  where source files are now: OLD=NEW, such as /build=.\n"

#define ARGUMENTS_HELP \
    "      --arguments       put programs' arguments in the file too; they may hold secrets\n"

#define READING_HELP                                                                            \
    "      --measure M       what to add up: cpu, off_cpu, wall, the event of -e;\n"            \
    "                        with --heap peak, live, allocated or allocations;\n"               \
    "                        with --locks lock-wait or lock-blame\n"                            \
    "      --thread LIST     only these threads: IDs or name patterns, with commas\n"           \
    "      --process LIST    only these processes, likewise\n"                                  \
    "      --label LIST      only samples with these labels, such as tenant=acme\n"             \
    "      --focus PATTERN   only stacks with a function or module that has this in its name\n" \
    "      --hide PATTERN    take such functions out of stacks; their callers get their time\n" \
    "      --from TIME       only samples from this time on, such as 1.5 or 200ms\n"            \
    "      --to TIME         only samples before this time\n"                                   \
    "      --symbols DIR     take names and lines from the files there, by build ID\n"          \
    "      --no-debug-info   skip source lines and inlined frames, which is faster\n"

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
