#include "output/json_writer.h"

#include <math.h>
#include <unistr.h>

enum {
    DOUBLE_DIGITS = 17,
    FLOAT_DIGITS = 9,
    REAL_TEXT_MAX = 40,
    CHARACTER_TEXT_MAX = sizeof "\\u003c",
};

void json_start(struct json_writer *j, FILE *out, unsigned style)
{
    memset(j, 0, offsetof(struct json_writer, text));
    j->style = style;
    j->digits = DOUBLE_DIGITS;
    text_start(&j->text, out);
}

void json_flush(struct json_writer *j)
{
    text_flush(&j->text);
}

/* Each item follows a comma. */
void json_start_items(struct json_writer *items)
{
    items->digits = DOUBLE_DIGITS;
    items->depth = 1;
    items->has_items = true;
    items->text.size = 0;
}

void json_put_items(struct json_writer *j, const struct json_writer *items)
{
    if (!items->text.size)
        return;
    size_t skipped = !j->has_items;
    json_flush(j);
    fwrite(items->text.at + skipped, 1, items->text.size - skipped, j->text.out);
    j->has_items = true;
}

static void add_raw(struct json_writer *j, const char *text)
{
    text_commit(&j->text, stpcpy(text_reserve(&j->text), text));
}

void json_finish(struct json_writer *j)
{
    while (j->depth > 0)
        json_close(j);
    add_raw(j, "\n");
    json_flush(j);
}

static char *put_character(const struct json_writer *j, char *at, ucs4_t c)
{
    if (c == '<' && j->style & JSON_STYLE_IN_HTML)
        return put_literal(at, "\\u003c");
    if (c == '"' || c == '\\')
        *at++ = '\\';
    else if (c == '\t' || c == '\n' || c == '\r')
        c = ' ';
    else if (c < 0x20 || (c >= 0x7f && c < 0xa0))
        c = 0xfffd;
    return at + u8_uctomb((uint8_t *)at, c, CHARACTER_TEXT_MAX);
}

static void add_escaped(struct json_writer *j, const char *text, size_t size)
{
    const uint8_t *in = (const uint8_t *)text, *end = in + size;
    while (in < end) {
        char *at = text_reserve(&j->text);
        for (int left = TEXT_PIECE_MAX / CHARACTER_TEXT_MAX; left && in < end; left--) {
            if (*in >= ' ' && *in <= '~' && *in != '"' && *in != '\\' && *in != '<') {
                *at++ = (char)*in++;
                continue;
            }
            ucs4_t c;
            in += u8_mbtouc(&c, in, end - in);
            at = put_character(j, at, c);
        }
        text_commit(&j->text, at);
    }
}

void json_newline(struct json_writer *j)
{
    j->wants_newline = true;
}

static char *put_line_break(struct json_writer *j, char *at, bool is_indented)
{
    if (is_indented || j->wants_newline)
        *at++ = '\n';
    j->wants_newline = false;
    return is_indented ? (char *)memset(at, ' ', j->depth) + j->depth : at;
}

/* Returns room for the value. */
static char *begin_value(struct json_writer *j, const char *key)
{
    bool is_indented = j->style & JSON_STYLE_INDENTED && j->depth;
    char *at = text_reserve(&j->text);
    if (j->has_items && j->depth)
        *at++ = ',';
    j->has_items = true;
    at = put_line_break(j, at, is_indented);
    if (key) {
        text_commit(&j->text, put_literal(at, "\""));
        json_add_text(j, key);
        at = put_literal(text_reserve(&j->text), "\":");
        if (is_indented)
            *at++ = ' ';
    }
    text_commit(&j->text, at);
    return text_reserve(&j->text);
}

static void put_raw(struct json_writer *j, const char *key, const char *text)
{
    text_commit(&j->text, stpcpy(begin_value(j, key), text));
}

static void open_level(struct json_writer *j, const char *key, bool is_object)
{
    put_raw(j, key, is_object ? "{" : "[");
    j->objects = j->objects << 1 | is_object;
    j->depth++;
    j->has_items = false;
}

void json_open_object(struct json_writer *j, const char *key)
{
    open_level(j, key, true);
}

void json_open_array(struct json_writer *j, const char *key)
{
    open_level(j, key, false);
}

void json_close(struct json_writer *j)
{
    bool is_indented = j->style & JSON_STYLE_INDENTED && j->has_items;
    j->depth--;
    char *at = put_line_break(j, text_reserve(&j->text), is_indented);
    *at++ = j->objects & 1 ? '}' : ']';
    text_commit(&j->text, at);
    j->objects >>= 1;
    j->has_items = true;
}

void json_put_null(struct json_writer *j, const char *key)
{
    put_raw(j, key, "null");
}

void json_put_bool(struct json_writer *j, const char *key, bool value)
{
    put_raw(j, key, value ? "true" : "false");
}

void json_put_unsigned(struct json_writer *j, const char *key, uint64_t value)
{
    text_commit(&j->text, put_decimal(begin_value(j, key), value));
}

void json_put_signed(struct json_writer *j, const char *key, int64_t value)
{
    put_raw(j, key, value < 0 ? "-" : "");
    json_add_unsigned(j, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

static void format_real(char text[REAL_TEXT_MAX], double value, int digits)
{
    snprintf(text, REAL_TEXT_MAX, "%.*g", digits, value);
    /* The caller's locale may write a comma. */
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
}

void json_put_real(struct json_writer *j, const char *key, double value)
{
    if (!isfinite(value)) {
        json_put_null(j, key);
        return;
    }
    char text[REAL_TEXT_MAX];
    format_real(text, value, j->digits);

    /* An exponent is written without padding, and a whole number so that it reads as a real. */
    char *exponent = strchr(text, 'e');
    if (exponent)
        sprintf(exponent, "e%ld", strtol(exponent + 1, NULL, 10));
    put_raw(j, key, text);
    if (!exponent && !strchr(text, '.'))
        add_raw(j, ".0");
}

void json_put_microseconds(struct json_writer *j, const char *key, uint64_t nanoseconds)
{
    text_commit(&j->text, put_as_microseconds(begin_value(j, key), nanoseconds));
}

void json_open_string(struct json_writer *j, const char *key)
{
    put_raw(j, key, "\"");
}

void json_add_text(struct json_writer *j, const char *text)
{
    add_escaped(j, text, strlen(text));
}

void json_add_unsigned(struct json_writer *j, uint64_t value)
{
    text_commit(&j->text, put_decimal(text_reserve(&j->text), value));
}

void json_add_line_break(struct json_writer *j)
{
    add_raw(j, "\\n");
}

void json_close_string(struct json_writer *j)
{
    add_raw(j, "\"");
}

void json_put_string(struct json_writer *j, const char *key, const char *text)
{
    if (!text) {
        json_put_null(j, key);
        return;
    }
    json_open_string(j, key);
    json_add_text(j, text);
    json_close_string(j);
}

void json_put_lines(struct json_writer *j, const char *key, const char *text)
{
    json_open_array(j, key);
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        json_open_string(j, NULL);
        add_escaped(j, text, end - text);
        json_close_string(j);
    }
    json_close(j);
}

/* Infinities and NaNs become strings. Whole numbers keep all their digits. */
static void put_real_field(struct json_writer *j, const char *key, double value, int digits)
{
    char text[REAL_TEXT_MAX];
    format_real(text, value, digits);
    if (!isfinite(value))
        json_put_string(j, key, text);
    else if (j->digits < DOUBLE_DIGITS && strpbrk(text, ".e"))
        json_put_real(j, key, value);
    else
        put_raw(j, key, text);
}

static void put_blob(struct json_writer *j, const char *key, struct field_value value)
{
    const uint8_t *bytes = value.data;
    json_open_string(j, key);
    for (size_t i = 0; i < value.kept; i++)
        text_commit(&j->text, put_hexadecimal(text_reserve(&j->text), bytes[i], 2));
    if (value.kept < value.bits)
        add_raw(j, OWNPERF_INLINE_CUT);
    json_close_string(j);
}

void json_put_field(struct json_writer *j, const char *key, int type, struct field_value value)
{
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } real = {value.bits};
    if (type <= OWNPERF_INLINE_S64) {
        int unused_bits = 64 - 8 * field_kinds[type].size;
        json_put_signed(j, key, (int64_t)(value.bits << unused_bits) >> unused_bits);
    } else if (type <= OWNPERF_INLINE_U64) {
        json_put_unsigned(j, key, value.bits);
    } else if (type == OWNPERF_INLINE_FLOAT) {
        put_real_field(j, key, real.narrow, FLOAT_DIGITS);
    } else if (type == OWNPERF_INLINE_DOUBLE) {
        put_real_field(j, key, real.wide, DOUBLE_DIGITS);
    } else if (type == OWNPERF_INLINE_POINTER) {
        char *at = put_literal(begin_value(j, key), "\"0x");
        text_commit(&j->text, put_literal(put_hexadecimal(at, value.bits, 1), "\""));
    } else if (type == OWNPERF_INLINE_BLOB) {
        put_blob(j, key, value);
    } else {
        json_put_string(j, key, value.data);
    }
}

void json_print_own_fields(FILE *out, const struct traced *event)
{
    const struct shape *shape = event->shape;
    struct cursor in = cursor_over(event->fields, event->size);
    struct json_writer j;
    json_start(&j, out, 0);
    for (int i = 0; i < shape->own_count; i++) {
        add_raw(&j, i ? " " : "");
        json_add_text(&j, shape->names[i]);
        add_raw(&j, "=");
        json_put_field(&j, NULL, shape->types[i], field_read(&in, shape->types[i]));
    }
    json_flush(&j);
}
