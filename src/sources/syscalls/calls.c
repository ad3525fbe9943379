#include "sources/syscalls/calls.h"

enum {
    /* Beyond these, a call's sample joins an earlier one of its stack and loses its time. */
    TIMED_SAMPLES_MAX = 4096,
    OFF_CPU = -1,
};

struct call_sample {
    uint64_t offset, weight;
    uint32_t stack;
    bool waiting;
};

struct call_thread {
    uint32_t pid, tid;
    uint64_t seen; /* the time of its last record */
    int cpu;       /* as of then */

    bool in_call;
    bool owes_return; /* of a call that was closed at a loss, and so is counted already */
    uint32_t id, stack;
    uint64_t start, off_cpu, arguments[SYSCALL_ARGUMENTS];
    VEC(struct call_sample) samples;
    size_t wait_sample; /* 1 + the index of the one that its time off the CPU goes to, or 0 */
};

static bool is_named(uint32_t id, const char *part)
{
    char buffer[SYSCALL_NAME_MAX];
    return strstr(syscall_table_name(id, buffer), part);
}

static void define_name(struct calls *calls, uint32_t id)
{
    char buffer[SYSCALL_NAME_MAX], parameters[SYSCALL_PARAMETERS_MAX];
    const char *name = syscall_table_name(id, buffer);
    tracefs_parameters(&calls->tracefs, id < SYSCALL_NUMBERS ? name : NULL, parameters);
    calls->names[id].number = ++calls->name_count;
    for (const char *c = parameters; *c; c++)
        calls->names[id].argument_count += *c == ':';
    EMIT(&calls->collector->out, EVENT_SYSCALL_NAME,
         .syscall_name = {calls->name_count, name, parameters});
}

/* A call may outlast the table of stacks. */
static bool is_stale(const struct collector *c, uint32_t stack)
{
    return stack <= c->stacks.forgotten;
}

static void emit_samples(struct collector *c, const struct call_thread *t)
{
    vec_each (s, &t->samples)
        if (is_stale(c, s->stack))
            s->stack = collector_kernel_stack(c, &(struct capture){0});
    vec_each (s, &t->samples)
        EMIT(&c->out, EVENT_KERNEL_SAMPLE,
             .kernel_sample = {s->offset, s->stack, s->weight, s->waiting});
}

static void emit_call(struct calls *calls, const struct call_thread *t, uint8_t flags,
                      uint64_t duration, int64_t result)
{
    struct collector *c = calls->collector;
    struct thread *thread = tasks_find_thread(&c->tasks, t->tid);
    if (!thread) /* it is between two IDs, in exec */
        return;
    tasks_announce(&c->tasks, thread);
    if (!calls->names[t->id].number)
        define_name(calls, t->id);
    emit_samples(c, t);

    uint32_t name = calls->names[t->id].number, stack = is_stale(c, t->stack) ? 0 : t->stack;
    struct word_list arguments = {flags & SYSCALL_NO_START ? 0 : calls->names[t->id].argument_count,
                                  t->arguments};
    EMIT(&c->out, EVENT_SYSCALL,
         .syscall = {t->tid, name, flags, result, duration, t->off_cpu, stack, arguments});
}

static void close_call(struct calls *calls, struct call_thread *t, uint8_t flags, uint64_t time,
                       int64_t result)
{
    uint64_t duration = time > t->start ? time - t->start : 0;
    if (duration >= calls->min_duration)
        emit_call(calls, t, flags, duration, result);
    t->in_call = false;
    t->owes_return = flags & SYSCALL_END_LOST;
    t->samples.count = t->wait_sample = t->off_cpu = t->stack = 0;
}

/* It was in its call until now at least. */
static void advance(struct call_thread *t, uint64_t time)
{
    uint64_t away = t->in_call && t->cpu == OFF_CPU && time > t->seen ? time - t->seen : 0;
    t->off_cpu += away;
    if (t->wait_sample)
        t->samples.at[t->wait_sample - 1].weight += away;
    t->seen = time > t->seen ? time : t->seen;
}

static struct call_thread *find(const struct calls *calls, uint32_t tid)
{
    return (struct call_thread *)map_get(&calls->thread_by_tid, tid);
}

/* Returns the thread if it is known, brought up to the record's time. */
static struct call_thread *follow(struct calls *calls, const struct call_place *place)
{
    struct call_thread *t = find(calls, place->tid);
    if (t) {
        advance(t, place->time);
        t->cpu = place->cpu;
    }
    return t;
}

static struct call_thread *add(struct calls *calls, const struct call_place *place)
{
    struct output *out = &calls->collector->out;
    struct call_thread *t = output_allocated(out, calloc(1, sizeof *t));
    if (!t || output_failed(out, map_put(&calls->thread_by_tid, place->tid, (uintptr_t)t))) {
        free(t);
        return NULL;
    }
    *t = (struct call_thread){place->pid, place->tid, place->time, place->cpu};
    return t;
}

static void forget(struct calls *calls, struct call_thread *t)
{
    map_remove(&calls->thread_by_tid, t->tid);
    vec_free(&t->samples);
    free(t);
}

/* Slots are never moved by what the body may do, which is anything but to add or forget a thread.
 */
#define each_thread(t, calls)                                            \
    for (size_t slot_ = 0; slot_ < (calls)->thread_by_tid.size; slot_++) \
        if (((t) = (struct call_thread *)(calls)->thread_by_tid.slots[slot_].value))

static void give_up(struct calls *calls, struct call_thread *t, uint64_t time)
{
    advance(t, time);
    close_call(calls, t, SYSCALL_END_LOST, t->seen, 0);
}

/* A thread may come to a CPU whose records are being dropped, or have left it unseen. */
static void check_for_gap(struct calls *calls, struct call_thread *t, uint64_t time)
{
    uint64_t until = t->cpu == OFF_CPU ? calls->any_gap_until : calls->gap_until[t->cpu];
    if (t->in_call && until > time)
        give_up(calls, t, time);
}

void calls_note_gap(struct calls *calls, int cpu, uint64_t until)
{
    struct call_thread *t;
    if (until > calls->gap_until[cpu])
        calls->gap_until[cpu] = until;
    if (until > calls->any_gap_until)
        calls->any_gap_until = until;
    each_thread(t, calls) if (t->in_call && (t->cpu == cpu || t->cpu == OFF_CPU))
        give_up(calls, t, calls->collector->out.time);
}

void calls_enter(struct calls *calls, const struct call_place *place, uint32_t id,
                 const uint64_t arguments[SYSCALL_ARGUMENTS], uint32_t stack)
{
    struct call_thread *t = follow(calls, place) ?: add(calls, place);
    if (!t)
        return;
    if (t->in_call)
        close_call(calls, t, SYSCALL_END_LOST, t->start, 0);
    t->in_call = true;
    t->owes_return = false;
    t->pid = place->pid;
    t->id = id;
    t->stack = stack;
    t->start = place->time;
    memcpy(t->arguments, arguments, sizeof t->arguments);
    check_for_gap(calls, t, place->time);
}

/* A thread that calls exec returns with the ID of its process. */
static struct call_thread *take_over_exec(struct calls *calls, const struct call_place *place)
{
    struct call_thread *t, *caller = NULL, *leader = find(calls, place->tid);
    each_thread(t, calls) if (t->pid == place->pid && t->in_call && is_named(t->id, "execve"))
        caller = t;
    if (!caller || caller == leader)
        return leader;
    if (leader)
        forget(calls, leader);
    map_remove(&calls->thread_by_tid, caller->tid);
    caller->tid = place->tid;
    if (output_failed(&calls->collector->out,
                      map_put(&calls->thread_by_tid, caller->tid, (uintptr_t)caller)))
        return NULL;
    return follow(calls, place);
}

/* A return from a signal handler forgets its number, and exec may change the numbering. */
static bool is_its_return(const struct call_thread *t, uint32_t id)
{
    return t->id == id || (id == SYSCALL_INVALID && is_named(t->id, "sigreturn")) ||
           (is_named(id, "execve") && is_named(t->id, "execve"));
}

static void return_without_start(struct calls *calls, const struct call_place *place, uint32_t id,
                                 int64_t result)
{
    bool is_birth = !result && (is_named(id, "clone") || is_named(id, "fork"));
    if (id != SYSCALL_INVALID && calls->choice.chosen[id] && !is_birth && !calls->min_duration)
        emit_call(calls, &(struct call_thread){.tid = place->tid, .id = id}, SYSCALL_NO_START, 0,
                  result);
}

void calls_return(struct calls *calls, const struct call_place *place, uint32_t id, int64_t result)
{
    struct call_thread *t = follow(calls, place);
    if (!(t && t->in_call) && place->tid == place->pid && !result && is_named(id, "execve"))
        t = take_over_exec(calls, place);
    bool is_own = t && (t->in_call || t->owes_return) && is_its_return(t, id);
    if (t && t->in_call && is_own)
        close_call(calls, t, 0, place->time, result);
    else if (t && t->in_call)
        close_call(calls, t, SYSCALL_END_LOST, t->start, 0);
    if (t)
        t->owes_return = false;
    if (!is_own)
        return_without_start(calls, place, id, result);
}

void calls_switch(struct calls *calls, const struct call_place *place, bool out)
{
    struct call_thread *t = follow(calls, place);
    if (!t)
        return;
    if (out)
        t->cpu = OFF_CPU;
    else
        t->wait_sample = 0;
    check_for_gap(calls, t, place->time);
}

void calls_thread_end(struct calls *calls, const struct call_place *place)
{
    struct call_thread *t = follow(calls, place);
    if (t && t->in_call)
        close_call(calls, t, SYSCALL_NO_RETURN, place->time, 0);
    if (t)
        forget(calls, t);
}

bool calls_in_call(struct calls *calls, const struct call_place *place)
{
    const struct call_thread *t = find(calls, place->tid);
    return t && t->in_call && place->time >= t->start;
}

void calls_sample(struct calls *calls, const struct call_place *place, uint32_t stack,
                  uint64_t weight)
{
    struct call_thread *t = find(calls, place->tid);
    struct call_sample sample = {place->time - t->start, weight, stack, !weight};
    size_t i = t->samples.count < TIMED_SAMPLES_MAX ? t->samples.count : 0;
    while (i < t->samples.count &&
           (t->samples.at[i].stack != stack || t->samples.at[i].waiting != sample.waiting))
        i++;
    if (i < t->samples.count)
        t->samples.at[i].weight += weight;
    else if (output_failed(&calls->collector->out, vec_push(&t->samples, sample)))
        return;
    if (sample.waiting)
        t->wait_sample = i + 1;
}

void calls_finish(struct calls *calls, uint64_t time)
{
    struct call_thread *t;
    each_thread(t, calls) if (t->in_call)
    {
        advance(t, time);
        close_call(calls, t, SYSCALL_UNFINISHED, t->seen, 0);
    }
}

void calls_free(struct calls *calls)
{
    struct call_thread *t;
    each_thread(t, calls)
    {
        vec_free(&t->samples);
        free(t);
    }
    map_free(&calls->thread_by_tid);
    tracefs_close(&calls->tracefs);
}
