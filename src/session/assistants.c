#include "session/assistants.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "agent/own_thread.h"
#include "base/scope.h"
#include "session/recorder.h"

enum {
    THREADS_PER_ASSISTANT = 48, /* of the program's */
};

struct polls {
    VEC(struct pollfd) all;
};

/* Lets go of the lock meanwhile. False once a ring has hung up, which the polling thread deals
 * with.
 */
static bool await_rings(struct ownperf_recording *r, struct polls *polls)
{
    polls->all.count = 0;
    int err = vec_push(&polls->all, (struct pollfd){r->assistants.stop_fd, .events = POLLIN});
    vec_each (fd, &r->sources.wake_fds)
        err = err ?: vec_push(&polls->all, (struct pollfd){*fd, .events = POLLIN});

    pthread_mutex_unlock(&r->lock);
    bool good = !err && (poll(polls->all.at, polls->all.count, -1) >= 0 || errno == EINTR);
    pthread_mutex_lock(&r->lock);
    vec_each (each, &polls->all)
        good &= !(each->revents & ~POLLIN);
    return good;
}

static void *assist(void *argument)
{
    struct ownperf_recording *r = argument;
    struct polls polls = {0};
    own_thread_settle("ownperf-assist");
    pthread_mutex_lock(&r->lock);
    for (bool good = true; good && !r->assistants.stopping && !r->collector->out.error;) {
        sources_pass(&r->sources);
        assistants_grow(r);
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
    return !r->request.target.includes_caller && r->worker.has_own_table &&
           r->request.engine == ENGINE_PERF && getpriority(PRIO_PROCESS, 0) >= 0;
}

void assistants_grow(struct ownperf_recording *r)
{
    struct assistants *assistants = &r->assistants;
    size_t wanted = r->collector->tasks.by_tid.count / THREADS_PER_ASSISTANT;
    wanted = wanted < ASSISTANTS_MAX ? wanted : ASSISTANTS_MAX;
    while (assistants->count < wanted && !assistants->refused && !assistants->stopping) {
        if (!assistants->count &&
            (!would_help(r) || (assistants->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)) {
            assistants->refused = true;
            return;
        }
        assistants->refused =
            own_thread_start(&assistants->threads[assistants->count], assist, r) != 0;
        assistants->count += !assistants->refused;
        if (!assistants->count)
            close(assistants->stop_fd);
    }
}

void assistants_stop(struct ownperf_recording *r)
{
    struct assistants *assistants = &r->assistants;
    assistants->stopping = true;
    if (!assistants->count)
        return;
    eventfd_write(assistants->stop_fd, 1);
    pthread_mutex_unlock(&r->lock);
    while (assistants->count)
        pthread_join(assistants->threads[--assistants->count], NULL);
    pthread_mutex_lock(&r->lock);
    close(assistants->stop_fd);
}
