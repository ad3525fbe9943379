/* Deciding which code of a module is one function, and naming each.
 *
 * Namesakes are different functions with one plain name: overloads, static functions of several
 * files, lambdas. A function is shown by its plain name unless a namesake was sampled too. Then
 * each gets the shortest qualifier that differs: its parameters, its file, or its line. */
#pragma once

#include "analysis/profile.h"
#include "symbols/lines.h"

/* A function as one frame has it. */
struct frame_function {
    const char *symbol;
    const char *source, *aliases; /* as recorded; NULL or "" if none */
    const char *file;             /* of the line that the frame is on: the profile's string */
    struct definition definition;
    bool is_inlined;
};

/* The functions of one module. It starts zeroed, but for the first two. */
struct namesakes {
    struct ownperf_profile *profile;
    uint32_t module;
    VEC(struct candidate) candidates;
    struct intern keys; /* one for each candidate, with the same number */
    struct intern texts;
    struct map names_by_symbol;
};

/* Sets *number to stand for the function until namesakes_finish(). */
int namesakes_add(struct namesakes *namesakes, const struct frame_function *function,
                  uint32_t *number);

/* Add the functions to the profile. Its lines from `first_line` on have those numbers, and get the
 * functions' indices in their place. */
int namesakes_finish(struct namesakes *namesakes, size_t first_line);

void namesakes_free(struct namesakes *namesakes);
