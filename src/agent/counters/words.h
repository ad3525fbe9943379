/* The small pieces of event syntax. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define WORDS_SPACE " \t\r\n"

static inline char *words_trim(char *text)
{
    size_t length = strlen(text);
    while (length && strchr(WORDS_SPACE, text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, WORDS_SPACE);
}

/* The whole text as a number of 64 bits. After 0x it is hexadecimal, whatever `base` is. */
static inline bool words_number(const char *text, int base, uint64_t *value)
{
    if (!strncasecmp(text, "0x", 2)) {
        text += 2;
        base = 16;
    }
    if (!*text || text[strspn(text, base == 16 ? "0123456789abcdefABCDEF" : "0123456789")])
        return false;
    errno = 0;
    *value = strtoull(text, NULL, base);
    return !errno;
}

/* r01c2 or r0x1c2 */
static inline bool words_raw_code(const char *text, uint64_t *config)
{
    return (*text == 'r' || *text == 'R') && words_number(text + 1, 16, config);
}
