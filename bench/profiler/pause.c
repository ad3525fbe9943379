/* Usage: pause SECONDS
 * Reads the clock in a loop 30 frames deep, and prints the number of gaps and their median in ns.
 * At 10 kHz nearly every gap is a sample. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/clock.h"
#include "profiler/descend.h"

enum {
    GAP_MIN = 1000,
    GAPS_MAX = 1 << 20
};

static uint32_t gaps[GAPS_MAX];
static size_t count;
static uint64_t duration;

static void spin(void)
{
    for (uint64_t last = clock_now(), end = last + duration, now; last < end; last = now)
        if ((now = clock_now()) - last >= GAP_MIN && count < GAPS_MAX)
            gaps[count++] = now - last;
}

static int compare(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

int main(int argc, char **argv)
{
    duration = (uint64_t)((argc > 1 ? strtod(argv[1], NULL) : 1) * 1e9);
    memset(gaps, 0xff, sizeof gaps);
    descend(30, spin);
    qsort(gaps, count, sizeof *gaps, compare);
    printf("%zu %u\n", count, count ? gaps[count / 2] : 0);
    return 0;
}
