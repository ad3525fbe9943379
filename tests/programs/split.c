/* Usage: split [MS [STATUS]]    Spends 60, 30 and 10 % of MS in three functions. */
#include <stdio.h>
#include <stdlib.h>

#include "burn.h"

static KEEP void sixty(double ms)
{
    BURN(ms * 0.6);
}

static KEEP void thirty(double ms)
{
    BURN(ms * 0.3);
}

static KEEP void ten(double ms)
{
    BURN(ms * 0.1);
}

int main(int argc, char **argv)
{
    double ms = argc > 1 ? strtod(argv[1], NULL) : 1000;
    /* In rounds, so that samples which a stalled collector loses are of all three alike. */
    int rounds = ms < 400 ? 1 : 12;
    for (int i = 0; i < rounds; i++) {
        sixty(ms / rounds);
        thirty(ms / rounds);
        ten(ms / rounds);
    }
    puts("done");
    return argc > 2 ? atoi(argv[2]) : 0;
}
