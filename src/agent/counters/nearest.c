#include "agent/counters/nearest.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

static int fold(char c)
{
    return c == '_' || c == ' ' ? '-' : tolower((unsigned char)c);
}

/* Levenshtein's distance. `b` is shorter than NEAREST_NAME_MAX. */
static size_t edits(const char *a, const char *b)
{
    size_t row[NEAREST_NAME_MAX] = {0}, length = strlen(b);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replace = diagonal + (fold(*a) != fold(b[j - 1]));
            diagonal = row[j];
            row[j] = MIN(replace, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

int nearest_offer(const char *name, void *context)
{
    struct nearest *nearest = context;
    size_t length = strlen(name), typed = strlen(nearest->wanted);
    if (length >= sizeof nearest->best)
        return 0;

    size_t distance = edits(nearest->wanted, name);
    if (typed >= 4 && !strncasecmp(name, nearest->wanted, typed))
        distance = MIN(distance, 2);
    if (2 * distance <= MAX(typed, length) && (!nearest->best[0] || distance < nearest->distance)) {
        nearest->distance = distance;
        memcpy(nearest->best, name, length + 1);
    }
    return 0;
}

const char *nearest_advice(struct nearest *nearest)
{
    if (nearest->best[0])
        snprintf(nearest->advice, sizeof nearest->advice, " Did you mean \"%s\"?", nearest->best);
    return nearest->advice;
}
