/* Building JSON with jansson, whose calls pass a NULL on, so that only the result needs a check. */
#pragma once

#include <jansson.h>
#include <string.h>

/* Takes over both. NULL if either is. */
static inline json_t *json_appended(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

/* Likewise. */
static inline json_t *json_merged(json_t *object, json_t *more)
{
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

/* An array with a string for each line. */
static inline json_t *json_lines(const char *text)
{
    json_t *lines = text ? json_array() : NULL;
    for (const char *end; text && (end = strchr(text, '\n')); text = end + 1)
        lines = json_appended(lines, json_stringn(text, end - text));
    return lines;
}
