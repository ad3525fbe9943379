/* Requests that pass from an acceptor, through a queue, to a worker. One in fifty is heavy, and the
 * request behind it is slow through no fault of its own.
 *
 *     cc -O2 -pthread examples/pipeline.c $(pkg-config --cflags --libs ownperf-core) -o pipeline
 *     ownperf record --trace '*' -- ./pipeline
 *     ownperf report --slow=request
 *     ownperf export -o pipeline.html */
#include <ownperf/ownperf.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Roughly so long: each step has to wait for the one before. */
#define WORK(microseconds)                                         \
    for (uint64_t i = 0, x = 3; i < 750UL * (microseconds); i++) { \
        x = x * x + i;                                             \
        __asm__ volatile("" : "+r"(x));                            \
    }

enum {
    REQUESTS = 200
};

static struct job {
    int id;
    struct ownperf_labels labels;
} jobs[REQUESTS];
static sem_t queued;
static atomic_int depth;

static __attribute__((noinline)) void render_page(void)
{
    OWNPERF_FUNCTION_SPAN();
    WORK(1000);
}

static __attribute__((noinline)) void build_archive(void)
{
    OWNPERF_FUNCTION_SPAN();
    WORK(20000);
}

static void *worker(void *unused)
{
    prctl(PR_SET_NAME, "worker");
    for (struct job *job = jobs; job < jobs + REQUESTS; job++) {
        while (sem_wait(&queued))
            ;
        int left = --depth;
        OWNPERF_VALUE("queue.depth", left);
        OWNPERF_TAKE_OVER("request", job->id, &job->labels);
        if (job->id % 50 == 6)
            build_archive();
        else
            render_page();
        OWNPERF_SPAN_END("request", job->id);
    }
    return unused;
}

static void accept_request(struct job *job, int id, const char *tenant)
{
    ownperf_label_set("tenant", tenant);
    OWNPERF_SPAN_BEGIN("request", id, tenant);
    job->id = id;
    WORK(100);
    OWNPERF_HAND_OVER("request", id, &job->labels);
    ownperf_label_clear();

    int waiting = ++depth;
    OWNPERF_VALUE("queue.depth", waiting);
    sem_post(&queued);
}

int main(void)
{
    pthread_t thread;
    if (sem_init(&queued, 0, 0) || pthread_create(&thread, NULL, worker, NULL))
        return 1;
    prctl(PR_SET_NAME, "acceptor");
    for (int id = 0; id < REQUESTS; id++) {
        accept_request(&jobs[id], id, id % 2 ? "north" : "south");
        usleep(5000);
    }
    return pthread_join(thread, NULL);
}
