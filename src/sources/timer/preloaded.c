/* The timer engine for a command, into which the handler is preloaded. Each of the command's
 * processes gets a channel in a shared folder: see agent/channel/protocol.h. */
#include <signal.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "agent/channel/program.h"
#include "base/scope.h"
#include "sources/timer/channel_pool.h"
#include "sources/timer/source.h"

enum {
    /* Past this, new rings are small. Containers have 64 MiB of /dev/shm by default. */
    AMPLE_BYTES = 16 << 20,
};

/* Messages come in bursts, which no rate foretells. */
#define MESSAGE_INTERVAL_MAX (20 * NS_PER_MS)
/* Reading a thread's status costs as much as all the rest of a pass. */
#define TRACER_SEARCH_INTERVAL (200 * NS_PER_MS)

struct preloaded_source {
    struct timer_source timer;
    uint32_t ring_bytes;              /* while memory is plentiful */
    uint32_t small_ring_bytes;        /* once it is not */
    enum unsampled command_unsampled; /* the reason, if the command will not give it itself */
    struct channel_pool pool;
    uint32_t failures_seen;
    bool has_reported_unread;
    uint64_t next_tracer_search;
    uint64_t rounds;    /* of looking for processes that have died */
    VEC(uint32_t) dead; /* those that the last one found */
};

/* Before the clock is read, so that all that these processes wrote is in the pass. With many
 * processes, each is looked at less often. */
static void find_dead(struct preloaded_source *s, struct collector *c)
{
    uint64_t stride = 1 + c->tasks.by_pid.count / 32, turn = s->rounds++;
    struct process *p;
    s->dead.count = 0;
    LIST_FOREACH (p, &c->tasks.processes, link)
        if (turn++ % stride == 0 && p->pid < ID_LIMIT && kill((pid_t)p->pid, 0) && errno == ESRCH)
            output_failed(&c->out, vec_push(&s->dead, p->pid));
}

static void report_dead(struct preloaded_source *s, struct collector *c)
{
    vec_each (pid, &s->dead) {
        struct process *process = tasks_process(&c->tasks, *pid);
        if (process)
            tasks_exit(&c->tasks, process, 0);
        timer_retire(&s->timer, *pid);
    }
}

static void report_failure(struct collector *c, const struct channel_failure *failure)
{
    char reason[160], name[NAME_SIZE] = "";
    uint32_t pid = failure->pid % ID_LIMIT;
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

static void report_failures(struct preloaded_source *s, struct collector *c)
{
    const struct channel_control *control = s->timer.folder.control;
    uint32_t count = control->failure_count;
    if (count - s->failures_seen > CHANNEL_FAILURES) {
        s->failures_seen = count - CHANNEL_FAILURES;
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {0, 0, "more processes could not share memory than are listed"});
    }
    for (; s->failures_seen != count; s->failures_seen++) {
        const struct channel_failure *failure =
            &control->failures[s->failures_seen % CHANNEL_FAILURES];
        if (failure->number != s->failures_seen + 1)
            break;
        report_failure(c, failure);
    }
}

/* Once it is too late to try again. A recorder that has changed its user can open no channel. */
static void report_unread(struct preloaded_source *s, struct collector *c)
{
    vec_each (entry, &s->timer.folder.readers) {
        const struct channel_reader *reader = *entry;
        bool is_final = reader->done || s->timer.source.set->is_stopping;
        if (!reader->error || !is_final || s->has_reported_unread)
            continue;
        char reason[160];
        snprintf(reason, sizeof reason,
                 "the recorder could not open the memory that some processes share with it: %s",
                 strerror(reader->error));
        EMIT(&c->out, EVENT_UNSAMPLED, .unsampled = {0, 0, reason});
        s->has_reported_unread = true;
    }
}

/* A tracer must be seen twice, with a signal in between. A debugger that only stops the program for
 * a look, as pstack does, sees no signal, and sampling can go on. */
static void check_for_tracer(struct preloaded_source *s, struct collector *c,
                             struct channel_reader *reader, uint32_t tid)
{
    long tracer;
    bool had_tracer = reader->has_tracer;
    reader->has_tracer = proc_status(tid, "TracerPid", &tracer) && tracer;
    if (reader->has_tracer && !had_tracer) {
        s->timer.interval = TIMER_INTERVAL_MIN;
    } else if (reader->has_tracer) {
        reader->first->traced = true;
        if (!s->timer.is_secondary)
            timer_report_unsampled(c, reader->pid, 0, UNSAMPLED_TRACED);
    }
}

/* A tracer that attaches to a running program would be shown each of our signals. The program
 * cannot look for one cheaply, so we do. With many busy processes, we look less often. */
static void find_tracers(struct preloaded_source *s, struct collector *c)
{
    if (c->out.time < s->next_tracer_search)
        return;
    uint64_t interval = 0, least = TRACER_SEARCH_INTERVAL;
    vec_each (entry, &s->timer.folder.readers) {
        struct channel_reader *reader = *entry;
        if (!reader->pid || reader->pid_base || reader->done || reader->first->traced)
            continue;
        uint32_t tid = atomic_exchange(&reader->first->signalled_tid, 0);
        if (!tid)
            continue;
        interval += 10 * NS_PER_MS;
        check_for_tracer(s, c, reader, tid);
    }
    vec_each (reader, &s->timer.folder.readers)
        if ((*reader)->has_tracer && !(*reader)->done && !(*reader)->first->traced)
            least = 0;
    s->next_tracer_search = c->out.time + MAX(interval, least);
}

/* The perf engine has seen these processes end. */
static void retire_ended(struct preloaded_source *s, struct collector *c)
{
    vec_each (reader, &s->timer.folder.readers)
        if ((*reader)->pid && !tasks_process(&c->tasks, (*reader)->pid))
            (*reader)->done = true;
}

static void begin_pass(struct source *self, struct collector *c)
{
    struct preloaded_source *s = (struct preloaded_source *)self;
    if (!s->timer.is_secondary)
        find_dead(s, c);
}

static void gather(struct source *self, struct collector *c)
{
    struct channel_folder *folder = &((struct timer_source *)self)->folder;
    output_failed(&c->out, channel_folder_scan(folder));
    vec_each (reader, &folder->readers)
        if ((*reader)->pid && !(*reader)->done)
            extensions_count_drops(self->set, (*reader)->pid, (*reader)->first);
    timer_gather(self, c);
}

static uint64_t end_pass(struct source *self, struct collector *c)
{
    struct preloaded_source *s = (struct preloaded_source *)self;
    struct channel_folder *folder = &s->timer.folder;
    uint64_t wait = timer_end_pass(self, c);
    find_tracers(s, c);
    if (s->timer.is_secondary) {
        retire_ended(s, c);
    } else {
        report_failures(s, c);
        report_dead(s, c);
        tasks_look_for_code(&c->tasks);
    }
    if (!s->timer.is_secondary || folder->control->extensions)
        report_unread(s, c);
    uint64_t pooled_bytes = channel_pool_renew(&s->pool, folder, self->set->horizon);
    channel_folder_remove_done(folder);
    folder->control->ring_bytes =
        folder->bytes - pooled_bytes < AMPLE_BYTES ? s->ring_bytes : s->small_ring_bytes;
    return MIN(wait, s->timer.interval);
}

static void request_sample(struct source *self, uint32_t pid, uint32_t tid)
{
    siginfo_t info = {.si_signo = PACED_SIGNAL, .si_code = SI_QUEUE};
    info.si_value.sival_int = PACED_VALUE;
    if (*channel_paced_count(((struct timer_source *)self)->folder.control, tid))
        syscall(SYS_rt_tgsigqueueinfo, pid, tid, PACED_SIGNAL, &info);
}

static bool is_wanted(const struct recording_request *request)
{
    return request->target.kind == TARGET_COMMAND &&
           (timer_is_wanted(request) || extensions_wanted(&request->options));
}

static void configure(struct preloaded_source *s)
{
    struct timer_source *timer = &s->timer;
    struct channel_control *control = timer->folder.control;
    timer_configure(timer);
    control->harmless_filters = own_harmless_filters();
    if (timer->is_secondary && timer_may_signal_by_perf_event())
        control->perf_event_filters = 1 + control->harmless_filters;
    control->extensions = extensions_wanted(&timer->source.request->options);
    s->small_ring_bytes = TIMER_RING_MIN;
    if (control->extensions) {
        s->small_ring_bytes = MESSAGE_RING_MIN;
        control->ring_bytes = MAX(control->ring_bytes, 2 * MESSAGE_RING_MIN);
        timer->longest = MESSAGE_INTERVAL_MAX;
        timer->interval = timer->longest / 4;
        if (!timer_is_wanted(timer->source.request))
            control->period = timer->period = 0;
    }
    s->ring_bytes = control->ring_bytes;
}

static int set_up(struct preloaded_source *s, const struct program *program)
{
    struct timer_source *timer = &s->timer;
    struct target *target = &timer->source.request->target;
    char library[PATH_MAX];
    int err = channel_folder_open(&timer->folder);
    if (err)
        return err;
    configure(s);
    err = channel_folder_find_preload(&timer->folder, library);
    err = err ?: vec_push(&timer->pid_namespaces, proc_own_pid_namespace());
    if (err)
        return err;
    s->command_unsampled = program->loads ? SAMPLED : program->unsampled;

    char **environment = calloc(environment_room(target->environment, library), sizeof(char *));
    if (environment)
        environment_edit(environment, target->environment, library, timer->folder.path, program,
                         timer->folder.control->extensions);
    return target_set_environment(target, environment);
}

static int open_source(struct source *self, struct collector *c)
{
    (void)c;
    struct preloaded_source *s = (struct preloaded_source *)self;
    struct program program = program_inspect(self->request->target.path);
    s->timer.is_secondary = self->request->engine != ENGINE_TIMER;
    s->timer.folder.fd = s->timer.folder.lock = -1;
    if (extensions_wanted(&self->request->options)) {
        int err = set_up(s, &program);
        bool samples = !s->timer.is_secondary || (s->timer.period && program.unsampled == SAMPLED);
        return err || !samples ? err : timer_finish_opening(&s->timer, 0);
    }
    /* A command that cannot load the library then keeps its environment as it is. */
    if (s->timer.is_secondary && program.unsampled != SAMPLED)
        return SOURCE_DECLINES;
    return timer_finish_opening(&s->timer, set_up(s, &program));
}

static void start(struct source *self, struct collector *c)
{
    struct preloaded_source *s = (struct preloaded_source *)self;
    uint32_t command = self->request->target.roots.at[0];
    s->timer.command = s->command_unsampled == SAMPLED ? command : 0;
    snprintf(c->frames.modules.copies, sizeof c->frames.modules.copies, "%s", s->timer.folder.path);
    if (s->timer.folder.control->extensions)
        extensions_begin(self->set, s->timer.folder.control);
    if (!s->timer.is_secondary)
        timer_report_unsampled(c, command, 0, s->command_unsampled);
}

static void disable(struct source *self)
{
    ((struct timer_source *)self)->folder.control->stopped = true;
}

static void close_source(struct source *self)
{
    struct preloaded_source *s = (struct preloaded_source *)self;
    lockstep_end_watch(&s->timer.lockstep);
    channel_folder_close(&s->timer.folder);
    vec_free(&s->timer.pid_namespaces);
    vec_free(&s->timer.queues);
    vec_free(&s->dead);
}

static void close_in_child(struct source *self)
{
    lockstep_end_watch(&((struct timer_source *)self)->lockstep);
}

const struct source_type preloaded_timer_source = {
    .size = sizeof(struct preloaded_source),
    .edits_environment = true,
    .is_wanted = is_wanted,
    .open = open_source,
    .start = start,
    .begin_pass = begin_pass,
    .gather = gather,
    .end_pass = end_pass,
    .request_sample = request_sample,
    .disable = disable,
    .close = close_source,
    .close_in_child = close_in_child,
};
