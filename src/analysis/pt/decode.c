/* A pool of workers that take jobs in turn. Whichever of them finishes the oldest job delivers it.
 */
#include "analysis/pt/decode.h"

#include <sched.h>
#include <sys/param.h>

#include "agent/own_thread.h"
#include "analysis/pt/matcher.h"
#include "base/error.h"
#include "base/scope.h"

enum {
    SLOTS_PER_WORKER = 4 /* how far the others may get ahead of a slow job */
};

struct slot {
    struct job_result result;
    bool done;
};

struct pool {
    const struct decode_plan *plan;
    struct decode_consumer *consumer;
    struct decode_totals *totals; /* belongs to the worker that is delivering */

    pthread_mutex_t lock;
    pthread_cond_t slot_freed;
    size_t taken, delivered; /* jobs */
    bool delivering;
    int error;
    char message[ERROR_TEXT_MAX];
    size_t slot_count;
    struct slot *slots;
};

/* Keep the first error, with the calling thread's message. Call it with the lock held. */
static void note_error(struct pool *pool, int error)
{
    if (error && !pool->error) {
        pool->error = error;
        strcpy(pool->message, ownperf_error());
        pthread_cond_broadcast(&pool->slot_freed);
    }
}

static void add_totals(struct decode_totals *sum, const struct decode_totals *more)
{
    for (size_t i = 0; i < CALL_STATES; i++)
        sum->calls[i] += more->calls[i];
    sum->instructions += more->instructions;
    if (!sum->faulty) {
        sum->fault_cause = more->fault_cause;
        sum->fault = more->fault;
        sum->fault_buffer = more->fault_buffer;
    }
    sum->faulty += more->faulty;
}

/* Call it with the lock held, which it releases during each delivery. */
static void deliver_ready(struct pool *pool)
{
    struct slot *slot;
    while (!pool->delivering && !pool->error &&
           (slot = &pool->slots[pool->delivered % pool->slot_count])->done) {
        pool->delivering = true;
        pthread_mutex_unlock(&pool->lock);
        add_totals(pool->totals, &slot->result.totals);
        int err = pool->consumer->deliver_batch(pool->consumer, slot->result.batch);
        pthread_mutex_lock(&pool->lock);
        note_error(pool, err);
        pool->delivering = slot->done = false;
        pool->delivered++;
        pthread_cond_broadcast(&pool->slot_freed);
    }
}

static void *work(void *argument)
{
    struct pool *pool = argument;
    scoped_free struct matcher *matcher = calloc(1, sizeof *matcher);
    int err = matcher ? matcher_open(matcher, pool->plan, pool->consumer) : fail_memory();
    pthread_mutex_lock(&pool->lock);
    note_error(pool, err);
    while (!pool->error && pool->taken < pool->plan->jobs.count) {
        if (pool->taken - pool->delivered == pool->slot_count) {
            pthread_cond_wait(&pool->slot_freed, &pool->lock);
            continue;
        }
        size_t job = pool->taken++;
        struct slot *slot = &pool->slots[job % pool->slot_count];
        pthread_mutex_unlock(&pool->lock);
        err = matcher_run(matcher, &pool->plan->jobs.at[job], &slot->result);
        pthread_mutex_lock(&pool->lock);
        note_error(pool, err);
        slot->done = true;
        deliver_ready(pool);
    }
    pthread_mutex_unlock(&pool->lock);
    if (matcher)
        matcher_close(matcher);
    return NULL;
}

static size_t count_workers(const struct decode_plan *plan)
{
    cpu_set_t cpus;
    size_t count = plan->options.jobs;
    if (!count && sched_getaffinity(0, sizeof cpus, &cpus) == 0)
        count = CPU_COUNT(&cpus);
    return MAX(MIN(count, plan->jobs.count), 1);
}

int pt_decode(const struct decode_plan *plan, struct decode_consumer *consumer,
              struct decode_totals *totals)
{
    size_t workers = count_workers(plan), helpers = 0;
    struct pool pool = {plan,
                        consumer,
                        totals,
                        PTHREAD_MUTEX_INITIALIZER,
                        PTHREAD_COND_INITIALIZER,
                        .slot_count = workers > 1 ? workers * SLOTS_PER_WORKER : 1};
    scoped_free char *batches = calloc(pool.slot_count, consumer->batch_size);
    scoped_free struct slot *slots = pool.slots = calloc(pool.slot_count, sizeof *slots);
    scoped_free pthread_t *threads = calloc(workers, sizeof *threads);
    if (!batches || !slots || !threads)
        return fail_memory();
    for (size_t i = 0; i < pool.slot_count; i++)
        slots[i].result.batch = batches + i * consumer->batch_size;

    /* If some cannot be started, the rest do their share. */
    while (helpers + 1 < workers && !own_thread_start(&threads[helpers], work, &pool))
        helpers++;
    work(&pool);
    while (helpers)
        pthread_join(threads[--helpers], NULL);
    for (size_t i = 0; i < pool.slot_count; i++)
        consumer->free_batch(slots[i].result.batch);
    return pool.error ? fail(-pool.error, "%s", pool.message) : 0;
}
