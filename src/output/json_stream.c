#include "output/json_stream.h"

#include <inttypes.h>
#include <math.h>

#include "base/scope.h"
#include "base/text.h"

void put_escaped(FILE *out, const char *text)
{
    for (size_t plain; *text; text += plain + (text[plain] != '\0')) {
        plain = strcspn(text, "\"\\");
        fwrite_unlocked(text, 1, plain, out);
        if (text[plain])
            fprintf(out, "\\%c", text[plain]);
    }
}

void put_string(FILE *out, const char *text)
{
    fputc_unlocked('"', out);
    put_escaped(out, text);
    fputc_unlocked('"', out);
}

void put_lines(FILE *out, const char *text)
{
    const char *separator = "\"";
    fputc('[', out);
    for (const char *end; (end = strchr(text, '\n')); text = end + 1, separator = ",\"") {
        fputs(separator, out);
        for (; text < end; text++)
            put_escaped(out, (const char[]){*text, '\0'});
        fputc('"', out);
    }
    fputc(']', out);
}

static void put_real(FILE *out, double value, int digits)
{
    char text[40];
    snprintf(text, sizeof text, "%.*g", digits, value);
    /* The caller's locale may write a comma. */
    if (strchr(text, ','))
        *strchr(text, ',') = '.';
    fprintf(out, isfinite(value) ? "%s" : "\"%s\"", text);
}

static void put_blob(FILE *out, struct field_value value)
{
    fputc('"', out);
    for (size_t i = 0; i < value.kept; i++)
        fprintf(out, "%02x", ((const uint8_t *)value.data)[i]);
    fputs(value.kept < value.bits ? OWNPERF_INLINE_CUT "\"" : "\"", out);
}

bool put_value(FILE *out, int type, struct field_value value)
{
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } real = {value.bits};
    int unused = (64 - 8 * field_kinds[type].size) % 64;
    if (type <= OWNPERF_INLINE_S64) {
        fprintf(out, "%" PRId64, (int64_t)(value.bits << unused) >> unused);
    } else if (type <= OWNPERF_INLINE_U64) {
        fprintf(out, "%" PRIu64, value.bits);
    } else if (type == OWNPERF_INLINE_FLOAT || type == OWNPERF_INLINE_DOUBLE) {
        put_real(out, unused ? real.narrow : real.wide, unused ? 9 : 17);
    } else if (type == OWNPERF_INLINE_POINTER) {
        fprintf(out, "\"0x%" PRIx64 "\"", value.bits);
    } else if (type == OWNPERF_INLINE_BLOB) {
        put_blob(out, value);
    } else {
        scoped_free char *text = text_printable(value.data);
        put_string(out, text ?: "");
        return text != NULL;
    }
    return true;
}

bool put_own_fields(FILE *out, const struct traced *e)
{
    struct cursor in = cursor_over(e->fields, e->size);
    bool whole = true;
    for (int i = 0; i < e->shape->own_count; i++) {
        fputs_unlocked(i ? " " : "", out);
        fputs_unlocked(e->shape->names[i], out);
        fputc_unlocked('=', out);
        whole &= put_value(out, e->shape->types[i], field_read(&in, e->shape->types[i]));
    }
    return whole;
}
