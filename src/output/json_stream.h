/* Writing JSON piece by piece, for files too large to build in memory. All text must be printable
 * already, and so needs no escapes but for quotation marks and backslashes. */
#pragma once

#include <stdio.h>

#include "events/tracepoint.h"

void put_escaped(FILE *out, const char *text);
void put_string(FILE *out, const char *text);

/* An array with a string for each line. */
void put_lines(FILE *out, const char *text);

/* A traced event's field, which may hold any bytes. False when out of memory. */
bool put_value(FILE *out, int type, struct field_value value);

/* Not JSON but for its values: the program's own fields, as in `id=7 path="/items"`. */
bool put_own_fields(FILE *out, const struct traced *event);
