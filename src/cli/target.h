/* The options that name something that is running already, for every subcommand that takes one. */
#pragma once

#include "cli.h"

enum {
    CLI_TARGET_NAME_MAX = 160,
};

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
