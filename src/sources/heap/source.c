/* The source's life, and its knowledge of which processes it reaches. */
#include "sources/heap/source.h"

#include <sys/param.h>

#include "agent/channel/program.h"
#include "base/scope.h"
#include "sources/heap/own_host.h"

#define INTERVAL_MAX (UINT64_C(1) << 32)

/* By when a program that has our library will have reported. */
#define START_TIME_MAX (500 * NS_PER_MS)

/* How often tracks are brought up to date: this, and more for each process. */
#define TRACK_INTERVAL (10 * NS_PER_MS)
#define TRACK_INTERVAL_PER_PROCESS NS_PER_MS

#define each_process(p, s)                                       \
    for (size_t slot_ = 0; slot_ < (s)->processes.size; slot_++) \
        for (struct heap_process * (p) = (void *)(s)->processes.slots[slot_].value; (p); (p) = NULL)

static struct heap_process *find_process(const struct heap_source *s, uint32_t pid)
{
    return (struct heap_process *)map_get(&s->processes, pid);
}

/* Finds or adds. NULL when out of memory, which fails the output. */
static struct heap_process *need_process(struct heap_source *s, struct collector *c, uint32_t pid)
{
    struct heap_process *known = find_process(s, pid);
    if (known)
        return known;
    scoped_free struct heap_process *p = output_allocated(&c->out, calloc(1, sizeof *p));
    if (!p || output_failed(&c->out, map_put(&s->processes, pid, (uintptr_t)p)))
        return NULL;
    p->pid = pid;
    p->first_seen = c->out.time;
    return take_ptr(p);
}

static void free_process(struct heap_process *p)
{
    map_free(&p->block_by_address);
    map_free(&p->weight_by_address);
    map_free(&p->remapping_threads);
    map_free(&p->unproven_sizes);
    vec_free(&p->unproven);
    vec_free(&p->mappings);
    free(p);
}

/* Once for each text, since a build may run one program thousands of times. */
static void warn(struct heap_source *s, struct collector *c, uint32_t pid, const char *text)
{
    if (!intern_find(&s->warned, text) &&
        output_allocated(&c->out, (void *)intern(&s->warned, text)))
        EMIT(&c->out, EVENT_WARNING, .warning = {pid, 0, "heap", text});
}

static const char *why_unreachable(enum unsampled reason)
{
    switch (reason) {
    case UNSAMPLED_STATIC:
        return "it is statically linked";
    case UNSAMPLED_GO:
        return "it is written in Go, whose runtime/pprof has a heap profile";
    case UNSAMPLED_SETUID:
        return "it is setuid, setgid or has file capabilities";
    case UNSAMPLED_SANITIZER:
        return "it is built with a sanitizer";
    case UNSAMPLED_MACHINE:
    case UNSAMPLED_LIBC:
        return "it is a 32-bit program, or uses another C library or an older one";
    default:
        return "it is statically linked, setuid or in a sandbox, is written in Go, or was started "
               "by such a program";
    }
}

static void describe_unreachable(char text[ERROR_TEXT_MAX], const char *name, enum unsampled reason)
{
    snprintf(text, ERROR_TEXT_MAX,
             "The heap of %.15s is not recorded. ownperf cannot intercept its malloc, because %s.",
             name, why_unreachable(reason));
}

static void warn_if_unreached(struct heap_source *s, struct collector *c, struct heap_process *p,
                              const struct process *process, enum unsampled reason)
{
    char text[ERROR_TEXT_MAX];
    if (!p->needs_report || !process)
        return;
    p->needs_report = false;
    describe_unreachable(text, process->name, reason);
    warn(s, c, p->pid, text);
}

static void emit_heap(struct heap_source *s, struct collector *c, uint32_t pid)
{
    EMIT(&c->out, EVENT_HEAP, .heap = {pid, s->source.request->options.heap_interval, s->epoch});
}

static void note_start(struct heap_source *s, struct collector *c, const struct process *process,
                       uint64_t flags)
{
    char text[ERROR_TEXT_MAX];
    if (!(flags & HEAP_HAS_OWN_MALLOC)) {
        emit_heap(s, c, process->pid);
        return;
    }
    snprintf(text, sizeof text,
             "The heap of %s is not recorded, because it defines malloc itself. Link its allocator "
             "as a shared library, or have it call ownperf_heap_allocated().",
             process->name);
    warn(s, c, process->pid, text);
}

static void take(struct source *self, struct collector *c, const struct message *message,
                 const struct capture *capture)
{
    struct heap_source *s = (struct heap_source *)self;
    struct heap_process *p = need_process(s, c, capture->thread->process->pid);
    if (!p)
        return;
    p->needs_report = false;
    switch (message->kind) {
    case HEAP_STARTED:
        note_start(s, c, capture->thread->process, message->values[HEAP_FLAGS]);
        break;
    case HEAP_EXITING:
        p->is_exiting = true;
        break;
    case HEAP_ALLOCATED:
        heap_allocate(s, p, message, capture);
        break;
    case HEAP_FREED:
        heap_free(s, p, message->values[HEAP_ADDRESS]);
        break;
    case HEAP_MAPPED:
        heap_map(s, p, message, capture);
        break;
    case HEAP_UNMAPPED:
        heap_unmap(s, p, message, capture->thread->tid);
        break;
    default:
        break;
    }
}

static uint64_t setting(struct source *self)
{
    const struct ownperf_recording_options *o = &self->request->options;
    bool serves = o->flags & OWNPERF_RECORDING_METRICS;
    return serves && !o->heap_interval ? HEAP_INTERVAL_SERVING : o->heap_interval;
}

/* Nothing says which blocks lost their releases, so none from before now may count as live. */
static void dropped(struct source *self, struct collector *c, uint32_t pid, unsigned kind,
                    uint64_t count)
{
    struct heap_source *s = (struct heap_source *)self;
    if (kind == HEAP_STARTED || kind == HEAP_EXITING)
        return;
    EMIT(&c->out, EVENT_LOST,
         .lost = {"the program could not send a record of its heap", count, LOSS_OF_DETAILS});
    if ((kind == HEAP_ALLOCATED || kind == HEAP_MAPPED) && !s->has_warned_of_drops) {
        s->has_warned_of_drops = true;
        EMIT(&c->out, EVENT_WARNING,
             .warning = {0, 0, "heap_dropped",
                         "The heap's figures are too low, because some allocations could not be "
                         "sent. If they came faster than ownperf reads, raise --heap-interval."});
    }
    struct heap_process *p = tasks_process(&c->tasks, pid) ? need_process(s, c, pid) : NULL;
    if (p && (kind == HEAP_FREED || kind == HEAP_UNMAPPED)) {
        p->doubtful_until = clock_now();
        heap_release_all(s, p, RELEASE_UNKNOWN);
    }
}

static void program_ends(struct source *self, struct collector *c, struct process *process,
                         bool by_exec)
{
    struct heap_source *s = (struct heap_source *)self;
    struct heap_process *p = find_process(s, process->pid);
    if (p) {
        enum release_cause at_exit = p->is_exiting ? RELEASE_BY_EXIT : RELEASE_BY_DEATH;
        heap_release_all(s, p, by_exec ? RELEASE_FREED : at_exit);
        p->resident.bytes = 0;
        heap_show_tracks(s, p);
        if (!by_exec)
            warn_if_unreached(s, c, p, process, SAMPLED);
        map_remove(&s->processes, p->pid);
        free_process(p);
    }
    /* The command itself has been judged by its file. */
    bool is_command = process->pid == (uint32_t)self->request->target.roots.at[0];
    if (by_exec && !(is_command && s->command_unreachable) &&
        (p = need_process(s, c, process->pid)))
        p->needs_report = true;
}

static uint64_t read_resident_bytes(uint32_t pid)
{
    char text[128];
    const char *at = text;
    if (pid >= ID_LIMIT || proc_read(pid, PROC_WHOLE, "statm", text, sizeof text) <= 0)
        return 0;
    proc_take_number(&at, 10);
    return proc_take_number(&at, 10) * getpagesize();
}

static uint64_t end_pass(struct source *self, struct collector *c)
{
    struct heap_source *s = (struct heap_source *)self;
    if (c->out.time >= s->next_tracks) {
        s->next_tracks =
            c->out.time + TRACK_INTERVAL + s->processes.count * TRACK_INTERVAL_PER_PROCESS;
        each_process(p, s)
        {
            p->resident.bytes = read_resident_bytes(p->pid) ?: p->resident.bytes;
            heap_show_tracks(s, p);
        }
    }
    return s->own ? own_heap_end_pass(s) : NEVER;
}

/* Each piece has to say where its tracks begin. */
static void begin_piece(struct source *self, struct collector *c)
{
    (void)c;
    struct heap_source *s = (struct heap_source *)self;
    each_process(p, s) p->heap.shown = p->mapped.shown = p->resident.shown = 0;
}

static int check_options(struct ownperf_recording_options *o)
{
    if (o->heap_interval > INTERVAL_MAX)
        return fail(EINVAL, "the heap's interval must be from 1 byte to 4 GiB");
    if (o->heap_interval)
        o->flags |= OWNPERF_RECORDING_HEAP;
    return 0;
}

static bool is_wanted(const struct recording_request *request)
{
    return request->options.flags & OWNPERF_RECORDING_HEAP;
}

static int open_source(struct source *self, struct collector *c)
{
    (void)c;
    struct heap_source *s = (struct heap_source *)self;
    const struct target *target = &self->request->target;
    if (target->kind == TARGET_SELF)
        return own_heap_open(s);
    if (target->kind != TARGET_COMMAND)
        return fail(EINVAL, "the heap of a running process cannot be recorded, since its malloc "
                            "must be intercepted from the start. Give a command instead.");

    char text[ERROR_TEXT_MAX];
    s->command_unreachable = program_inspect(target->path).unsampled;
    describe_unreachable(text, basename(target->path), s->command_unreachable);
    if (s->command_unreachable && self->request->options.flags & OWNPERF_RECORDING_METRICS)
        notify_user(&self->request->options, "%s", text);
    return 0;
}

static void start(struct source *self, struct collector *c)
{
    struct heap_source *s = (struct heap_source *)self;
    uint32_t root = self->request->target.roots.at[0];
    s->epoch = clock_now();
    memcpy(s->random, &s->epoch, sizeof s->random);
    emit_heap(s, c, 0);

    struct heap_process *p = need_process(s, c, root);
    if (p)
        p->needs_report = true;
    if (p && s->command_unreachable)
        warn_if_unreached(s, c, p, tasks_process(&c->tasks, root), s->command_unreachable);
    if (s->own)
        own_host_start(setting(self), self->request->options.stack_bytes);
}

static void gather(struct source *self, struct collector *c)
{
    (void)c;
    struct heap_source *s = (struct heap_source *)self;
    if (s->own)
        own_heap_gather(s);
}

static void disable(struct source *self)
{
    struct heap_source *s = (struct heap_source *)self;
    if (s->own)
        own_host_stop();
}

/* A process that has only just begun a program may have had no time to report. */
static void stop(struct source *self, struct collector *c)
{
    struct heap_source *s = (struct heap_source *)self;
    each_process(p, s)
    {
        heap_show_tracks(s, p);
        if (c->out.time - p->first_seen > START_TIME_MAX || !read_resident_bytes(p->pid))
            warn_if_unreached(s, c, p, tasks_process(&c->tasks, p->pid), SAMPLED);
    }
}

static void close_source(struct source *self)
{
    struct heap_source *s = (struct heap_source *)self;
    if (s->own)
        own_host_close();
    free(s->own);
    each_process(p, s) free_process(p);
    map_free(&s->processes);
    intern_free(&s->warned);
}

const struct source_type heap_source = {
    .size = sizeof(struct heap_source),
    .extension =
        &(const struct extension_type){EXTENSION_HEAP, setting, take, dropped, program_ends},
    .check_options = check_options,
    .is_wanted = is_wanted,
    .open = open_source,
    .start = start,
    .gather = gather,
    .end_pass = end_pass,
    .begin_piece = begin_piece,
    .disable = disable,
    .stop = stop,
    .halt = disable,
    .close = close_source,
};
