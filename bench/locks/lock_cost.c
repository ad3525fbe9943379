/* Usage: lock-cost THREADS INSIDE OUTSIDE MILLISECONDS
 * Threads take one mutex over and over, with so many steps of work inside it and outside. With 0
 * threads the main one does so, and no other is ever started. Prints the nanoseconds for a turn. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    BATCH = 1000,
    THREADS_MAX = 64,
};

static _Alignas(128) pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Alignas(128) long inside, outside;
static double deadline;

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec * 1e9 + (double)t.tv_nsec;
}

static inline void work(long steps)
{
    for (uint64_t x = 3; steps--;) {
        x = x * x + 1;
        __asm__ volatile("" : "+r"(x));
    }
}

static void *take_turns(void *result)
{
    long turns = 0;
    for (; now() < deadline; turns += BATCH) {
        for (int i = 0; i < BATCH; i++) {
            pthread_mutex_lock(&lock);
            work(inside);
            pthread_mutex_unlock(&lock);
            work(outside);
        }
    }
    *(long *)result = turns;
    return NULL;
}

int main(int argc, char **argv)
{
    long count = argc == 5 ? atol(argv[1]) : -1, turns[THREADS_MAX], total = 0;
    if (count < 0 || count > THREADS_MAX)
        return 2;
    inside = atol(argv[2]);
    outside = atol(argv[3]);
    double start = now();
    deadline = start + 1e6 * atof(argv[4]);

    pthread_t threads[THREADS_MAX];
    if (!count)
        take_turns(&total);
    for (long i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, take_turns, &turns[i]))
            return 1;
    for (long i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        total += turns[i];
    }
    printf("%f\n", (now() - start) / (double)total);
    return 0;
}
