#include "sources/source_set.h"

#include <fcntl.h>
#include <stdarg.h>
#include <sys/param.h>

#include "agent/own_thread.h"
#include "base/scope.h"

enum {
    SOURCE_ALIGNMENT = 128, /* for the cache lines of a ring's head and tail */
    SPARE_DESCRIPTORS = 16,
    ATTACH_ROUNDS_MAX = 8,
};

void notify_user(const struct ownperf_recording_options *options, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (options->notice)
        options->notice(options->context, text);
}

/* One that has ended is known by its name. */
bool source_is_own_thread(const struct source *self, const struct thread *thread)
{
    return self->request->target.includes_caller &&
           (own_thread_is(thread->tid) || tasks_is_ours(thread));
}

uint8_t source_define_measure(struct source *self, const char *name, const char *unit)
{
    struct output *out = &self->set->collector->out;
    uint8_t id = MEASURE_FIRST_FREE + self->set->measure_count++;
    if (id >= MEASURES_MAX)
        output_failed(out, fail(E2BIG, "the recording has too many measures to add %s", name));
    EMIT(out, EVENT_MEASURE, .measure = {id, name, unit});
    return id;
}

/* Opening */

int sources_check(const struct source_type *const *types, struct ownperf_recording_options *options)
{
    int err = 0;
    for (size_t i = 0; !err && types[i]; i++)
        if (types[i]->check_options)
            err = types[i]->check_options(options);
    for (size_t i = 0; !err && types[i]; i++)
        if (types[i]->check_machine)
            err = types[i]->check_machine(options);
    return err;
}

int sources_init(struct source_set *set, struct recording_request *request, struct collector *c)
{
    const char *threads = request->options.threads;
    *set = (struct source_set){
        request, c, .begin = {EVENT_BEGIN, .begin = {"none", "task-clock", UNIT_NANOSECONDS}}};
    return threads ? patterns_parse(threads, &set->thread_names) : 0;
}

static void close_last(struct source_set *set)
{
    struct source *source = set->all.at[--set->all.count];
    perf_events_free(&source->events);
    if (source->type->close)
        source->type->close(source);
    free(source);
}

static int open_source(struct source_set *set, const struct source_type *type)
{
    struct source *source = aligned_alloc(SOURCE_ALIGNMENT, roundup(type->size, SOURCE_ALIGNMENT));
    if (!source || vec_push(&set->all, source)) {
        free(source);
        return fail_memory();
    }
    memset(source, 0, type->size);
    *source = (struct source){type, set, set->request};

    int result = type->open ? type->open(source, set->collector) : 0;
    if (result == SOURCE_DECLINES)
        close_last(set);
    else if (result)
        set->failed = type;
    else if (type->switched)
        set->switches.have_subscriber = true;
    return MIN(result, 0);
}

int sources_open(struct source_set *set, const struct source_type *const *types,
                 bool edits_environment)
{
    int err = 0;
    for (; !err && *types; types++) {
        const struct source_type *type = *types;
        if (type->edits_environment != edits_environment || !type->is_wanted(set->request))
            continue;
        err = open_source(set, type);
    }
    return err;
}

/* Attaching */

/* A thread gets the events of all sources, or of none. */
static int attach_thread(struct source_set *set, pid_t tid)
{
    int err = 0;
    vec_each (each, &set->all) {
        struct source *source = *each;
        source->events_before_thread = source->events.count;
        if (!err && source->type->attach_thread)
            err = source->type->attach_thread(source, tid);
    }
    if (err)
        vec_each (each, &set->all)
            perf_events_truncate(&(*each)->events, (*each)->events_before_thread);
    return err;
}

struct attaching {
    struct source_set *set;
    struct map seen;    /* by thread ID */
    struct map refused; /* by process ID */
    size_t attached;
};

static int attach_if_new(void *context, uint32_t tid)
{
    struct attaching *a = context;
    if (map_get(&a->seen, tid))
        return 0;
    int err = map_put(&a->seen, tid, 1);
    if (err)
        return err;
    err = attach_thread(a->set, (pid_t)tid);
    a->attached += !err;
    if (err == -EMFILE)
        return vec_push(&a->set->unattached, tid);
    return err == -ESRCH ? 0 : err;
}

/* A descendant may be another user's, as after sudo. That is no reason to give up the rest. */
static int attach_roots(struct attaching *a)
{
    const struct target *target = &a->set->request->target;
    if (target->only_thread)
        return attach_if_new(a, target->only_thread);
    int err = 0;
    for (size_t i = 0; !err && i < target->roots.count; i++) {
        pid_t pid = target->roots.at[i];
        if (map_get(&a->refused, pid))
            continue;
        err = proc_visit_threads(pid, attach_if_new, a);
        if (err != -EPERM || i < target_named_count(target))
            continue;
        err = map_put(&a->refused, pid, 1);
        if (!err && !proc_has_ended(pid))
            err = vec_push(&a->set->unreached, pid);
    }
    return err;
}

/* A thread that is not yet attached may start another, or a process. So this goes round until none
 * is new. */
static int attach_in_rounds(struct attaching *a)
{
    for (int round = 0; round < ATTACH_ROUNDS_MAX; round++) {
        size_t before = a->seen.count;
        int err = round ? target_find_descendants(&a->set->request->target) : 0;
        if (!err)
            err = attach_roots(a);
        if (err || a->seen.count == before)
            return err;
        a->set->may_count_twice |= round > 0;
    }
    return 0;
}

static int attach_running(struct source_set *set)
{
    /* These are held meanwhile, so that the collector will still be able to open files. */
    int spare[SPARE_DESCRIPTORS], any = set->wake_fds.count ? set->wake_fds.at[0] : -1;
    for (size_t i = 0; i < COUNT_OF(spare); i++)
        spare[i] = fcntl(any, F_DUPFD_CLOEXEC, 0);
    struct attaching a = {set};
    int err = attach_in_rounds(&a);
    map_free(&a.seen);
    map_free(&a.refused);
    for (size_t i = 0; i < COUNT_OF(spare); i++)
        scope_close(&spare[i]);

    /* Once some threads are attached, it is they that have used up the descriptors. */
    bool lacks_descriptors = err == -EMFILE || err == -ENFILE;
    if (err && !lacks_descriptors)
        return err == -ENOMEM ? fail_memory() : err;
    if (a.attached)
        return 0;
    if (lacks_descriptors || set->unattached.count)
        return fail(EMFILE, TOO_FEW_DESCRIPTORS);
    return fail(ESRCH, "there is no process %d", set->request->target.roots.at[0]);
}

int sources_attach(struct source_set *set)
{
    const struct target *target = &set->request->target;
    vec_each (each, &set->all) {
        if (!(*each)->type->attach_thread || target->kind == TARGET_GROUP)
            continue;
        int err = target_was_running(target) ? attach_running(set)
                                             : attach_thread(set, target->roots.at[0]);
        set->failed = err ? (*each)->type : NULL;
        return err;
    }
    return 0;
}

/* Running */

static void forget_thread(void *context, struct thread *thread)
{
    struct source_set *set = context;
    SOURCES_NOTIFY(set, forget_thread, set->collector, thread);
}

const char *sources_why_unreached(const struct source_set *set)
{
    if (set->request->engine == ENGINE_PERF)
        return "it is another user's, or has made itself non-dumpable";
    return "without perf events, it needs OWNPERF_ATTACH=1 and the same user";
}

void sources_start(struct source_set *set)
{
    struct collector *c = set->collector;
    c->tasks.on_thread_exit = forget_thread;
    c->tasks.on_thread_exit_context = set;
    /* The engine sets these. Another engine may have run before it. */
    c->tasks.reported = 0;
    c->tasks.coverage.skips_system_time = false;
    SOURCES_NOTIFY(set, start, c);
    vec_each (pid, &set->unreached)
        EMIT(&c->out, EVENT_UNSAMPLED, .unsampled = {*pid, 0, sources_why_unreached(set)});

    struct process *process;
    struct thread *thread;
    LIST_FOREACH (process, &c->tasks.processes, link)
        LIST_FOREACH (thread, &process->threads, link)
            SOURCES_NOTIFY(set, thread_started, c, thread);
}

static void sift_down(struct offered_queue *heap, size_t count, size_t i)
{
    for (size_t child; (child = 2 * i + 1) < count; i = child) {
        child += child + 1 < count && heap[child + 1].time < heap[child].time;
        if (heap[i].time <= heap[child].time)
            return;
        struct offered_queue later = heap[i];
        heap[i] = heap[child];
        heap[child] = later;
    }
}

/* Take the records of all offered queues up to the horizon, oldest first. */
static void merge(struct source_set *set, struct collector *c)
{
    struct offered_queue *heap = set->heap.at;
    const size_t count = set->heap.count;
    const uint64_t horizon = set->horizon;
    for (size_t i = count / 2; i--;)
        sift_down(heap, count, i);
    while (count && heap[0].time <= horizon && !c->out.error) {
        collector_set_time(c, heap[0].time);
        heap[0].time = heap[0].queue->take(heap[0].queue, c);
        sift_down(heap, count, 0);
    }
    collector_set_time(c, horizon);
    set->heap.count = 0;
}

uint64_t sources_pass(struct source_set *set)
{
    struct collector *c = set->collector;
    SOURCES_NOTIFY(set, begin_pass, c);
    set->horizon = clock_now();
    SOURCES_NOTIFY(set, gather, c);
    merge(set, c);

    uint64_t least = NEVER;
    vec_each (each, &set->all) {
        uint64_t wait = (*each)->type->end_pass ? (*each)->type->end_pass(*each, c) : NEVER;
        least = MIN(least, wait);
    }
    return least;
}

uint64_t sources_poll(struct source_set *set, bool all)
{
    uint64_t least = NEVER;
    vec_each (each, &set->all) {
        uint64_t wait =
            (*each)->type->poll ? (*each)->type->poll(*each, set->collector, all) : NEVER;
        least = MIN(least, wait);
    }
    return least;
}

bool sources_hold_intervals(const struct source_set *set)
{
    vec_each (each, &set->all)
        if ((*each)->type->settle)
            return true;
    return false;
}

/* Ending */

void sources_stop(struct source_set *set)
{
    for (size_t i = set->all.count; i--;) {
        struct source *source = set->all.at[i];
        if (source->type->disable)
            source->type->disable(source);
        perf_events_disable(&source->events);
    }
    set->is_stopping = true;
    sources_pass(set);
    SOURCES_NOTIFY(set, stop, set->collector);
}

static void halt_all(struct source_set *set)
{
    for (size_t i = set->all.count; i--;)
        if (set->all.at[i]->type->halt)
            set->all.at[i]->type->halt(set->all.at[i]);
}

void sources_close(struct source_set *set)
{
    halt_all(set);
    while (set->all.count)
        close_last(set);
    patterns_free(take_ptr(set->thread_names));
    vec_free(&set->all);
    vec_free(&set->wake_fds);
    vec_free(&set->unattached);
    vec_free(&set->unreached);
    vec_free(&set->heap);
}

void sources_abandon(struct source_set *set)
{
    halt_all(set);
    set->all.count = set->wake_fds.count = 0;
}

void sources_close_in_child(struct source_set *set)
{
    for (size_t i = set->all.count; i--;) {
        struct source *source = set->all.at[i];
        vec_each (fd, &source->events)
            close(*fd);
        if (source->type->close_in_child)
            source->type->close_in_child(source);
    }
}
