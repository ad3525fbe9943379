/* Choosing names by a list such as "net.*, /^disk\.(read|write)$/, !net.poll", in any letter case.
 * The last item that matches decides. A list that begins with an exclusion starts from all. */
#pragma once

#include <stdbool.h>

enum {
    PATTERNS_TEXT_MAX = 4096 /* with the NUL */
};

struct patterns;

int patterns_parse(const char *text, struct patterns **patterns);
bool patterns_match(const struct patterns *patterns, const char *name);

/* The same for a thread's name, of which the kernel keeps only the first 15 bytes. */
bool patterns_match_thread(const struct patterns *patterns, const char *name);

/* Accepts NULL. */
void patterns_free(struct patterns *patterns);

/* Whether the text would parse. */
int patterns_check(const char *text);
