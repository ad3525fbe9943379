/* Output built in memory. There is a line for each function or instruction, so printf() would cost
 * more than decoding does: make room for a line, write it through a pointer, and keep it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    TEXT_LINE_MAX = 2048
};

/* A zeroed one is empty. */
struct text {
    char *at;
    size_t size, room;
    bool failed; /* for want of memory; what is written then is dropped */
    char spare[TEXT_LINE_MAX];
};

char *text_grow(struct text *text);

static inline char *text_line(struct text *t)
{
    return t->room - t->size >= TEXT_LINE_MAX ? t->at + t->size : text_grow(t);
}

static inline void text_keep(struct text *t, const char *end)
{
    if (!t->failed)
        t->size = end - t->at;
}

/* What is longer than a line is cut. */
__attribute__((format(printf, 2, 3))) void text_add(struct text *text, const char *format, ...);

/* A printable string, in JSON's quotation marks. */
void text_add_quoted(struct text *text, const char *string);

/* Each of these returns the end of what it wrote. */
#define put(at, literal) ((char *)memcpy(at, literal, sizeof(literal) - 1) + sizeof(literal) - 1)
char *put_number(char *at, uint64_t value);
char *put_hex(char *at, uint64_t value, int least_digits);
char *put_microseconds(char *at, uint64_t nanoseconds);

/* Right-aligned in eleven columns, or more if it takes them. */
char *put_number_column(char *at, uint64_t value);
char *put_microseconds_column(char *at, uint64_t nanoseconds);
