#include <sys/param.h>

#include "collect/providers/list.h"
#include "collect/providers/runtime.h"
#include "os/clock.h"

#define INTERVAL_MIN NS_PER_MS
#define INTERVAL_MAX (25 * NS_PER_MS)

static struct collector *collector_of(struct frames *frames)
{
    return (struct collector *)((char *)frames - offsetof(struct collector, frames));
}

struct runtime *runtime_of(struct collector *c, struct process *process)
{
    struct runtime *r = process->runtime;
    if (r || !(r = output_allocated(&c->out, calloc(1, sizeof *r))))
        return r;
    r->collector = c;
    r->process = process;
    r->code.frames = &c->frames;
    code_files_init(&r->files, &c->frames);
    LIST_INSERT_HEAD(&c->runtimes.all, r, link);
    c->runtimes.due = 0;
    return process->runtime = r;
}

/* A JIT may write its file only as it exits. */
static void read_files_to_end(struct runtime *r)
{
    r->files.next_search = 0;
    code_files_poll(&r->files);
    if (r->files.code.site_count)
        code_files_find_map(&r->files, r->process, &r->collector->runtimes.earliest);
    code_files_advance(&r->files, r->collector->out.time);
}

void runtime_end(struct process *process)
{
    struct runtime *r = process->runtime;
    if (!r)
        return;
    if (!r->collector->runtimes.finished)
        read_files_to_end(r);
    code_files_close(&r->files);
    told_replace(r, NULL);
    LIST_REMOVE(r, link);
    free(r);
    process->runtime = NULL;
}

void runtimes_begin(struct runtimes *all, const struct event *begin)
{
    if (!all->earliest.time)
        all->earliest = clocks_read();
    all->period = begin->begin.period;
    all->rate = begin->begin.rate;
    all->interval = INTERVAL_MIN;
}

static void poll_all(struct collector *c)
{
    struct runtime *r;
    c->runtimes.polled = clock_now();
    arrivals_poll(c);
    LIST_FOREACH (r, &c->runtimes.all, link)
        code_files_poll(&r->files);
}

static struct runtime *first_to_request(struct runtimes *all, uint64_t *time)
{
    struct runtime *r, *first = NULL;
    *time = UINT64_MAX;
    LIST_FOREACH (r, &all->all, link) {
        uint64_t due = requests_due(r);
        if (due < *time) {
            *time = due;
            first = r;
        }
    }
    return first;
}

void runtimes_catch_up(struct collector *c, uint64_t time)
{
    struct runtimes *all = &c->runtimes;
    all->due = UINT64_MAX;
    if (all->finished)
        return;
    if (time > all->polled)
        poll_all(c);

    uint64_t next_arrival = arrivals_deliver(c, time), next;
    for (struct runtime *r; (r = first_to_request(all, &next)) && next <= time && !c->out.error;) {
        all->due = UINT64_MAX;
        collector_set_time(c, next);
        requests_take(r);
    }
    bool anything = all->listens || all->watches_self || !LIST_EMPTY(&all->all);
    all->due = MIN(anything ? all->polled + 1 : UINT64_MAX, MIN(next, next_arrival));
}

void runtime_advance(struct collector *c, struct process *process)
{
    if (process->code.has_signs)
        arrivals_search(c, process);
    struct runtime *r = process->runtime;
    if (r && r->reader)
        told_advance(r);
    if (r)
        code_files_advance(&r->files, c->out.time);
}

bool runtime_site(struct frames *f, uint64_t address, bool anyway, struct site *site)
{
    struct collector *c = collector_of(f);
    struct runtime *r = runtime_of(c, f->process);
    if (!r)
        return false;
    if (generated_site(&r->code, address, false, site))
        return true;
    code_files_find_map(&r->files, r->process, &c->runtimes.earliest);
    return generated_site(&r->files.code, address, anyway, site);
}

static void report_losses(struct collector *c)
{
    static const char *const causes[RUNTIME_LOSSES] = {
        [LOST_CODE_EVENTS] = "code events came faster than they were read, which leaves some "
                             "samples unnamed: raise OWNPERF_CODE_BUFFER",
        [LOST_LABELS] = "labels changed faster than they were read: these samples are kept, but "
                        "without labels",
        [LOST_EARLY_LABELS] = "a process's labels were found late: these samples are kept, but "
                              "without labels",
        [LOST_THREAD_LABELS] = "a thread in another PID namespace ended before its ID there was "
                               "known: these samples are kept, but without labels",
        [LOST_SAMPLES] = "ownperf_sample_now() was called faster than its samples were read",
        [LOST_FRAMES] = "an interpreter's frames had a wild count, address or function: these "
                        "samples are kept, but without them",
    };
    for (int i = 0; i < RUNTIME_LOSSES; i++) {
        if (c->runtimes.lost[i])
            EMIT(&c->out, i == LOST_SAMPLES ? EVENT_LOST : EVENT_DETAIL_LOST,
                 .lost = {causes[i], c->runtimes.lost[i]});
        c->runtimes.lost[i] = 0;
    }
}

/* Aim to find the fullest buffer an eighth full. */
static uint64_t adapt_interval(struct runtimes *all, uint32_t pressure, uint64_t now)
{
    uint64_t wanted = pressure ? (now - all->drained) * 32 / pressure : INTERVAL_MAX;
    all->drained = now;
    all->interval = MIN(MIN(wanted, all->interval * 5 / 4), INTERVAL_MAX);
    return all->interval = MAX(all->interval, INTERVAL_MIN);
}

uint64_t runtimes_drain(struct collector *c)
{
    struct runtimes *all = &c->runtimes;
    struct process *process;
    uint32_t pressure = 0;
    bool any = all->arrivals.count || all->connections.count, look = false;
    LIST_FOREACH (process, &c->tasks.processes, link) {
        runtime_advance(c, process);
        struct runtime *r = process->runtime;
        any |= r && (r->reader || r->files.file.fd >= 0);
        if (!r || !r->reader)
            continue;
        pressure = MAX(pressure, r->reader->pressure);
        look |= r->was_sampled;
        r->reader->pressure = r->reader->bytes_lately = r->was_sampled = 0;
    }
    /* An engine that takes no samples may not follow mappings. */
    if (look)
        tasks_look_for_code(&c->tasks);
    if (all->watches_self)
        requests_follow_callback(c, ownperf_private_runtime_has_callback() ? all->rate : 0);
    report_losses(c);
    return any ? adapt_interval(all, pressure, c->out.time) : UINT64_MAX;
}

void runtimes_settle(struct collector *c)
{
    struct runtime *r;
    LIST_FOREACH (r, &c->runtimes.all, link)
        read_files_to_end(r);
    report_losses(c);
}

/* The number may have just passed to another file. */
static void close_if_same(int fd, const struct stat *identity)
{
    struct stat st;
    if (fstat(fd, &st) == 0 && is_same_file(&st, identity))
        close(fd);
}

/* The mirrors' mappings are not inherited, and their counts of watchers are the parent's. */
void runtimes_forsake(const struct runtimes *all)
{
    const struct runtime *r;
    vec_each (arrival, &all->arrivals)
        close_if_same(arrival->reader->fd, &arrival->reader->identity);
    LIST_FOREACH (r, &all->all, link) {
        if (r->reader)
            close_if_same(r->reader->fd, &r->reader->identity);
        close_if_same(r->files.file.fd, &r->files.file.identity);
    }
}

void runtimes_stop_watching_self(struct collector *c)
{
    struct runtimes *all = &c->runtimes;
    if (!all->watches_self)
        return;
    ownperf_private_runtime_unsubscribe(&all->own);
    all->watches_self = false;
    all->callback_is_started = false;
    sampler_remove(&all->callback_sampler, &all->callback_job);
}

void runtimes_close(struct collector *c)
{
    struct process *process;
    c->runtimes.finished = true;
    runtimes_stop_watching_self(c);
    LIST_FOREACH (process, &c->tasks.processes, link)
        runtime_end(process);
    arrivals_close(&c->runtimes);
}

int providers_add_all(struct collector *c)
{
    (void)c;
    return 0;
}

int providers_prepare_command(struct collector *c, char ***envp)
{
    return runtimes_listen(&c->runtimes, envp);
}

void providers_attach(struct collector *c, uint32_t pid)
{
    runtimes_attach(&c->runtimes, pid);
}

void providers_observe_self(struct collector *c, void (*wake)(void *context), void *context)
{
    runtimes_watch_self(&c->runtimes, wake, context);
}

void providers_start_threads(struct collector *c)
{
    runtimes_start_callback(&c->runtimes);
}

void providers_leave_self(struct collector *c)
{
    runtimes_stop_watching_self(c);
}

int providers_fd(const struct collector *c, size_t index)
{
    return index ? -1 : runtimes_fd(&c->runtimes);
}

uint64_t providers_drain(struct collector *c)
{
    return runtimes_drain(c);
}

void providers_settle(struct collector *c)
{
    runtimes_settle(c);
}

void providers_close_in_child(struct collector *c)
{
    runtimes_forsake(&c->runtimes);
}

void providers_advance(struct collector *c, struct process *process)
{
    runtime_advance(c, process);
}

const char *providers_labels(struct collector *c, struct thread *thread)
{
    return runtime_labels(c, thread);
}
