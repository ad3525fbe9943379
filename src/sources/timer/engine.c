/* The timer engine's half in the collector: the session, and polling its rings in time order. */
#include "sources/timer/engine.h"

#include <signal.h>

#include "agent/channel/channel.h"
#include "agent/channel/program.h"
#include "agent/channel/sample.h"
#include "base/scope.h"
#include "sources/timer/filters.h"
#include "sources/wall/paced.h"

enum {
    RING_MIN = 128 << 10,
    /* Past this, new rings are small. Containers have 64 MiB of /dev/shm by default. */
    AMPLE_BYTES = 16 << 20,
};

#define INTERVAL_MIN NS_PER_MS
#define INTERVAL_MAX (50 * NS_PER_MS)

static uint64_t longest_interval(const struct ownperf_recording_options *options)
{
    return options->flags & OWNPERF_RECORDING_METRICS ? ALWAYS_ON_INTERVAL : INTERVAL_MAX;
}

/* Before the drain, so that all that these processes wrote is in it. With many processes, each
 * is looked at less often. */
static void find_dead(struct timer_engine *timer, struct collector *c)
{
    uint64_t stride = 1 + c->tasks.by_pid.count / 32, turn = timer->rounds++;
    struct process *p;
    timer->dead.count = 0;
    LIST_FOREACH (p, &c->tasks.processes, link)
        if (turn++ % stride == 0 && p->pid < PID_LIMIT && kill((pid_t)p->pid, 0) && errno == ESRCH)
            output_failed(&c->out, vec_push(&timer->dead, p->pid));
}

static void bury_dead(struct timer_engine *timer, struct collector *c)
{
    vec_each (pid, &timer->dead) {
        struct process *process = tasks_process(&c->tasks, *pid);
        if (process)
            tasks_exit(&c->tasks, process, 0);
        timer_retire(timer, *pid);
    }
}

/* Whether the ring has a record to take in this drain. */
static bool advance(struct collector *c, struct source *source, uint64_t horizon)
{
    enum ring_state state = ring_peek(source->ring, &source->header, &source->record);
    if (state == RING_RECORD && source->header.time > horizon && source->header.time > clock_now())
        state = RING_CORRUPT;
    if (state == RING_CORRUPT && !source->guest->done) {
        source->guest->done = true;
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {source->guest->pid, 0, "it overwrote the sampler's memory"});
    }
    return state == RING_RECORD && source->header.time <= horizon;
}

/* Returns how full the fullest ring is, in 256ths. */
static uint64_t find_sources(struct timer_engine *timer, struct collector *c, uint64_t horizon)
{
    uint64_t fullest = 0;
    timer->sources.count = 0;
    vec_each (guest, &timer->host.guests)
        for (uint32_t i = 0; i < (*guest)->ring_count; i++) {
            struct source source = {.guest = *guest, .ring = &(*guest)->rings[i]};
            if (!advance(c, &source, horizon))
                continue;
            uint64_t full = 256 * ring_used(source.ring) / source.ring->size;
            fullest = full > fullest ? full : fullest;
            output_failed(&c->out, vec_push(&timer->sources, source));
        }
    return fullest;
}

static void set_time(struct timer_engine *timer, struct collector *c, uint64_t time)
{
    struct engine_leader *leader = timer->engine.leader;
    if (leader)
        leader->catch_up(leader, c, time);
    else
        collector_set_time(c, time);
}

static void merge(struct timer_engine *timer, struct collector *c, uint64_t horizon)
{
    while (timer->sources.count && !c->out.error) {
        struct source *first = timer->sources.at;
        vec_each (source, &timer->sources)
            if (source->header.time < first->header.time)
                first = source;
        set_time(timer, c, first->header.time);
        timer_take_record(timer, c, first);
        ring_consume(first->ring, &first->header);
        if (!advance(c, first, horizon))
            *first = timer->sources.at[--timer->sources.count];
    }
    set_time(timer, c, horizon);
}

static void count_drops(struct timer_engine *timer, struct collector *c)
{
    uint64_t count = 0;
    vec_each (entry, &timer->host.guests) {
        struct guest *guest = *entry;
        uint64_t dropped = guest->first ? guest->first->dropped : 0;
        count += dropped > guest->dropped ? dropped - guest->dropped : 0;
        guest->dropped = dropped;
    }
    if (count)
        EMIT(&c->out, EVENT_LOST,
             .lost = {"the program's ring was full, or it was loading a library", count});
}

static void report_failure(struct collector *c, const struct channel_failure *failure)
{
    char reason[160], name[NAME_SIZE] = "";
    uint32_t pid = failure->pid % PID_LIMIT;
    memcpy(name, failure->name, sizeof name - 1);
    struct process *process =
        tasks_process(&c->tasks, pid) ?: tasks_fork(&c->tasks, pid, failure->parent);
    if (process && strcmp(process->name, name) != 0)
        tasks_exec(&c->tasks, process, name);
    if (!failure->error) {
        timer_report_unsampled(c, pid, 0, UNSAMPLED_SECCOMP);
        return;
    }
    snprintf(reason, sizeof reason, "it could not share memory with ownperf: %s",
             strerror(failure->error));
    EMIT(&c->out, EVENT_UNSAMPLED, .unsampled = {pid, 0, reason});
}

static void report_failures(struct timer_engine *timer, struct collector *c)
{
    const struct channel_control *session = timer->host.session;
    uint32_t count = session->failure_count;
    if (count - timer->failures_seen > CHANNEL_FAILURES) {
        timer->failures_seen = count - CHANNEL_FAILURES;
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {0, 0, "more processes could not share memory than are listed"});
    }
    for (; timer->failures_seen != count; timer->failures_seen++) {
        const struct channel_failure *failure =
            &session->failures[timer->failures_seen % CHANNEL_FAILURES];
        if (failure->number != timer->failures_seen + 1)
            break;
        report_failure(c, failure);
    }
}

uint64_t timer_take_records(struct timer_engine *timer, struct collector *c, uint64_t horizon)
{
    uint64_t fullest = find_sources(timer, c, horizon);
    merge(timer, c, horizon);
    count_drops(timer, c);

    /* Aim to find the fullest ring a quarter full. */
    uint64_t interval = fullest > 64 ? timer->interval * 64 / fullest : timer->interval * 9 / 8;
    timer->interval = interval < INTERVAL_MIN     ? INTERVAL_MIN
                      : interval > timer->longest ? timer->longest
                                                  : interval;
    uint64_t next_look = lockstep_look(&timer->lockstep, &c->out);
    return next_look < timer->interval ? next_look : timer->interval;
}

/* It must be there twice, with a signal in between. A debugger that only stops the program for a
 * look, as pstack does, sees no signal, and sampling can go on. */
static void check_for_tracer(struct timer_engine *timer, struct collector *c, struct guest *guest,
                             uint32_t tid)
{
    long tracer;
    bool had_tracer = guest->has_tracer;
    guest->has_tracer = proc_status(tid, "TracerPid", &tracer) && tracer;
    if (guest->has_tracer && !had_tracer) {
        timer->interval = INTERVAL_MIN;
    } else if (guest->has_tracer) {
        guest->first->traced = true;
        if (!timer->engine.leader)
            timer_report_unsampled(c, guest->pid, 0, UNSAMPLED_TRACED);
    }
}

/* A tracer that attaches to a running program would be shown each of our signals. The program
 * cannot look for one cheaply, so we do. With many busy processes, we look less often. */
static void find_tracers(struct timer_engine *timer, struct collector *c)
{
    if (c->out.time < timer->next_tracer_search)
        return;
    timer->next_tracer_search = c->out.time;
    vec_each (entry, &timer->host.guests) {
        struct guest *guest = *entry;
        if (!guest->pid || guest->pid_base || guest->done || guest->first->traced)
            continue;
        uint32_t tid = atomic_exchange(&guest->first->signalled_tid, 0);
        if (!tid)
            continue;
        timer->next_tracer_search += 10 * NS_PER_MS;
        check_for_tracer(timer, c, guest, tid);
    }
}

/* The leading engine has seen these processes end. */
static void retire_ended(struct timer_engine *timer, struct collector *c)
{
    vec_each (guest, &timer->host.guests)
        if ((*guest)->pid && !tasks_process(&c->tasks, (*guest)->pid))
            (*guest)->done = true;
}

static uint64_t drain(struct engine *self, struct collector *c)
{
    struct timer_engine *timer = (struct timer_engine *)self;
    if (!self->leader)
        find_dead(timer, c);
    /* Whatever a record up to this time depends on was published before it. */
    uint64_t horizon = clock_now();
    output_failed(&c->out, host_admit(&timer->host));
    uint64_t wait = timer_take_records(timer, c, horizon);

    find_tracers(timer, c);
    if (self->leader) {
        retire_ended(timer, c);
    } else {
        report_failures(timer, c);
        bury_dead(timer, c);
        tasks_look_for_code(&c->tasks);
    }
    uint64_t spare_bytes = spares_renew(&timer->spares, &timer->host, horizon);
    host_dismiss(&timer->host);
    timer->host.session->ring_bytes =
        timer->host.bytes - spare_bytes < AMPLE_BYTES ? timer->ring_bytes : RING_MIN;
    return wait < timer->interval ? wait : timer->interval;
}

static void start(struct engine *self, struct collector *c)
{
    struct timer_engine *timer = (struct timer_engine *)self;
    timer->root = LIST_FIRST(&c->tasks.processes)->pid;
    timer->root_started = timer->root_unsampled;
    snprintf(c->frames.modules.copies, sizeof c->frames.modules.copies, "%s", timer->host.path);
    if (!self->leader)
        timer_report_unsampled(c, timer->root, 0, timer->root_unsampled);
}

static void stop(struct engine *self, struct collector *c)
{
    ((struct timer_engine *)self)->host.session->stopped = true;
    drain(self, c);
}

static void close_engine(struct engine *self)
{
    struct timer_engine *timer = (struct timer_engine *)self;
    host_close(&timer->host);
    vec_free(&timer->pid_namespaces);
    vec_free(&timer->dead);
    vec_free(&timer->sources);
    free(timer);
}

uint32_t timer_ring_count(const struct engine_request *request)
{
    return CPU_COUNT(&request->cpus) + 2;
}

/* Enough for the longest interval, should the stacks suddenly be half as deep as allowed. */
uint32_t timer_ring_bytes(const struct ownperf_recording_options *options)
{
    uint64_t rate = options->rate,
             real_rate = rate < timer_tick_rate() || options->engine == OWNPERF_ENGINE_PACED
                             ? rate
                             : timer_tick_rate();
    uint64_t stack_bytes = options->stack_bytes ?: OWNPERF_STACK_BYTES_MAX;
    uint32_t bytes = RING_MIN;
    while (bytes < real_rate * stack_bytes * longest_interval(options) / NS_PER_S / 2 &&
           bytes < RING_BYTES_MAX)
        bytes *= 2;
    return bytes;
}

void timer_configure(struct timer_engine *timer, const struct engine_request *request)
{
    const struct ownperf_recording_options *options = &request->options;
    struct channel_control *session = timer->host.session;
    uint64_t rate = options->rate;
    session->period = rate ? NS_PER_S / rate : 0;
    session->stack_bytes = options->stack_bytes ?: OWNPERF_STACK_BYTES_MAX;
    session->rings_max = timer_ring_count(request);
    session->ring_bytes = timer->ring_bytes = timer_ring_bytes(options);
    session->cpus = request->cpus;
    session->limits_cpus = timer->limits_cpus = options->cpus;
    session->paced = timer->paced = options->engine == OWNPERF_ENGINE_PACED;
    session->system_time_only = request->system_time_only;
    strcpy(session->threads, options->threads ?: "");
    timer->longest = longest_interval(options);
    timer->interval = timer->longest / 4;
    timer->engine.begin = (struct event){
        EVENT_BEGIN, .begin = {timer->paced ? "paced" : "timer", "task-clock", UNIT_NANOSECONDS,
                               rate, session->period, session->stack_bytes,
                               .samples_system_time = timer->paced || sample_may_time_kernel()}};
}

static int set_up(struct timer_engine *timer, const struct engine_request *request,
                  const char *path, char ***envp)
{
    char library[PATH_MAX];
    int err = host_open(&timer->host)
                  ?: host_find_preload(&timer->host, library)
                  ?: vec_push(&timer->pid_namespaces, own_pid_namespace());
    if (err)
        return err;
    timer_configure(timer, request);
    struct channel_control *session = timer->host.session;
    session->harmless_filters = own_harmless_filters();
    if (!request->options.stack_bytes)
        session->stack_bytes = timer->engine.begin.begin.stack_bytes = SAMPLE_STACK_WHOLE;

    struct program program = program_inspect(path);
    timer->root_unsampled = program.loads ? SAMPLED : program.unsampled;
    scoped_free char **given = *envp;
    if (!(*envp = calloc(environment_room(given, library), sizeof **envp)))
        return fail_memory();
    environment_edit(*envp, given, library, timer->host.path, &program);
    return 0;
}

int timer_engine_open(const struct engine_request *request, const char *path, char ***envp,
                      struct engine **engine)
{
    if (request->system_time_only && !sample_may_time_kernel())
        return fail(ENOTSUP, "this kernel's timers cannot sample system time without harm");
    struct timer_engine *timer = calloc(1, sizeof *timer);
    if (!timer)
        return fail_memory();
    timer->engine = (struct engine){.start = start,
                                    .drain = drain,
                                    .stop = stop,
                                    .close = close_engine,
                                    .poke = paced_poke_preloaded};
    int err = set_up(timer, request, path, envp);
    if (err)
        close_engine(&timer->engine);
    else
        *engine = &timer->engine;
    return err;
}
