/* The library's one way to write JSON. Values go out as they are given, so memory stays flat.
 *
 *     struct json_writer j;
 *     json_start(&j, out, 0);
 *     json_open_object(&j, NULL);
 *     json_put_string(&j, "name", name);
 *     json_close(&j);
 *     json_finish(&j);
 *
 * `key` names a member of an object, and is NULL anywhere else. Keys and strings may hold any
 * bytes: they are made printable as by text_printable(), and escaped. Nothing here can fail but
 * the stream, in which errors are left. */
#pragma once

#include "events/tracepoint.h"
#include "output/text_buffer.h"

enum json_style {
    JSON_STYLE_INDENTED = 1, /* a line for each value */
    JSON_STYLE_IN_HTML = 2,  /* with no "<", so that nothing can end a script element */
};

struct json_writer {
    unsigned style;
    int digits;       /* the significant digits of reals: 17, unless it is changed */
    int depth;        /* at most 64 */
    uint64_t objects; /* a bit for each open level, innermost lowest: an object, or an array */
    bool has_items;   /* the innermost level has */
    bool wants_newline;
    struct text_buffer text;
};

void json_start(struct json_writer *j, FILE *out, unsigned style);

/* Pass what is buffered on to the stream, before anything else writes to it. */
void json_flush(struct json_writer *j);

/* Close all that is open, end the last line, and flush. */
void json_finish(struct json_writer *j);

void json_open_object(struct json_writer *j, const char *key);
void json_open_array(struct json_writer *j, const char *key);
void json_close(struct json_writer *j);

/* Begin the next value or closing bracket on a new line, in a style that has none of its own. */
void json_newline(struct json_writer *j);

void json_put_null(struct json_writer *j, const char *key);
void json_put_bool(struct json_writer *j, const char *key, bool value);
void json_put_unsigned(struct json_writer *j, const char *key, uint64_t value);
void json_put_signed(struct json_writer *j, const char *key, int64_t value);

/* null if it is not finite. */
void json_put_real(struct json_writer *j, const char *key, double value);

/* Exactly, with three decimals. */
void json_put_microseconds(struct json_writer *j, const char *key, uint64_t nanoseconds);

/* null if it is NULL. */
void json_put_string(struct json_writer *j, const char *key, const char *text);

/* An array with a string for each line. */
void json_put_lines(struct json_writer *j, const char *key, const char *text);

/* A string in parts. */
void json_open_string(struct json_writer *j, const char *key);
void json_add_text(struct json_writer *j, const char *text);
void json_add_unsigned(struct json_writer *j, uint64_t value);
void json_add_line_break(struct json_writer *j);
void json_close_string(struct json_writer *j);

/* A field of a traced event. */
void json_put_field(struct json_writer *j, const char *key, int type, struct field_value value);

/* The program's own fields with their values in JSON, as in `id=7 path="/items"`. */
void json_print_own_fields(FILE *out, const struct traced *event);

/* Items of an array can be written apart, as on another thread, and put in their place later. For
 * that, start a writer that is zeroed or has served so before. Its text grows in memory. */
void json_start_items(struct json_writer *items);
void json_put_items(struct json_writer *j, const struct json_writer *items);

/* For the hottest loops: begin an item of an array on a new line, and return room for it. The
 * caller writes valid JSON there, and passes its end to text_commit(). */
static inline char *json_begin_line(struct json_writer *j)
{
    char *at = text_reserve(&j->text);
    *at = ',';
    at += j->has_items;
    j->has_items = true;
    return put_literal(at, "\n");
}
