/* A stream into growing memory. When glibc's open_memstream() cannot grow, it drops the bytes and
 * sets no error, and its fclose() can succeed and leave NULL. This one reports every loss. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* *text is NULL if this fails. If anything is lost later, ferror() and fclose() both say so. */
FILE *memory_stream_open(char **text, size_t *size);
