/* The kernel's functions: asked for one at a time where that is allowed (kernel_query.h), and else
 * all read from /proc/kallsyms. */
#pragma once

#include <stdio.h>

#include "base/intern.h"
#include "symbols/kernel_query.h"

/* A zeroed one is empty. */
struct kernel_symbols {
    struct symtab table; /* all of them, or those that have been asked for so far */
    uint64_t text_start; /* 0: the kernel hides its addresses from this user */
    VEC(char) names;     /* of those that were read */

    struct kernel_query query;
    struct intern answered_names;
    struct symbol latest_answer;
};

/* Prepare to name the running kernel's functions. */
int kernel_symbols_read(struct kernel_symbols *kernel);

/* Fill the table from a copy of /proc/kallsyms. */
int kernel_symbols_parse(struct kernel_symbols *kernel, FILE *file);

/* The function that holds an address, or NULL. It lasts until the next call. */
const struct symbol *kernel_symbols_find(struct kernel_symbols *kernel, uint64_t address);

void kernel_symbols_free(struct kernel_symbols *kernel);
