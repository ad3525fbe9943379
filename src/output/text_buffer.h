/* Text that is written through a pointer, for output so large that printf() would cost more than
 * working it out. Ask for room with text_reserve(), write at most TEXT_PIECE_MAX bytes, and pass
 * their end to text_commit().
 *
 * A buffer either grows in memory, or has a stream, into which it is emptied when it is full. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum {
    TEXT_PIECE_MAX = 2048
};

/* A zeroed one is empty and grows in memory. Its user frees `at`. */
struct text_buffer {
    char *at;
    size_t size, room;
    FILE *out;
    bool failed;                    /* memory ran out, and what is written now is dropped */
    char fixed[3 * TEXT_PIECE_MAX]; /* the room of one that has a stream or has failed */
};

/* Start one that has a stream. It allocates nothing, and leaves errors in the stream. */
void text_start(struct text_buffer *text, FILE *out);
void text_flush(struct text_buffer *text);

char *text_make_room(struct text_buffer *text);

static inline char *text_reserve(struct text_buffer *text)
{
    return text->room - text->size >= TEXT_PIECE_MAX ? text->at + text->size : text_make_room(text);
}

static inline void text_commit(struct text_buffer *text, const char *end)
{
    if (!text->failed)
        text->size = end - text->at;
}

/* These write at a pointer, and return the end of what they wrote. */
#define put_literal(at, literal) \
    ((char *)memcpy(at, literal, sizeof(literal) - 1) + sizeof(literal) - 1)
char *put_decimal(char *at, uint64_t value);
char *put_hexadecimal(char *at, uint64_t value, int least_digits);

/* As microseconds with three decimals. */
char *put_as_microseconds(char *at, uint64_t nanoseconds);

/* Right-aligned in eleven columns, or in more if they do not suffice. */
char *put_decimal_column(char *at, uint64_t value);
char *put_time_column(char *at, uint64_t nanoseconds);
