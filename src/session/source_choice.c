/* The one policy by which a recording chooses its engine, whatever its target.
 *
 * Perf events are tried first, unless the options name another engine. If they are denied and the
 * options can do without them, the timer engine takes over. The other sources decide for themselves
 * whether they are wanted. */
#include "agent/channel/sample.h"
#include "os/perf_access.h"
#include "session/recorder.h"
#include "sources/attachment.h"
#include "sources/perf/source.h"
#include "sources/timer/source.h"

static int fork_command(void *command)
{
    return command_fork(command);
}

static int abandon_command(void *command)
{
    command_abandon(command);
    return 0;
}

static void name_unreached(const struct ownperf_recording *r)
{
    const struct source_set *set = &r->sources;
    char list[512] = "";
    size_t shown = 0, used = 0;
    for (; shown < set->unreached.count && used < sizeof list - 64; shown++) {
        char name[PROC_NAME_SIZE] = "";
        pid_t pid = set->unreached.at[shown];
        proc_thread_name(pid, pid, name);
        for (char *at = name; *at; at++)
            *at = (unsigned char)*at < ' ' ? '?' : *at;
        used += sprintf(list + used, "%s%d (%s)", shown ? ", " : "", pid, name);
    }
    if (shown < set->unreached.count)
        sprintf(list + used, " and %zu more", set->unreached.count - shown);
    if (shown)
        notify_user(&r->request.options, "not sampled: %s. For each, %s.", list,
                    sources_why_unreached(set));
}

static int open_with(struct ownperf_recording *r, enum engine engine, struct command *command)
{
    struct source_set *set = &r->sources;
    struct target *target = &r->request.target;
    r->request.engine = engine;
    int err = sources_init(set, &r->request, r->collector);
    err = err ?: sources_open(set, source_list(), true);
    if (!err && command) {
        command->environment = target->environment;
        err = worker_call_back(&r->worker, fork_command, command);
        err = err ?: target_add_root(target, command->pid);
    }
    err = err ?: sources_open(set, source_list(), false);
    err = err ?: sources_attach(set);
    if (!err)
        name_unreached(r);
    return err;
}

static bool shuns_perf(const struct ownperf_recording_options *o)
{
    return o->engine == OWNPERF_ENGINE_TIMER || o->engine == OWNPERF_ENGINE_PACED;
}

static bool needs_perf(const struct ownperf_recording_options *o)
{
    return o->engine == OWNPERF_ENGINE_PERF || o->event;
}

/* The perf engine fails with -EACCES if perf events are denied or absent, and with -EPERM if it may
 * not attach to a process. That process may still let the timer engine in, and so will the caller.
 */
static bool timer_may_succeed(const struct target *target, int perf_error)
{
    return perf_error == -EACCES || target->kind == TARGET_SELF ||
           (perf_error == -EPERM && target->kind == TARGET_PROCESSES);
}

/* The message is the cause of the denial. Add what needed perf events, and how to allow them. */
static void explain_denial(const struct recording_request *request)
{
    const char *what = request->options.event ? "sampling on an event" : "the perf engine";
    if (request->target.kind == TARGET_SELF)
        what = "sampling the caller this way";
    else if (request->target.kind == TARGET_PROCESSES)
        what = "attaching";
    int code = perf_probe(false);
    if (code)
        error_set("%s needs perf events, which are denied: %s.\nTo allow them: %s", what,
                  ownperf_error(), perf_denial(code).remedy);
    else
        error_set("%s needs perf events: %s", what, ownperf_error());
}

/* Python's frames take either a BPF program or the preloaded library. One who may sample the kernel
 * but not load such a program gets the library too, at the price of the kernel's frames. */
static bool python_needs_library(const struct recording_request *request)
{
    return request->target.kind == TARGET_COMMAND && !needs_perf(&request->options) &&
           request->options.rate && cpython_is_command(request->target.path) &&
           sample_may_time_kernel() && !python_sampling_is_possible();
}

static int open_perf(struct ownperf_recording *r, struct command *command)
{
    const struct ownperf_recording_options *o = &r->request.options;
    r->request.leaves_kernel_to_timer = python_needs_library(&r->request);
    int err = open_with(r, ENGINE_PERF, command);
    if (err)
        return err;
    /* The timer engine reaches all of the caller's threads, without descriptors. */
    if (r->request.target.kind == TARGET_SELF && !needs_perf(o) && r->sources.unattached.count) {
        r->sources.failed = &perf_source;
        return fail(EMFILE, TOO_FEW_DESCRIPTORS);
    }
    uint32_t bytes = r->sources.begin.begin.stack_bytes;
    if (o->rate && bytes < (o->stack_bytes ?: 32 << 10) * 2 / 3)
        notify_user(o,
                    "the memlock limit leaves room for only %u KiB of each stack; see `ulimit -l`",
                    bytes >> 10);
    return 0;
}

/* `denial` is why perf events could not be had, or "". */
static int open_without_perf(struct ownperf_recording *r, struct command *command,
                             const char *denial)
{
    const struct ownperf_recording_options *o = &r->request.options;
    /* Only a command's processes are worth following with nothing to sample. */
    if (!o->rate && o->tracepoints && !command)
        return open_with(r, ENGINE_NONE, NULL);
    int err = open_with(r, ENGINE_TIMER, command);
    if (err)
        return err;
    uint32_t rate = o->rate, tick = timer_tick_rate();
    if (*denial)
        notify_user(o, "perf events are denied (%s), so the timer engine samples, at %u Hz", denial,
                    rate < tick ? rate : tick);
    else if (rate > tick && o->engine != OWNPERF_ENGINE_PACED)
        notify_user(o, "the timer engine samples at the kernel's tick rate, %u Hz", tick);
    return 0;
}

static int open_perf_or_timer(struct ownperf_recording *r, struct command *command)
{
    struct target *target = &r->request.target;
    char *const *environment = target->environment;
    int err = open_perf(r, command);
    if (!err || r->sources.failed != &perf_source)
        return err;

    char denial[256] = "";
    if (err == -EACCES || (err == -EPERM && target->kind != TARGET_SELF))
        snprintf(denial, sizeof denial, "%s", ownperf_error());
    if (err == -EACCES)
        explain_denial(&r->request);
    if (needs_perf(&r->request.options) || !timer_may_succeed(target, err))
        return err;

    struct output refusal = {0};
    output_failed(&refusal, err);
    sources_close(&r->sources);
    if (command) {
        worker_call_back(&r->worker, abandon_command, command);
        target->roots.count = 0;
        target->environment = environment;
    }
    err = open_without_perf(r, command, denial);
    if (err == -ECONNREFUSED)
        return attachment_advise(fail(-refusal.error, "%s", refusal.message));
    return err;
}

int recorder_open_sources(struct ownperf_recording *r, struct command *command)
{
    const struct ownperf_recording_options *o = &r->request.options;
    if (r->request.target.kind == TARGET_SELF && !o->rate && !o->syscalls)
        return open_with(r, ENGINE_NONE, NULL);
    if (!shuns_perf(o))
        return open_perf_or_timer(r, command);
    if (o->event)
        return fail(EINVAL, "the timer and paced engines sample only CPU time, not \"%s\"",
                    o->event);
    int err = open_without_perf(r, command, "");
    return err == -ECONNREFUSED ? attachment_advise(err) : err;
}

static int reopen_sources(struct ownperf_recording *r, int32_t rate)
{
    sources_close(&r->sources);
    r->request.options.rate = rate;
    return recorder_open_sources(r, NULL);
}

/* What was mapped or forked while no engine looked on is unknown. */
static void restart_sources(struct ownperf_recording *r)
{
    struct collector *c = r->collector;
    struct event *begin = &r->sources.begin;
    for (struct process *p = LIST_FIRST(&c->tasks.processes), *next; p; p = next) {
        next = LIST_NEXT(p, link);
        code_map_clear(&p->code);
        if (p->pid != (uint32_t)r->recorder)
            tasks_exit(&c->tasks, p, 0);
    }
    begin->time = clock_now();
    collector_set_time(c, begin->time);
    r->fanout.begin = *begin;
    sources_start(&r->sources);
    collector_set_rate(c, begin);
    coverage_set_period(c, NS_PER_S / r->request.options.rate);
    worker_wake(&r->worker);
}

/* The period of an inherited perf event cannot be changed, so no source's is. */
int recorder_change_rate(struct ownperf_recording *r, int32_t rate)
{
    struct output refusal = {0};
    int32_t before = r->request.options.rate;
    sources_stop(&r->sources);
    if (output_failed(&refusal, reopen_sources(r, rate)) &&
        output_failed(&r->collector->out, reopen_sources(r, before))) {
        sources_close(&r->sources);
        sources_init(&r->sources, &r->request, r->collector);
    }
    restart_sources(r);
    return refusal.error ? fail(-refusal.error, "%s", refusal.message) : 0;
}
