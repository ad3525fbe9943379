/* A toy service in which one request in forty meets each of three faults: a slow function, a lock
 * that is held too long, and a slow system call.
 *
 *     cc -O2 -pthread examples/service.c $(pkg-config --cflags --libs ownperf-core) -o service
 *     ownperf record --trace '*' --wall --locks -- ./service [REQUESTS]    # as root, add
 * --syscalls ownperf report ownperf export -o service.html */
#include <ownperf/ownperf.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* Keeps a function's frame, and its callers', whatever the optimiser would like. */
#define STEP static __attribute__((noinline))
#define END_STEP __asm__ volatile("")

/* Roughly so long: each step has to wait for the one before. */
#define WORK(microseconds)                                         \
    for (uint64_t i = 0, x = 3; i < 750UL * (microseconds); i++) { \
        x = x * x + i;                                             \
        __asm__ volatile("" : "+r"(x));                            \
    }

enum {
    WORKERS = 2,
    CYCLE = 40,
};

/* Each worker has a shard of the sessions, which a janitor tidies now and then. */
struct shard {
    int first_request;
    pthread_mutex_t lock;
    sem_t tidy, tidying, wanted;
    atomic_bool closed;
};

static struct ownperf_counters *counters;
static int requests = 400;

STEP void parse_request(void)
{
    OWNPERF_SPAN("parse");
    WORK(300);
}

STEP void look_up_session(struct shard *shard)
{
    OWNPERF_SPAN("session");
    pthread_mutex_lock(&shard->lock);
    WORK(100);
    pthread_mutex_unlock(&shard->lock);
}

/* A timer stands in for the other end of a connection. */
STEP void query_backend(int backend, long microseconds)
{
    OWNPERF_SPAN("query");
    struct itimerspec reply = {.it_value.tv_nsec = 1000 * microseconds};
    uint64_t answer;
    if (timerfd_settime(backend, 0, &reply, NULL) || read(backend, &answer, sizeof answer) < 0)
        perror("backend");
}

STEP void resize_image(void)
{
    WORK(30000);
}

STEP void render_page(bool has_image)
{
    OWNPERF_SPAN("render");
    WORK(900);
    if (has_image)
        resize_image();
    END_STEP;
}

STEP void handle_request(struct shard *shard, int backend, int id, const char *path)
{
    OWNPERF_SPAN_COUNTERS("request", counters, id, path);
    parse_request();
    if (id % CYCLE == 20)
        sem_post(&shard->wanted);
    look_up_session(shard);
    query_backend(backend, id % CYCLE == 33 ? 45000 : 200);
    render_page(id % CYCLE == 7);
}

STEP void write_sessions_out(void)
{
    usleep(35000);
    END_STEP;
}

static void *janitor(void *argument)
{
    struct shard *shard = argument;
    prctl(PR_SET_NAME, "janitor");
    while (sem_wait(&shard->tidy) == 0 && !shard->closed) {
        OWNPERF_SPAN("tidy");
        pthread_mutex_lock(&shard->lock);
        sem_post(&shard->tidying);
        sem_wait(&shard->wanted);
        write_sessions_out();
        pthread_mutex_unlock(&shard->lock);
    }
    return NULL;
}

static void *worker(void *argument)
{
    static const char *const paths[] = {"/items", "/search", "/cart"};
    struct shard *shard = argument;
    int backend = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    prctl(PR_SET_NAME, "worker");
    for (int id = shard->first_request; id < requests; id += WORKERS) {
        if (id % CYCLE == 20) {
            sem_post(&shard->tidy);
            sem_wait(&shard->tidying);
        }
        ownperf_label_set("tenant", id % 5 < 2 ? "north" : "south");
        handle_request(shard, backend, id, paths[id % 3]);
    }
    shard->closed = true;
    sem_post(&shard->tidy);
    close(backend);
    return NULL;
}

int main(int argc, char **argv)
{
    static struct shard shards[WORKERS];
    pthread_t threads[2 * WORKERS];
    requests = argc > 1 ? atoi(argv[1]) : requests;
    if (ownperf_counters_open("task-clock", NULL, &counters)) {
        fprintf(stderr, "%s\n", ownperf_error());
        return 1;
    }
    for (int i = 0; i < WORKERS; i++) {
        struct shard *shard = &shards[i];
        shard->first_request = i;
        if (pthread_mutex_init(&shard->lock, NULL) || sem_init(&shard->tidy, 0, 0) ||
            sem_init(&shard->tidying, 0, 0) || sem_init(&shard->wanted, 0, 0) ||
            pthread_create(&threads[i], NULL, worker, shard) ||
            pthread_create(&threads[WORKERS + i], NULL, janitor, shard))
            return 1;
    }
    for (int i = 0; i < 2 * WORKERS; i++)
        pthread_join(threads[i], NULL);
    ownperf_counters_close(counters);
    return 0;
}
