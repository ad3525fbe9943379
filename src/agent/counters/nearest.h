/* Finding the name that a mistyped one was meant to be. */
#pragma once

#include <stddef.h>

enum {
    NEAREST_NAME_MAX = 128
};

/* Set `wanted` and zero the rest. */
struct nearest {
    const char *wanted;
    size_t distance;
    char best[NEAREST_NAME_MAX];
    char advice[NEAREST_NAME_MAX + 32];
};

/* A name_visitor whose context is a struct nearest. Returns 0. */
int nearest_offer(const char *name, void *nearest);

/* " Did you mean ...?", or "" if nothing came close. */
const char *nearest_advice(struct nearest *nearest);
