/* Reads lines "mean NAME", "tail NAME" or "pair NAME", and answers each with nanoseconds: the mean
 * cost of an event, its 99.99th percentile, or the mean with two threads at once. */
#pragma once

#include <math.h>
#include <ownperf/counters.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/vec.h"
#include "os/clock.h"

enum {
    BATCH = 2000,
    TAIL_EVENTS = 200000
};

struct contender {
    const char *name;
    void (*batch)(void);
    void (*timed)(uint64_t *ticks);
};

/* The statement has the two fields `a` and `b`. */
#define CONTENDER(name, ...)                                         \
    static void name##_batch(void)                                   \
    {                                                                \
        for (uint64_t a = 0, b = 7; a < BATCH; a++, b += 3) {        \
            __VA_ARGS__;                                             \
            OWNPERF_BARRIER();                                       \
        }                                                            \
    }                                                                \
    static void name##_timed(uint64_t *ticks)                        \
    {                                                                \
        for (uint64_t a = 0, b = 7; a <= TAIL_EVENTS; a++, b += 3) { \
            ticks[a] = ownperf_inline_ticks();                       \
            __VA_ARGS__;                                             \
            OWNPERF_BARRIER();                                       \
        }                                                            \
    }                                                                \
    static const struct contender name = {#name, name##_batch, name##_timed}

static double mean_cost(const struct contender *contender)
{
    contender->batch();
    uint64_t start = clock_now(), now, events = 0;
    do {
        contender->batch();
        events += BATCH;
    } while ((now = clock_now()) - start < 10 * NS_PER_MS);
    return (double)(now - start) / (double)events;
}

static int compare_ticks(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* Each time includes one more reading of the cycle counter. */
static double tail_cost(const struct contender *contender)
{
    static uint64_t ticks[TAIL_EVENTS + 1];
    contender->timed(ticks);
    uint64_t start = clock_now();
    contender->timed(ticks);
    double scale = (double)(clock_now() - start) / (double)(ticks[TAIL_EVENTS] - ticks[0]);
    for (int i = 0; i < TAIL_EVENTS; i++)
        ticks[i] = ticks[i + 1] - ticks[i];
    qsort(ticks, TAIL_EVENTS, sizeof *ticks, compare_ticks);
    const int rank = TAIL_EVENTS - TAIL_EVENTS / 10000;
    return (double)ticks[rank - 1] * scale;
}

struct half {
    const struct contender *contender;
    pthread_barrier_t *barrier;
    int cpu;
    double cost;
};

static void *run_half(void *argument)
{
    struct half *half = argument;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(half->cpu, &cpus);
    bool pinned = sched_setaffinity(0, sizeof cpus, &cpus) == 0;
    half->contender->batch();
    pthread_barrier_wait(half->barrier);
    half->cost = pinned ? mean_cost(half->contender) : NAN;
    return NULL;
}

static double pair_cost(const struct contender *contender)
{
    pthread_t threads[2];
    pthread_barrier_t barrier;
    struct half halves[] = {{contender, &barrier, 0, NAN}, {contender, &barrier, 1, NAN}};
    pthread_barrier_init(&barrier, NULL, 2);
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, run_half, &halves[i]);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    return (halves[0].cost + halves[1].cost) / 2;
}

/* The list ends with NULL. */
static int serve(const struct contender *const *contenders)
{
    for (char how[16], name[32]; scanf("%15s %31s", how, name) == 2; fflush(stdout)) {
        const struct contender *const *c = contenders;
        while (*c && strcmp((*c)->name, name) != 0)
            c++;
        if (!*c)
            return 1;
        printf("%f\n", (*how == 'm' ? mean_cost : *how == 't' ? tail_cost : pair_cost)(*c));
    }
    return 0;
}
