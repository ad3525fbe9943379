/* Making names safe to show. They come from the measured program, and may hold any bytes. */
#pragma once

#include <stddef.h>

/* A malloc'ed copy that is valid UTF-8 and safe on a terminal: a tab or line break becomes a
 * space, and any other control character or stray byte U+FFFD. NULL when out of memory. */
char *text_printable(const char *bytes);
