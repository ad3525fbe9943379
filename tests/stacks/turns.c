/* Usage: turns KIB [ROUNDS]
 * Two callers take turns at a recursion that is KIB deep, in turns of 20 µs to 5 ms. The
 * recursion's frames are alike under both, but each caller has a leaf of its own, which tells a
 * stack's true caller. */
#include <stdlib.h>
#include <time.h>

#define KEEP __attribute__((noipa))
/* After a call, this keeps it from being a tail call. */
#define STAY() __asm__ volatile("")

enum {
    ROUND_CLOCKS = CLOCKS_PER_SEC / 50,
};

static int kib;
static long turn_microseconds;
static void (*volatile leaf)(void);

static long microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static KEEP void spin(void)
{
    for (long end = microseconds() + turn_microseconds; microseconds() < end;)
        for (volatile int i = 0; i < 1000; i++)
            continue;
}

static KEEP void first_leaf(void)
{
    spin();
    STAY();
}

static KEEP void second_leaf(void)
{
    spin();
    STAY();
}

static KEEP void descend(int depth)
{
    volatile char buffer[1000];
    buffer[0] = 1;
    if (depth)
        descend(depth - 1);
    else
        leaf();
    buffer[1] = buffer[0];
}

static KEEP void enter(void)
{
    descend(kib);
    STAY();
}

/* So that the call graph proves nothing beyond enter(). */
static void (*volatile entry)(void) = enter;

static KEEP void first_caller(void)
{
    leaf = first_leaf;
    entry();
    STAY();
}

static KEEP void second_caller(void)
{
    leaf = second_leaf;
    entry();
    STAY();
}

/* The padding puts each round at other addresses, where nothing seen earlier warns of two callers.
 */
static KEEP void take_turns(size_t padding_bytes)
{
    char padding[padding_bytes];
    __asm__ volatile("" : : "r"(padding) : "memory");
    for (clock_t end = clock() + ROUND_CLOCKS; clock() < end;) {
        first_caller();
        second_caller();
    }
}

int main(int argc, char **argv)
{
    static const long turns[] = {20, 50, 150, 500, 1500, 5000};
    if (argc < 2)
        return 2;
    kib = atoi(argv[1]);
    const int rounds = argc > 2 ? atoi(argv[2]) : 4;

    size_t padding_bytes = 0;
    for (size_t i = 0; i < sizeof turns / sizeof *turns; i++) {
        turn_microseconds = turns[i];
        for (int round = 0; round < rounds; round++)
            take_turns(padding_bytes += 16);
    }
    return 0;
}
