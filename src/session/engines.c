#include "session/engines.h"

#include <stdarg.h>

#include "os/perf_access.h"
#include "sources/perf/self.h"
#include "sources/perf/system_time.h"
#include "sources/wall/watcher.h"

void recorder_notice(struct ownperf_recording *r, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    r->request.options.notice(r->request.options.context, text);
}

static int open_perf(struct ownperf_recording *r)
{
    struct engine *engine;
    int err = perf_engine_open(&r->request, r->collector, &engine);
    if (err)
        return err;
    r->engine = engine;
    if (r->request.running)
        perf_adopt_system_timer(engine, system_timer_for_running(&r->request));
    uint32_t bytes = r->engine->begin.begin.stack_bytes;
    if (r->request.options.rate && bytes < (r->request.options.stack_bytes ?: 32 << 10) * 2 / 3)
        recorder_notice(
            r, "the memlock limit leaves room for only %u KiB of each stack; see `ulimit -l`",
            bytes >> 10);
    return 0;
}

static int refuse_without_perf(const char *what)
{
    int code = perf_probe(false);
    if (!code)
        return fail(EACCES, "%s needs perf events: %s", what, ownperf_error());
    return fail(EACCES, "%s needs perf events, which are denied: %s.\nTo allow them: %s", what,
                ownperf_error(), perf_denial(code).remedy);
}

static void tell_of_timer(struct ownperf_recording *r, const char *why)
{
    uint32_t rate = r->request.options.rate, tick = timer_tick_rate();
    if (*why)
        recorder_notice(r, "perf events are denied (%s), so the timer engine samples, at %u Hz",
                        why, rate < tick ? rate : tick);
    else if (rate > tick && r->request.options.engine != OWNPERF_ENGINE_PACED)
        recorder_notice(r, "the timer engine samples at the kernel's tick rate, %u Hz", tick);
}

static int open_timer(struct ownperf_recording *r, const char *path, char ***envp, const char *why)
{
    int err = timer_engine_open(&r->request, path, envp, &r->engine);
    if (!err)
        tell_of_timer(r, why);
    return err;
}

static bool shuns_perf(const struct ownperf_recording_options *o)
{
    return o->engine == OWNPERF_ENGINE_TIMER || o->engine == OWNPERF_ENGINE_PACED;
}

static int refuse_event(const char *event)
{
    return fail(EINVAL, "the timer and paced engines sample only CPU time, not \"%s\"", event);
}

int engines_open_for_command(struct ownperf_recording *r, struct command *command)
{
    const struct ownperf_recording_options *options = &r->request.options;
    char why[256] = "";
    command->envp = tracing_environment(r->tracing);
    if (!command->envp || runtimes_listen(&r->collector->runtimes, &command->envp))
        return fail_memory();
    if (!shuns_perf(options)) {
        struct engine *timer = system_timer_for_command(&r->request, command->path, &command->envp);
        int err =
            command->envp ? worker_call_back(&r->worker, command->fork, command) : fail_memory();
        bool forked = !err;
        err = err ?: open_perf(r);
        if (!err)
            perf_adopt_system_timer(r->engine, timer);
        else if (timer)
            timer->close(timer);
        if (!forked || err != -EACCES)
            return err;
        if (options->engine == OWNPERF_ENGINE_PERF || options->event)
            return refuse_without_perf(options->event ? "sampling on an event" : "the perf engine");
        snprintf(why, sizeof why, "%s", ownperf_error());
        worker_call_back(&r->worker, command->abandon, command);
    } else if (options->event) {
        return refuse_event(options->event);
    }
    return open_timer(r, command->path, &command->envp, why)
               ?: worker_call_back(&r->worker, command->fork, command);
}

static int open_idle(struct ownperf_recording *r)
{
    idle_engine_init(r->engine = &r->idle);
    return 0;
}

static int open_resident(struct ownperf_recording *r, const char *why)
{
    int err = resident_engine_open(&r->request, &r->engine);
    if (!err)
        tell_of_timer(r, why);
    return err;
}

static bool needs_perf(const struct ownperf_recording_options *o)
{
    return o->engine == OWNPERF_ENGINE_PERF || o->event || o->syscalls;
}

int engines_open_attached(struct ownperf_recording *r)
{
    const struct ownperf_recording_options *o = &r->request.options;
    char why[256] = "", refusal[ERROR_TEXT_MAX] = "";
    int denied = 0;
    if (shuns_perf(o) && o->event)
        return refuse_event(o->event);
    if (!shuns_perf(o)) {
        if ((denied = open_perf(r)) != -EACCES && denied != -EPERM)
            return denied;
        snprintf(why, sizeof why, "%s", ownperf_error());
        if (denied == -EACCES)
            refuse_without_perf("attaching");
        if (needs_perf(o))
            return denied;
        strcpy(refusal, ownperf_error());
    }
    int err = !o->rate && r->tracing ? open_idle(r) : open_resident(r, why);
    if (err != -ECONNREFUSED)
        return err;
    return attachment_advise(denied ? fail(-denied, "%s", refusal) : err);
}

int engines_open_for_self(struct ownperf_recording *r)
{
    const struct ownperf_recording_options *o = &r->request.options;
    char why[256] = "";
    r->request.pid = getpid();
    r->request.running = true;
    if (!o->rate && !o->syscalls)
        return open_idle(r);
    if (needs_perf(o)) {
        int err = shuns_perf(o) ? refuse_event(o->event) : open_perf(r);
        return err == -EACCES ? refuse_without_perf("sampling the caller this way") : err;
    }
    if (o->engine == OWNPERF_ENGINE_AUTO && perf_spares_descriptors(&r->request)) {
        int err = open_perf(r);
        if (!err && perf_engine_is_whole(r->engine))
            return 0;
        if (err == -EACCES)
            snprintf(why, sizeof why, "%s", ownperf_error());
        if (!err)
            r->engine->close(r->engine);
        r->engine = NULL;
    }
    return open_resident(r, why);
}

/* What was mapped or forked while no engine looked on is unknown. */
static void start_again(struct ownperf_recording *r)
{
    struct collector *c = r->collector;
    for (struct process *p = LIST_FIRST(&c->tasks.processes), *next; p; p = next) {
        next = LIST_NEXT(p, link);
        code_map_clear(&p->code);
        if (p->pid != (uint32_t)r->request.pid)
            tasks_exit(&c->tasks, p, 0);
    }
    if (r->engine != &r->idle)
        output_failed(&c->out, watcher_wrap(&r->request, &r->engine));
    collector_set_time(c, r->engine->begin.time = clock_now());
    r->hub.begin = r->engine->begin;
    r->engine->start(r->engine, c);
    worker_wake(&r->worker);
}

/* The period of an inherited perf event cannot be changed, so none is. */
int recorder_retune(struct ownperf_recording *r, int32_t rate)
{
    struct output refusal = {0};
    int32_t before = r->request.options.rate;
    r->engine->stop(r->engine, r->collector);
    r->engine->close(r->engine);

    r->request.options.rate = rate;
    if (output_failed(&refusal, engines_open_for_self(r))) {
        r->request.options.rate = before;
        if (output_failed(&r->collector->out, engines_open_for_self(r)))
            open_idle(r);
    }
    start_again(r);
    collector_set_rate(r->collector, &r->engine->begin);
    coverage_set_period(r->collector, r->engine->begin.begin.period);
    return refusal.error ? fail(-refusal.error, "%s", refusal.message) : 0;
}
