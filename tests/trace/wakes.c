/* On one CPU, a thread is woken by a timer while another spins, and then by that other thread.
 * Prints the IDs of the two. */
#include <ownperf/ownperf.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "support/check.h"

static sem_t posted;
static atomic_bool has_slept;

static bool main_thread_sleeps(void)
{
    char text[512] = "";
    FILE *file = fopen("/proc/self/stat", "r");
    CHECK(file && fgets(text, sizeof text, file));
    fclose(file);
    return strstr(text, ") S ");
}

static void *waker(void *unused)
{
    while (!has_slept || !main_thread_sleeps())
        ;
    printf("%d %d\n", getpid(), gettid());
    sem_post(&posted);
    return unused;
}

int main(void)
{
    cpu_set_t cpus;
    pthread_t thread;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    CHECK(!sched_setaffinity(0, sizeof cpus, &cpus) && !sem_init(&posted, 0, 0));
    CHECK(!pthread_create(&thread, NULL, waker, NULL));
    OWNPERF_FUNCTION_SPAN();
    /* The process's CPU time is the spinner's, so however busy the CPU, many timers interrupt it.
     */
    while (clock() < CLOCKS_PER_SEC / 20)
        usleep(500);
    has_slept = true;
    sem_wait(&posted);
    return pthread_join(thread, NULL);
}
