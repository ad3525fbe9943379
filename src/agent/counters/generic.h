/* The names that perf gives to events on every machine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct generic_event {
    const char *name, *alias;
    uint32_t type;
    uint64_t config;
    const char *description;
};

/* Stops at, and returns, the first result other than 0. */
int generic_visit(int (*visit)(const struct generic_event *, void *), void *context);

/* By name or alias, in any letter case. */
bool generic_find(const char *name, uint32_t *type, uint64_t *config);
