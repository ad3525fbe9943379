/* Tables that are described once, and written for a terminal, as Markdown or as JSON.
 *
 * A table is described by the function that puts one of its rows. Each cell comes with its column:
 *
 *     table_begin(t, "threads", "thread");
 *     vec_each (thread, &threads) {
 *         table_begin_row(t, NULL);
 *         table_string(t, thread->name, "name");
 *         table_number(t, thread->tid, "tid", "TID", 9);
 *         table_number(t, thread->time, "time_ns", "time", 10, CELL_DURATION);
 *         table_end_labelled_row(t, thread->name);
 *     }
 *     table_end(t);
 *
 * JSON has the cells that have a key, and text has those that have a heading. In text a row ends
 * with its label, which is free text, and the headings are printed above the first row. */
#pragma once

#include "analysis/measures.h"
#include "output/json_writer.h"

enum cell_unit {
    CELL_PLAIN,
    CELL_DURATION,  /* nanoseconds. Text chooses a unit that fits: "1.50 ms". */
    CELL_SECONDS,   /* given in nanoseconds, and written in seconds */
    CELL_SECONDS_S, /* the same, with an "s" after it in text */
    CELL_PERCENT,   /* a real */
};

struct column {
    const char *key, *heading;
    int width; /* with the space before it; negative to align it to the left */
    enum cell_unit unit;
    int order; /* text sorts the columns by this, and leaves equal ones as they came */

    /* These are about the one cell: */
    bool is_unknown;  /* null in JSON, and empty in text */
    const char *text; /* what text shows in place of the value, or NULL */
    char mark;        /* what text shows right after it, or 0 */
};

enum {
    TABLE_COLUMNS_MAX = 12, /* with a heading */
    CELL_TEXT_MAX = 64,
};

/* Set `out`, and `json` or `is_markdown` for those forms. It serves for one table after another. */
struct table {
    FILE *out;
    struct json_writer *json;
    bool is_markdown;

    const char *label_heading;
    bool has_headings, wants_only_headings;
    size_t cell_count;
    struct cell {
        struct column column;
        char text[CELL_TEXT_MAX];
    } cells[TABLE_COLUMNS_MAX];
};

/* In JSON, an array of rows. `label_heading` may be NULL. */
void table_begin(struct table *t, const char *key, const char *label_heading);

/* In JSON, an object whose rows each have a key. */
void table_begin_keyed(struct table *t, const char *key, const char *label_heading);
void table_end(struct table *t);

/* For a table whose headings are printed even if it has no rows. If this returns true, put any row:
 * only its headings come out. */
bool table_lacks_headings(struct table *t);

void table_begin_row(struct table *t, const char *key);

/* Returns whether the row is now a line of text, which the caller ends by writing its label and a
 * newline to t->out. Not for Markdown. */
bool table_end_row(struct table *t);
void table_end_labelled_row(struct table *t, const char *label);

/* The same for a label that is a name from the program, which Markdown must not interpret. */
void table_end_named_row(struct table *t, const char *name);

/* JSON has the cells between these two in an object of their own. */
void table_begin_group(struct table *t, const char *key);
void table_end_group(struct table *t);

/* Each puts a cell. The arguments after the value are the fields of its struct column. */
#define table_number(t, value, ...) table_put_number(t, value, &(struct column){__VA_ARGS__})
#define table_real(t, value, ...) table_put_real(t, value, &(struct column){__VA_ARGS__})
#define table_string(t, value, ...) table_put_string(t, value, &(struct column){__VA_ARGS__})

void table_put_number(struct table *t, uint64_t value, const struct column *column);
void table_put_real(struct table *t, double value, const struct column *column);
void table_put_string(struct table *t, const char *value, const struct column *column);

/* A cell that only JSON has. */
void table_flag(struct table *t, bool value, const char *key);

/* In text, say that so many rows were left out. */
void table_print_more(const struct table *t, size_t count);

/* With its unit, such as "1.50 ms", "3.00 MiB" or "1234". `lines_up` pads a unit of one letter, for
 * a column. Returns `text`. */
const char *format_amount(enum unit_kind unit, double value, bool lines_up,
                          char text[CELL_TEXT_MAX]);

/* Right-aligned in a column, or just as it is if `width` is 0. */
void print_duration(uint64_t nanoseconds, int width, FILE *out);

static inline double percent_of(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

static inline double in_seconds(uint64_t nanoseconds)
{
    return (double)nanoseconds / 1e9;
}
