#include "session/relief.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "agent/own_thread.h"
#include "base/scope.h"
#include "session/recorder.h"

enum {
    THREADS_FOR_EACH = 48, /* of the program's */
};

struct polls {
    VEC(struct pollfd) all;
};

/* Lets go of the lock meanwhile. False once a ring has hung up, which is the collector's to mind.
 */
static bool await_rings(struct ownperf_recording *r, struct polls *polls)
{
    polls->all.count = 0;
    int err = vec_push(&polls->all, (struct pollfd){r->relief.stop_fd, .events = POLLIN});
    vec_each (fd, &r->engine->fds)
        err = err ?: vec_push(&polls->all, (struct pollfd){*fd, .events = POLLIN});

    pthread_mutex_unlock(&r->lock);
    bool good = !err && (poll(polls->all.at, polls->all.count, -1) >= 0 || errno == EINTR);
    pthread_mutex_lock(&r->lock);
    vec_each (each, &polls->all)
        good &= !(each->revents & ~POLLIN);
    return good;
}

static void *relieve(void *argument)
{
    struct ownperf_recording *r = argument;
    struct polls polls = {0};
    own_thread_settle("ownperf-relief");
    pthread_mutex_lock(&r->lock);
    for (bool good = true; good && !r->relief.stopping && !r->collector->out.error;) {
        r->engine->drain(r->engine, r->collector);
        relief_grow(r);
        good = await_rings(r, &polls);
    }
    pthread_mutex_unlock(&r->lock);
    vec_free(&polls.all);
    return NULL;
}

/* A program that records itself is spared the threads, and a raised priority does as well. If the
 * program could close their descriptors, nothing could stop them. */
static bool would_help(const struct ownperf_recording *r)
{
    return r->request.pid != r->recorder && r->worker.has_own_table &&
           !strcmp(r->engine->begin.begin.engine, "perf") && getpriority(PRIO_PROCESS, 0) >= 0;
}

void relief_grow(struct ownperf_recording *r)
{
    struct relief *relief = &r->relief;
    size_t wanted = r->collector->tasks.by_tid.count / THREADS_FOR_EACH;
    wanted = wanted < RELIEF_THREADS_MAX ? wanted : RELIEF_THREADS_MAX;
    while (relief->count < wanted && !relief->refused && !relief->stopping) {
        if (!relief->count && (!would_help(r) || (relief->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)) {
            relief->refused = true;
            return;
        }
        relief->refused = own_thread_start(&relief->threads[relief->count], relieve, r) != 0;
        relief->count += !relief->refused;
        if (!relief->count)
            close(relief->stop_fd);
    }
}

void relief_stop(struct ownperf_recording *r)
{
    struct relief *relief = &r->relief;
    relief->stopping = true;
    if (!relief->count)
        return;
    eventfd_write(relief->stop_fd, 1);
    pthread_mutex_unlock(&r->lock);
    while (relief->count)
        pthread_join(relief->threads[--relief->count], NULL);
    pthread_mutex_lock(&r->lock);
    close(relief->stop_fd);
}
