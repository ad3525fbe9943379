/* Usage: pairs COUNT    Prints the nanoseconds of CPU time that a 64-byte malloc and free take. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double thread_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(int argc, char **argv)
{
    long count = argc > 1 ? atol(argv[1]) : 1;
    double start = thread_time();
    for (long i = 0; i < count; i++)
        free(malloc(64));
    printf("ns: %f\n", (thread_time() - start) / (double)count);
}
