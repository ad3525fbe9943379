#include "output/pt/text.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/vec.h"

enum {
    COLUMN = 11
};

#define TEN(p) p "0" p "1" p "2" p "3" p "4" p "5" p "6" p "7" p "8" p "9"
#define HUNDRED(p) \
    TEN(p "0")     \
    TEN(p "1")     \
    TEN(p "2") TEN(p "3") TEN(p "4") TEN(p "5") TEN(p "6") TEN(p "7") TEN(p "8") TEN(p "9")

/* ".000" to ".999". */
static const char fractions[] = HUNDRED(".0") HUNDRED(".1") HUNDRED(".2") HUNDRED(".3")
    HUNDRED(".4") HUNDRED(".5") HUNDRED(".6") HUNDRED(".7") HUNDRED(".8") HUNDRED(".9");

char *text_grow(struct text *t)
{
    if (t->failed || (t->failed = vec_grow(&t->at, &t->room, t->size + TEXT_LINE_MAX, 1)))
        return t->spare;
    return t->at + t->size;
}

void text_add(struct text *t, const char *format, ...)
{
    char *at = text_line(t);
    va_list args;
    va_start(args, format);
    int size = vsnprintf(at, TEXT_LINE_MAX, format, args);
    va_end(args);
    text_keep(t, at + (size < TEXT_LINE_MAX ? size : TEXT_LINE_MAX - 1));
}

void text_add_quoted(struct text *t, const char *string)
{
    text_keep(t, put(text_line(t), "\""));
    for (; *string; string++) {
        char *at = text_line(t);
        if (*string == '"' || *string == '\\')
            *at++ = '\\';
        *at++ = *string;
        text_keep(t, at);
    }
    text_keep(t, put(text_line(t), "\""));
}

static inline void put_backwards(char *end, uint64_t value)
{
    do
        *--end = (char)('0' + value % 10);
    while (value /= 10);
}

char *put_number(char *at, uint64_t value)
{
    char *end = at + 1;
    for (uint64_t rest = value; rest >= 10; rest /= 10)
        end++;
    put_backwards(end, value);
    return end;
}

char *put_hex(char *at, uint64_t value, int least_digits)
{
    int digits = (67 - __builtin_clzll(value | 1)) / 4;
    for (digits = digits > least_digits ? digits : least_digits; digits--;)
        *at++ = "0123456789abcdef"[value >> 4 * digits & 15];
    return at;
}

char *put_microseconds(char *at, uint64_t nanoseconds)
{
    return mempcpy(put_number(at, nanoseconds / 1000), fractions + nanoseconds % 1000 * 4, 4);
}

/* Three digits with spaces for leading zeros, after a space, with no branch to mispredict. */
static inline void put_small(char *at, uint32_t value)
{
    uint32_t word;
    memcpy(&word, fractions + (size_t)value * 4, sizeof word);
    word ^= ('.' ^ ' ') | (value < 100) * (('0' ^ ' ') << 8) | (value < 10) * (('0' ^ ' ') << 16);
    memcpy(at, &word, sizeof word);
}

static inline char *put_right(char *at, int width, uint64_t value, uint64_t too_wide)
{
    memset(at, ' ', 16);
    if (value >= too_wide)
        return put_number(at + 1, value);
    if (value < 1000)
        put_small(at + width - 4, value);
    else
        put_backwards(at + width, value);
    return at + width;
}

char *put_number_column(char *at, uint64_t value)
{
    return put_right(at, COLUMN, value, UINT64_C(10000000000));
}

char *put_microseconds_column(char *at, uint64_t nanoseconds)
{
    return mempcpy(put_right(at, COLUMN - 4, nanoseconds / 1000, 1000000),
                   fractions + nanoseconds % 1000 * 4, 4);
}
