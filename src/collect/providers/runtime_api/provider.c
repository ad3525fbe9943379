#include <sys/param.h>

#include "base/scope.h"
#include "collect/providers/runtime_api/runtime.h"

#define DRAIN_INTERVAL_MIN NS_PER_MS
#define DRAIN_INTERVAL_MAX (25 * NS_PER_MS)

static const struct provider_loss losses[] = {
    [LOST_CODE_EVENTS] = {"code events came faster than they were read, which leaves some samples "
                          "unnamed: raise OWNPERF_CODE_BUFFER",
                          LOSS_OF_DETAILS},
    [LOST_LABELS] = {"labels changed faster than they were read: these samples are kept, but "
                     "without labels",
                     LOSS_OF_DETAILS},
    [LOST_EARLY_LABELS] = {"a process's labels were found late: these samples are kept, but "
                           "without labels",
                           LOSS_OF_DETAILS},
    [LOST_THREAD_LABELS] = {"a thread in another PID namespace ended before its ID there was "
                            "known: these samples are kept, but without labels",
                            LOSS_OF_DETAILS},
    [LOST_SAMPLES] = {"ownperf_sample_now() was called faster than its samples were read",
                      LOSS_OF_SAMPLES},
    [LOST_FRAMES] = {"an interpreter's frames had a wild count, address or function: these "
                     "samples are kept, but without them",
                     LOSS_OF_DETAILS},
};

/* Ask the program to announce its threads' inner IDs. Threads that are there already have not done
 * so, and /proc forgets them as they end. */
static void learn_inner_tids(struct runtime *r)
{
    struct thread *thread;
    r->reader->file->wants_thread_markers = true;
    LIST_FOREACH (thread, &r->follower.process->threads, link)
        runtime_inner_tid(r, thread);
}

void runtime_adopt(struct provider *provider, struct process *process,
                   struct runtime_reader *reader)
{
    struct runtime *r = process ? (struct runtime *)provider_follower(provider, process) : NULL;
    bool is_wanted = process && (!r || r->reader->created < reader->created);
    if (is_wanted && r)
        provider_unfollow(&r->follower);
    if (!is_wanted || !(r = (struct runtime *)provider_follow(provider, process))) {
        runtime_reader_close(reader);
        return;
    }

    r->reader = reader;
    r->code.frames = &provider->collector->frames;
    if (reader->created < provider->collector->began)
        r->last_sample = reader->file->samples;
    if (reader->pid != process->pid && process->pid < ID_LIMIT)
        learn_inner_tids(r);
}

static void release(struct follower *self)
{
    struct runtime *r = (struct runtime *)self;
    journal_free(r);
    requests_free(r);
    map_free(&r->frame_by_line);
    vec_free(&r->entries);
    runtime_reader_close(take_ptr(r->reader));
}

static bool find_code(struct provider *self, struct process *process, uint64_t address,
                      bool is_generated, struct site *site)
{
    (void)is_generated;
    struct runtime *r = (struct runtime *)provider_follower(self, process);
    return r && generated_site(&r->code, address, false, site);
}

/* The process with the oldest request, whose time becomes *time; or NULL and UINT64_MAX. */
static struct runtime *first_to_request(struct provider *self, uint64_t *time)
{
    struct runtime *first = NULL;
    struct follower *follower;
    *time = UINT64_MAX;
    LIST_FOREACH (follower, &self->followers, link) {
        uint64_t due = requests_due((struct runtime *)follower);
        if (due < *time) {
            *time = due;
            first = (struct runtime *)follower;
        }
    }
    return first;
}

static uint64_t catch_up(struct provider *self, uint64_t time)
{
    struct runtime_api *api = (struct runtime_api *)self;
    struct collector *c = self->collector;
    if (time > api->polled) {
        api->polled = collector_now(c);
        discovery_poll(api);
    }

    uint64_t next_file = discovery_deliver(api, time), next_request;
    struct runtime *r;
    while ((r = first_to_request(self, &next_request)) && next_request <= time && !c->out.error) {
        collector_set_time(c, next_request);
        requests_take(r);
    }
    bool needs_polls = self->fd >= 0 || api->observes_self || !LIST_EMPTY(&self->followers);
    return MIN(needs_polls ? api->polled + 1 : UINT64_MAX, MIN(next_request, next_file));
}

/* Aim to find the fullest buffer an eighth full. `fullness` is that of the drain just made. */
static uint64_t adapt_interval(struct runtime_api *api, uint32_t fullness, uint64_t now)
{
    uint64_t wanted = DRAIN_INTERVAL_MAX;
    if (fullness)
        wanted = MIN(wanted, (now - api->drained) * (FULLNESS_MAX / 8) / fullness);
    api->drained = now;
    api->drain_interval = MAX(MIN(wanted, api->drain_interval * 5 / 4), DRAIN_INTERVAL_MIN);
    return api->drain_interval;
}

static uint64_t drain(struct provider *self)
{
    struct runtime_api *api = (struct runtime_api *)self;
    struct collector *c = self->collector;
    struct follower *follower;
    uint32_t fullness = 0;
    bool was_sampled = false;
    LIST_FOREACH (follower, &self->followers, link) {
        struct runtime *r = (struct runtime *)follower;
        fullness = MAX(fullness, r->reader->fullness);
        was_sampled |= r->was_sampled;
        r->reader->fullness = r->reader->recent_bytes = 0;
        r->was_sampled = false;
    }
    /* Where no source takes samples, none may be following the mappings. */
    if (was_sampled)
        tasks_look_for_code(&c->tasks);
    if (api->observes_self)
        callback_set_rate(api, ownperf_private_runtime_has_callback() ? c->rate : 0);

    bool is_busy = api->pending.count || api->connections.count || !LIST_EMPTY(&self->followers);
    return is_busy ? adapt_interval(api, fullness, c->out.time) : UINT64_MAX;
}

/* On the thread of the program's that has made a runtime file or set a callback. */
static void on_change_in_program(struct runtime_subscriber *subscriber)
{
    struct runtime_api *api =
        (struct runtime_api *)((char *)subscriber - offsetof(struct runtime_api, subscriber));
    callback_start(&api->provider);
    api->wake(api->wake_context);
}

static void observe_self(struct provider *self, void (*wake)(void *context), void *context)
{
    struct runtime_api *api = (struct runtime_api *)self;
    api->wake = wake;
    api->wake_context = context;
    api->subscriber.notify = on_change_in_program;
    ownperf_private_runtime_subscribe(&api->subscriber);
    api->observes_self = true;
    api->has_own_file = discovery_open_own(api) == 0;
}

static void leave_self(struct provider *self)
{
    struct runtime_api *api = (struct runtime_api *)self;
    if (!api->observes_self)
        return;
    ownperf_private_runtime_unsubscribe(&api->subscriber);
    api->observes_self = false;
    api->callback_is_started = false;
    sampler_remove(&api->callback_sampler, &api->callback_job);
}

/* The files' mappings are not inherited, and their counts of readers are the parent's business. */
static void close_in_child(struct provider *self)
{
    struct follower *follower;
    vec_each (pending, &((struct runtime_api *)self)->pending)
        provider_close_in_child(pending->reader->fd, &pending->reader->identity);
    LIST_FOREACH (follower, &self->followers, link) {
        const struct runtime_reader *reader = ((struct runtime *)follower)->reader;
        /* The fork may have caught the collector as it added or removed this follower. */
        if (reader)
            provider_close_in_child(reader->fd, &reader->identity);
    }
}

const struct provider_ops runtime_api_provider = {
    .size = sizeof(struct runtime_api),
    .follower_size = sizeof(struct runtime),
    .losses = losses,
    .advance = journal_advance,
    .find_code = find_code,
    .find_frames = interpreter_find_frames,
    .add_frames = interpreter_add_frames,
    .labels = journal_labels,
    .mapping = discovery_see_mapping,
    .release = release,
    .prepare_command = discovery_prepare_command,
    .attach = discovery_attach,
    .observe_self = observe_self,
    .start_threads = callback_start,
    .leave_self = leave_self,
    .catch_up = catch_up,
    .drain = drain,
    .close_in_child = close_in_child,
    .close = discovery_close,
};
