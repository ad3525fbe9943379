#include "output/text_buffer.h"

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

void text_start(struct text_buffer *text, FILE *out)
{
    text->at = text->fixed;
    text->size = 0;
    text->room = sizeof text->fixed;
    text->out = out;
    text->failed = false;
}

void text_flush(struct text_buffer *text)
{
    fwrite(text->at, 1, text->size, text->out);
    text->size = 0;
}

char *text_make_room(struct text_buffer *text)
{
    if (text->out)
        text_flush(text);
    else if (!text->failed)
        text->failed = vec_grow(&text->at, &text->room, text->size + TEXT_PIECE_MAX, 1) != 0;
    return text->failed ? text->fixed : text->at + text->size;
}

static inline void put_backwards(char *end, uint64_t value)
{
    do
        *--end = (char)('0' + value % 10);
    while (value /= 10);
}

char *put_decimal(char *at, uint64_t value)
{
    char *end = at + 1;
    for (uint64_t rest = value; rest >= 10; rest /= 10)
        end++;
    put_backwards(end, value);
    return end;
}

char *put_hexadecimal(char *at, uint64_t value, int least_digits)
{
    int digits = (67 - __builtin_clzll(value | 1)) / 4;
    for (digits = digits > least_digits ? digits : least_digits; digits--;)
        *at++ = "0123456789abcdef"[value >> 4 * digits & 15];
    return at;
}

char *put_as_microseconds(char *at, uint64_t nanoseconds)
{
    return mempcpy(put_decimal(at, nanoseconds / 1000), fractions + nanoseconds % 1000 * 4, 4);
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
        return put_decimal(at + 1, value);
    if (value < 1000)
        put_small(at + width - 4, value);
    else
        put_backwards(at + width, value);
    return at + width;
}

char *put_decimal_column(char *at, uint64_t value)
{
    return put_right(at, COLUMN, value, UINT64_C(10000000000));
}

char *put_time_column(char *at, uint64_t nanoseconds)
{
    return mempcpy(put_right(at, COLUMN - 4, nanoseconds / 1000, 1000000),
                   fractions + nanoseconds % 1000 * 4, 4);
}
