/* Usage: work ENCODE SEND [MIB]    Spends so many ms of CPU time in each, and touches memory. */
#include <stdlib.h>

#include "programs/burn.h"

static KEEP void encode(double ms)
{
    BURN(ms);
}

static KEEP void send_all(double ms)
{
    BURN(ms);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    encode(strtod(argv[1], NULL));
    send_all(strtod(argv[2], NULL));

    size_t size = argc > 3 ? strtoul(argv[3], NULL, 10) << 20 : 0;
    volatile char *memory = malloc(size + 1);
    for (size_t i = 0; memory && i < size; i += 4096)
        memory[i] = 1;
    free((char *)memory);
    return 0;
}
