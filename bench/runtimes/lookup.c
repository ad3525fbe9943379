/* Usage: lookup ENTRIES ADDRESSES
 * Prints the nanoseconds that the collector takes to find the code at one of so many addresses. */
#include <stdio.h>

#include "collect/generated_code.h"
#include "os/clock.h"

enum {
    LOOKUPS = 200000,
    SIZE = 256
};

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    uint64_t entries = strtoull(argv[1], NULL, 10), addresses = strtoull(argv[2], NULL, 10);
    if (!entries || !addresses)
        return 2;
    static struct output out;
    static struct frames frames = {.out = &out};
    static struct generated_table table = {&frames};
    for (uint64_t i = 0; i < entries; i++)
        generated_add(&table, &(struct generated_code){{i * SIZE, (i + 1) * SIZE}, 0, "f", ""});

    uint64_t start = clock_now(), random = 1;
    for (int i = 0; i < LOOKUPS; i++) {
        random = random * UINT64_C(6364136223846793005) + 1;
        uint64_t index = (random >> 33) % addresses * 2654435761 % entries;
        const struct generated_code *code = generated_code_at(&table, index * SIZE + SIZE / 2);
        if (!code || code->range.start != index * SIZE)
            return 1;
    }
    printf("%f\n", (double)(clock_now() - start) / LOOKUPS);
    return 0;
}
