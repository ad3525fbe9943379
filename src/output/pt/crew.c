#include "output/pt/crew.h"

#include <sched.h>

#include "agent/own_thread.h"
#include "base/error.h"
#include "base/scope.h"

enum {
    SLOTS_PER_WORKER = 4 /* how far the others may get ahead of a slow job */
};

struct slot {
    struct result result;
    bool done;
};

struct crew {
    const struct decode_plan *plan;
    FILE *out;
    /* These two belong to whoever is writing. */
    bool starts_list;
    struct totals *totals;

    pthread_mutex_t lock;
    pthread_cond_t freed;
    size_t taken, written;
    bool writing;
    int error;
    char message[ERROR_TEXT_MAX];
    size_t slot_count;
    struct slot *slots;
};

/* With the lock held. The message is the calling thread's. */
static void note(struct crew *crew, int error)
{
    if (error && !crew->error) {
        crew->error = error;
        strcpy(crew->message, ownperf_error());
        pthread_cond_broadcast(&crew->freed);
    }
}

static void add_totals(struct totals *sum, const struct totals *more)
{
    for (size_t i = 0; i < STATES; i++)
        sum->calls[i] += more->calls[i];
    sum->instructions += more->instructions;
    if (!sum->faulty) {
        sum->fault_cause = more->fault_cause;
        sum->fault = more->fault;
        sum->fault_buffer = more->fault_buffer;
    }
    sum->faulty += more->faulty;
}

static int write_result(struct crew *crew, const struct result *result)
{
    const struct text *text = &result->text;
    add_totals(crew->totals, &result->totals);
    if (!text->size)
        return 0;
    size_t skip = crew->starts_list;
    crew->starts_list = false;
    if (fwrite(text->at + skip, 1, text->size - skip, crew->out) != text->size - skip)
        return fail_errno("cannot write the decoded trace");
    return 0;
}

/* With the lock held, which is let go meanwhile. */
static void write_ready(struct crew *crew)
{
    struct slot *slot;
    while (!crew->writing && !crew->error &&
           (slot = &crew->slots[crew->written % crew->slot_count])->done) {
        crew->writing = true;
        pthread_mutex_unlock(&crew->lock);
        int err = write_result(crew, &slot->result);
        pthread_mutex_lock(&crew->lock);
        note(crew, err);
        crew->writing = slot->done = false;
        crew->written++;
        pthread_cond_broadcast(&crew->freed);
    }
}

static void *work(void *argument)
{
    struct crew *crew = argument;
    scoped_free struct cutter *cutter = calloc(1, sizeof *cutter);
    int err = cutter ? cutter_open(cutter, crew->plan) : fail_memory();
    pthread_mutex_lock(&crew->lock);
    note(crew, err);
    while (!crew->error && crew->taken < crew->plan->jobs.count) {
        if (crew->taken - crew->written == crew->slot_count) {
            pthread_cond_wait(&crew->freed, &crew->lock);
            continue;
        }
        size_t job = crew->taken++;
        struct slot *slot = &crew->slots[job % crew->slot_count];
        pthread_mutex_unlock(&crew->lock);
        err = cutter_run(cutter, &crew->plan->jobs.at[job], &slot->result);
        pthread_mutex_lock(&crew->lock);
        note(crew, err);
        slot->done = true;
        write_ready(crew);
    }
    pthread_mutex_unlock(&crew->lock);
    if (cutter)
        cutter_close(cutter);
    return NULL;
}

static size_t count_workers(const struct decode_plan *plan)
{
    cpu_set_t cpus;
    size_t count = plan->options.jobs
                       ?: sched_getaffinity(0, sizeof cpus, &cpus) ? 1
                                                                   : (size_t)CPU_COUNT(&cpus);
    return count < plan->jobs.count ? count : plan->jobs.count ?: 1;
}

int crew_run(const struct decode_plan *plan, FILE *out, bool starts_list, struct totals *totals)
{
    size_t workers = count_workers(plan), helpers = 0;
    struct crew crew = {plan,
                        out,
                        starts_list,
                        totals,
                        PTHREAD_MUTEX_INITIALIZER,
                        PTHREAD_COND_INITIALIZER,
                        .slot_count = workers > 1 ? workers * SLOTS_PER_WORKER : 1};
    scoped_free struct slot *slots = crew.slots = calloc(crew.slot_count, sizeof *slots);
    scoped_free pthread_t *threads = calloc(workers, sizeof *threads);
    if (!slots || !threads)
        return fail_memory();

    /* If some cannot be started, the rest do their share. */
    while (helpers + 1 < workers && !own_thread_start(&threads[helpers], work, &crew))
        helpers++;
    work(&crew);
    while (helpers)
        pthread_join(threads[--helpers], NULL);
    for (size_t i = 0; i < crew.slot_count; i++)
        free(slots[i].result.text.at);
    return crew.error ? fail(-crew.error, "%s", crew.message) : 0;
}
