/* The options that name something that is running already, for every subcommand that takes one. */
#pragma once

#include "cli.h"

enum {
    OPTION_TARGET_CGROUP = 0x4200,
    OPTION_TARGET_NO_CHILDREN,
    CLI_TARGET_NAME_MAX = 160,
};

#define TARGET_LETTERS "p:a"

/* clang-format off */
#define TARGET_OPTIONS                                         \
    {"pid", required_argument, NULL, 'p'},                     \
    {"cgroup", required_argument, NULL, OPTION_TARGET_CGROUP}, \
    {"all", no_argument, NULL, 'a'},                           \
    {"no-children", no_argument, NULL, OPTION_TARGET_NO_CHILDREN}
/* clang-format on */

#define TARGET_HELP                                                                          \
    "  -p, --pid PID          running processes and their descendants: IDs or names, with\n" \
    "                         commas between\n"                                              \
    "      --no-children      with -p, leave out the descendants\n"                          \
    "      --cgroup PATH      a cgroup, such as a service's or a container's (needs root)\n" \
    "  -a, --all              the whole machine (needs root)\n"

/* A zeroed one names nothing. */
struct cli_target {
    struct ownperf_target target;
    char processes[CLI_LIST_MAX];
};

bool cli_target_has_option(int option);

/* This and cli_target_check() return false after a message. */
bool cli_target_take_option(struct cli_target *target, int option);

/* Once all options are taken: refuse those that do not go together. */
bool cli_target_check(const struct cli_target *target);

bool cli_target_is_given(const struct cli_target *target);

/* Such as "process 12", "the cgroup /a" or "the machine". Returns `text`. */
const char *cli_target_name(const struct cli_target *target, char text[CLI_TARGET_NAME_MAX]);
