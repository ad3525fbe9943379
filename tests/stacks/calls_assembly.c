/* Runs each function of assembly.S for a while, from main(), outer() and caller(). */
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define KEEP __attribute__((noinline))
/* After a call, this keeps it from being a tail call. */
#define STAY() __asm__ volatile("")

typedef void spin(long count);
spin saves_registers, aligns_by_register, aligns_by_memory, jumps_by_table, calls_subroutine,
    uses_red_zone, has_wrong_rules;
extern const char generated[], generated_end[];

enum {
    COUNT = 1000000
};

/* It leaves a whole chain of dead frames where the next function's frame will be. */
KEEP void decoy(int depth);
KEEP void decoy(int depth)
{
    if (depth)
        decoy(depth - 1);
    else
        uses_red_zone(1);
    STAY();
}

#define RUN(function)                                                   \
    for (clock_t end = clock() + CLOCKS_PER_SEC / 48; clock() < end;) { \
        decoy(5);                                                       \
        (function)(COUNT);                                              \
    }

KEEP void caller(spin *jitted);
KEEP void caller(spin *jitted)
{
    RUN(jitted);
    RUN(saves_registers);
    RUN(aligns_by_register);
    RUN(aligns_by_memory);
    RUN(jumps_by_table);
    RUN(calls_subroutine);
    RUN(uses_red_zone);
    RUN(has_wrong_rules);
}

KEEP void outer(spin *jitted);
KEEP void outer(spin *jitted)
{
    /* In rounds, so that a stalled collector loses no function's samples altogether. */
    for (volatile int i = 0; i < 4; i++)
        caller(jitted);
    STAY();
}

int main(void)
{
    void *page =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return 1;
    outer((spin *)memcpy(page, generated, generated_end - generated));
    return 0;
}
