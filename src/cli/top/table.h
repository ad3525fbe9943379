/* A table is the answer to a query about the window: its rows, and the text of each. The screen and
 * the plain output show the same. */
#pragma once

#include "period.h"

/* What is added up. Without --wall there are only the sampler's own samples, of CPU time or of the
 * event that was chosen. */
enum measure {
    MEASURE_SAMPLED,
    MEASURE_OFF_CPU,
    MEASURE_WALL,
    MEASURES
};

enum {
    FILTER_MAX = 64,
    LINE_MAX_BYTES = 2048,
};

/* The strings are names as a period has them. */
struct query {
    enum grouping by;
    enum measure measure;
    const char *event; /* that is sampled; NULL for CPU time */
    bool sorts_by_total;
    char filter[FILTER_MAX]; /* keep the rows that contain this, in any letter case */
    char *function;          /* if set, the table is of its callers and callees */
    char *scope;             /* if set, only the samples of this program, process, thread or unit */
    enum grouping scope_by;
};

enum section {
    SECTION_MAIN,
    SECTION_CALLERS,
    SECTION_CALLEES,
    SECTIONS
};

struct row {
    enum section section;
    const struct entry *entry; /* NULL for the section's heading */
    size_t left_out;           /* of a heading: how many of its rows there was no room for */
};

/* It refers to the window's periods, so build it again when they change. A zeroed one is empty. */
struct table {
    struct entries sections[SECTIONS];
    struct row *rows;
    size_t count;
    uint64_t weight; /* of the scope, which is 100 % */
    bool is_count;   /* of events, and not time */
};

extern const char *const grouping_names[GROUPINGS];
extern const char *const measure_names[MEASURES];

/* No more than `callers_max` callers are listed, so that callees stay in sight. False when out of
 * memory. */
bool table_build(struct table *table, const struct window *window, const struct query *query,
                 size_t callers_max);
void table_free(struct table *table);

/* Each of these writes one line, without its newline. */
void format_row(const struct table *table, const struct query *query, const struct row *row,
                char line[LINE_MAX_BYTES]);
void format_query(const struct query *query, char line[LINE_MAX_BYTES]);
void format_figures(const struct window *window, char line[LINE_MAX_BYTES]);

/* The figures, the query and the first `rows` rows. */
void table_print(const struct table *table, const struct window *window, const struct query *query,
                 size_t rows, FILE *out);
