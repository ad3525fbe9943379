/* The interactive screen: what it shows, and what each key does. */
#pragma once

#include "table.h"

enum {
    PAGES_MAX = 32
};

/* Enter opens a page, and Escape goes back to the one before. */
struct page {
    struct query query;
    /* The row that the user chose, which the cursor follows as rows change places; or NULL. */
    char *chosen;
    enum section chosen_section;
    size_t cursor, first_shown;
};

/* Set the first five fields and the first page's query. */
struct screen {
    const char *target;
    const struct window *window;
    struct ownperf_profile *profile; /* running, with a history */
    bool has_waits, has_units;

    struct page pages[PAGES_MAX];
    size_t depth; /* the index of the page that is shown */
    struct table table;
    bool is_table_current; /* clear it when the window changes */
    size_t rows_shown;
    bool is_paused, is_typing, shows_help;
    char message[LINE_MAX_BYTES]; /* in place of the list of keys, until the next key */
};

/* Returns false if the key is the one to quit. Draw again after each. */
bool screen_take_key(struct screen *screen, int key);

/* False when out of memory. */
bool screen_draw(struct screen *screen);

void screen_free(struct screen *screen);
