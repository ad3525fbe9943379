/* Continuous mode. It has a thread of its own, so that a slow `deliver` holds up no collector. */
#include <semaphore.h>

#include "agent/own_thread.h"
#include "base/scope.h"
#include "session/live/live_profile.h"

struct periods {
    struct live_profile *live; /* NULL once `deliver` has freed it */
    pthread_t thread;
    sem_t stop;
    struct event_log finished;
    uint64_t finished_begin;
    struct ownperf_profile *next; /* to deliver */
    struct output failure;
};

static __thread const struct periods *running;

/* Once the stream has ended or failed, what is left belongs to ownperf_profile_stop(). */
static int take_log(void *context)
{
    struct periods *periods = context;
    struct live_profile *live = periods->live;
    if (live->subscriber.out.error || live->recording->ended)
        return -ESRCH;
    periods->finished = live->log;
    periods->finished_begin = live->subscriber.begin;
    live->log = (struct event_log){0};
    return 0;
}

static int renew(void *argument)
{
    struct periods *periods = argument;
    return recorder_renew(periods->live->recording, &periods->live->subscriber, take_log, periods);
}

static int add_up(void *argument)
{
    struct periods *periods = argument;
    return live_profile_add_up(periods->live, &periods->finished, periods->next);
}

/* For the sake of `deliver`, this thread shares the program's descriptors. So files must be opened
 * by a worker, which has its own. */
static int add_up_on_worker(struct periods *periods)
{
    struct worker worker = {.kept_fd = -1};
    int err = worker_start(&worker, add_up, periods);
    worker_stop(&worker, NULL, NULL);
    return err;
}

static bool deliver_next(struct periods *periods)
{
    struct live_profile *live = periods->live;
    if (recorder_call(live->recording, renew, periods))
        return false;

    int err = profile_new(&periods->next);
    if (!err && live->history.length)
        err = history_add(&live->history, &periods->finished, periods->finished_begin);
    err = err ?: add_up_on_worker(periods);
    struct ownperf_profile *p = take_ptr(periods->next);
    if (output_failed(&periods->failure, err))
        ownperf_profile_free(p);
    else
        live->options.deliver(live->options.context, p);
    return !err && periods->live;
}

static bool wait_until(struct periods *periods, uint64_t time)
{
    struct timespec deadline = clock_timespec(time);
    return TEMP_FAILURE_RETRY(sem_clockwait(&periods->stop, CLOCK_MONOTONIC, &deadline)) != 0;
}

static void destroy(struct periods *periods)
{
    sem_destroy(&periods->stop);
    event_log_free(&periods->finished);
    free(periods);
}

static void *run(void *argument)
{
    struct periods *periods = argument;
    uint64_t period = periods->live->options.period, start = clock_read(CLOCK_MONOTONIC);
    running = periods;
    own_thread_move("ownperf-deliver");
    if (period > INT64_MAX)
        period = INT64_MAX;
    /* After a slow delivery the next profile is longer, and ends where a period does. */
    for (uint64_t end = start + period; wait_until(periods, end) && deliver_next(periods);)
        end = start + ((clock_read(CLOCK_MONOTONIC) - start) / period + 1) * period;
    if (!periods->live) {
        running = NULL;
        pthread_detach(pthread_self());
        destroy(periods);
    }
    return NULL;
}

int periods_start(struct live_profile *live)
{
    struct periods *periods = live->periods = calloc(1, sizeof *periods);
    if (!periods)
        return fail_memory();
    periods->live = live;
    sem_init(&periods->stop, 0, 0);
    int err = own_thread_start(&periods->thread, run, periods);
    if (err)
        free(take_ptr(live->periods));
    return err;
}

bool periods_is_caller(const struct live_profile *live)
{
    return live->periods && live->periods == running;
}

int periods_stop(struct live_profile *live)
{
    struct periods *periods = take_ptr(live->periods);
    if (!periods)
        return 0;
    if (periods == running) {
        periods->live = NULL;
        return 0;
    }
    sem_post(&periods->stop);
    pthread_join(periods->thread, NULL);
    const struct output *failure = &periods->failure;
    int err = failure->error ? fail(-failure->error, "%s", failure->message) : 0;
    destroy(periods);
    return err;
}
