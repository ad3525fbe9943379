/* Usage: backlog ENGINE    The collector is held up for as long as it takes threads to wait and
 * work, and is then stopped at once. The recording is left in ownperf.data. */
#include <ownperf/ownperf.h>
#include <semaphore.h>
#include <unistd.h>

#include "programs/burn.h"
#include "session/recorder.h"
#include "sources/wall/waits.h"
#include "support/check.h"

enum {
    SLEEPERS = 64, /* whose stacks are several times what the ring holds */
    TICKS = 100,
};

static struct sampler *sampler;
static sem_t arrived, released;

static void await_ticks(void)
{
    for (uint64_t enough = sampler->taken + TICKS; sampler->taken < enough;)
        usleep(20000);
}

KEEP static void waits_during_backlog(void)
{
    await_ticks();
    NO_TAIL_CALL;
}

KEEP static void works_during_backlog(void)
{
    BURN(40);
}

KEEP static void *sleeps_with_deep_stack(void *unused)
{
    char deep[40 << 10];
    memset(deep, 0, sizeof deep);
    __asm__ volatile("" : : "r"(deep) : "memory");
    sem_post(&arrived);
    while (sem_wait(&released))
        continue;
    return unused;
}

/* The ring's space is long gone when most of them fall asleep. Returns the least time they slept.
 */
static double overflow(struct ownperf_recording *r)
{
    pthread_t threads[SLEEPERS];
    for (size_t i = 0; i < SLEEPERS; i++) {
        CHECK_EQ(pthread_create(&threads[i], NULL, sleeps_with_deep_stack, NULL), 0);
        while (sem_wait(&arrived))
            continue;
    }
    double begun = clock_ms(CLOCK_MONOTONIC);
    for (int i = 0; i < 3; i++)
        await_ticks();
    double slept = clock_ms(CLOCK_MONOTONIC) - begun;
    pthread_mutex_unlock(&r->lock);

    for (size_t told = 0; told < SLEEPERS; usleep(10000)) {
        pthread_mutex_lock(&r->lock);
        const struct thread *thread;
        told = 0;
        LIST_FOREACH (thread, &tasks_process(&r->collector->tasks, getpid())->threads, link)
            told +=
                thread->off_cpu && thread->off_cpu->is_open && thread->tid != (uint32_t)getpid();
        pthread_mutex_unlock(&r->lock);
    }
    return slept;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    alarm(60);
    struct ownperf_recording *r;
    struct ownperf_recording_options options = {sizeof options, .rate = 500,
                                                .flags = OWNPERF_RECORDING_WALL};
    options.engine = !strcmp(argv[1], "perf") ? OWNPERF_ENGINE_PERF : OWNPERF_ENGINE_PACED;
    if (ownperf_recording_start("ownperf.data", &options, &r))
        FAIL("%s", ownperf_error());
    sampler = &r->sources.sampler;
    sem_init(&arrived, 0, 0);
    sem_init(&released, 0, 0);

    /* The collector holds this whenever it works. */
    pthread_mutex_lock(&r->lock);
    double deep = overflow(r);

    pthread_mutex_lock(&r->lock);
    works_during_backlog();
    double begun = clock_ms(CLOCK_MONOTONIC);
    waits_during_backlog();
    double waited = clock_ms(CLOCK_MONOTONIC) - begun;
    r->stopping = true;
    pthread_mutex_unlock(&r->lock);
    CHECK_EQ(ownperf_recording_stop(r), 0);
    printf("{\"deep\": %f, \"waited\": %f}\n", deep * SLEEPERS, waited);
    return 0;
}
