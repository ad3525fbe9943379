#include "sources/wall/waiting.h"

#include <sys/eventfd.h>
#include <sys/param.h>

#define SETTLE_INTERVAL NS_PER_S
#define NAME_INTERVAL (100 * NS_PER_MS)

static struct waiting *waiting_of(struct interleaved *interleaved)
{
    return (struct waiting *)interleaved;
}

/* Only perf tells of new names. */
static bool is_wanted(struct waiting *w, struct thread *thread, bool may_be_renamed)
{
    struct collector *c = w->collector;
    char name[16];
    if (may_be_renamed && !w->engine_knows_threads &&
        c->out.time - thread->name_checked > NAME_INTERVAL) {
        thread->name_checked = c->out.time;
        if (thread->off_cpu)
            thread->off_cpu->may_be_renamed = false;
        if (proc_thread_name(thread->process->pid, thread->tid, name))
            tasks_rename(&c->tasks, thread, name);
    }
    return !tasks_is_ours(thread) &&
           (!w->threads || patterns_match_thread(w->threads, thread->name));
}

static void unwind_sleep(struct waiting *w, struct thread *thread)
{
    struct collector *c = w->collector;
    struct off_cpu *sleep = thread->off_cpu;
    struct sleeper sleeper = {
        thread, sleep->point.pc, {sleep->point.sp, sleep->bytes, sleep->size}};
    uint32_t stack = sleeper_stack(&w->sleepers, c, &sleeper, &sleep->is_inferred);
    sleep->stack = stacks_extend(&c->stacks, &c->out, stack, c->frames.markers[MARKER_OFF_CPU]);
}

/* With room for so many bytes. NULL when out of memory. */
static struct off_cpu *off_cpu_of(struct waiting *w, struct thread *thread, size_t bytes)
{
    if (thread->off_cpu && !bytes)
        return thread->off_cpu;
    struct off_cpu *off =
        output_allocated(&w->collector->out, realloc(thread->off_cpu, sizeof *off + bytes));
    if (!off)
        return NULL;
    if (!thread->off_cpu)
        memset(off, 0, sizeof *off);
    return thread->off_cpu = off;
}

/* `wait` lacks its thread and its interval, which is from `start` to `end`. */
static void emit_wait(struct waiting *w, struct thread *thread, struct event *wait, uint64_t start,
                      uint64_t end)
{
    struct collector *c = w->collector;
    end = MIN(MAX(end, start + 1), c->out.time);
    wait->kind = EVENT_WAIT;
    wait->wait.tid = thread->tid;
    wait->wait.duration = end > start ? end - start : 1;
    wait->wait.ended_ago = c->out.time - end;
    thread->off_cpu->last_end = MAX(thread->off_cpu->last_end, end);
    tasks_announce(&c->tasks, thread);
    output_emit(&c->out, wait);
}

/* NULL if a sleep of this length belongs to no class. */
static struct unseen_sleeps *class_of(const struct waiting *w, struct off_cpu *off, uint64_t length)
{
    for (int i = 0; i < LENGTH_CLASSES; i++)
        if (length < w->period << 2 * i)
            return &off->unseen[i];
    return NULL;
}

/* Emit the open sleep's weight up to `until`. It is known to have lasted until `end`. */
static void emit_sleep(struct waiting *w, struct thread *thread, uint64_t until, uint64_t end)
{
    struct off_cpu *off = thread->off_cpu;
    if (!off || !off->is_open || until <= off->since)
        return;
    uint64_t weight = until - off->since;
    off->since = until;
    if (!is_wanted(w, thread, off->may_be_renamed))
        return;
    if (off->stack <= w->collector->stacks.forgotten)
        unwind_sleep(w, thread);

    struct unseen_sleeps *alike = off->state ? class_of(w, off, until - off->began) : NULL;
    if (alike) {
        weight += alike->time;
        *alike = (struct unseen_sleeps){0, off->stack, off->is_inferred};
    }
    const char *labels = (const char *)off->bytes + off->size;
    struct event wait = {.wait = {0, off->stack, weight, off->is_inferred, .labels = labels}};
    emit_wait(w, thread, &wait, off->start, end);
    off->start = MAX(off->start + 1, end);
}

static void end_sleep_by_ticks(struct waiting *w, struct thread *thread, uint64_t until)
{
    if (!thread->off_cpu || thread->off_cpu->state)
        return;
    emit_sleep(w, thread, until, w->last_tick);
    thread->off_cpu->is_open = false;
}

static uint32_t stack_of_unseen_sleep(struct collector *c)
{
    uint32_t root = coverage_push_marker(c, 0, COVERAGE_NOT_SAMPLED);
    return stacks_extend(&c->stacks, &c->out, root, c->frames.markers[MARKER_OFF_CPU]);
}

/* Of a thread that switch records show as blocked, though no tick has seen it so. */
static void emit_unseen_sleep(struct waiting *w, struct thread *thread, uint64_t until)
{
    struct off_cpu *off = thread->off_cpu;
    struct unseen_sleeps *alike = class_of(w, off, until - off->began);
    if (alike) {
        alike->time += until - off->since;
    } else if (is_wanted(w, thread, false)) {
        uint32_t stack = stack_of_unseen_sleep(w->collector);
        struct event wait = {.wait = {0, stack, until - off->since, .labels = ""}};
        emit_wait(w, thread, &wait, off->start, until);
    }
}

/* Unseen time for which no later sleep has come goes to an earlier one. It has no interval of its
 * own, so it gets the shortest, just where the thread's next begins. */
static void emit_leftovers(struct waiting *w, struct thread *thread, uint64_t least)
{
    struct collector *c = w->collector;
    struct off_cpu *off = thread->off_cpu;
    for (int i = 0; i < LENGTH_CLASSES; i++) {
        struct unseen_sleeps *left = &off->unseen[i];
        if (left->time < least || !is_wanted(w, thread, false))
            continue;
        if (left->stack <= c->stacks.forgotten)
            *left = (struct unseen_sleeps){left->time, .stack = stack_of_unseen_sleep(c)};
        struct event wait = {.wait = {0, left->stack, left->time, left->is_inferred, .labels = ""}};
        emit_wait(w, thread, &wait, off->start, off->start);
        off->start++;
        left->time = 0;
    }
}

/* A thread is preempted wherever it uses the CPU, so its latest sample is a fair one. */
static void emit_preempted(struct waiting *w, struct thread *thread, uint64_t weight,
                           uint64_t start, uint64_t end)
{
    struct collector *c = w->collector;
    uint32_t last = thread->last_stack > c->stacks.forgotten ? thread->last_stack : 0;
    if (!is_wanted(w, thread, true))
        return;
    uint32_t stack = stacks_extend(&c->stacks, &c->out, last, c->frames.markers[MARKER_PREEMPTED]);
    struct event wait = {.wait = {0, stack, weight, .labels = runtime_labels(c, thread) ?: ""}};
    emit_wait(w, thread, &wait, start, end);
}

/* Emit the state that switch records show, up to the present. */
static void emit_state(struct waiting *w, struct thread *thread)
{
    struct off_cpu *off = thread->off_cpu;
    uint64_t now = w->collector->out.time;
    if (now <= off->since)
        return;
    if (off->state == RUN_PREEMPTED)
        emit_preempted(w, thread, now - off->since, off->start, now);
    else if (off->state == RUN_BLOCKED && off->is_open)
        emit_sleep(w, thread, now, now);
    else if (off->state == RUN_BLOCKED)
        emit_unseen_sleep(w, thread, now);
    off->since = off->start = now;
}

static void forget_states(struct waiting *w)
{
    struct process *process;
    struct thread *thread;
    LIST_FOREACH (process, &w->collector->tasks.processes, link)
        LIST_FOREACH (thread, &process->threads, link)
            if (thread->off_cpu)
                thread->off_cpu->state = RUN_UNKNOWN;
}

static void on_switch(struct interleaved *self, struct thread *thread, enum run_state state)
{
    struct waiting *w = waiting_of(self);
    uint64_t now = w->collector->out.time;
    if (!thread) {
        forget_states(w);
        return;
    }
    struct off_cpu *off = off_cpu_of(w, thread, 0);
    if (!off)
        return;
    if (off->state)
        emit_state(w, thread);
    else if (state == RUN_ON_CPU)
        emit_sleep(w, thread, now, now);
    else
        end_sleep_by_ticks(w, thread, w->last_tick);
    off->is_open = false;
    off->state = state;
    off->began = off->since = off->start = now;
}

/* `all`: up to the present, and not only what is sure and has grown long. */
static void settle_thread(struct waiting *w, struct thread *thread, bool all)
{
    struct off_cpu *off = thread->off_cpu;
    if (!off)
        return;
    emit_leftovers(w, thread, all ? 1 : w->period << 2 * LENGTH_CLASSES);
    if (!off->state)
        emit_sleep(w, thread, all ? w->collector->out.time : w->last_tick,
                   all ? w->collector->out.time : w->last_tick);
    else if (all || off->is_open)
        emit_state(w, thread);
}

static void on_thread_end(struct interleaved *self, struct thread *thread)
{
    struct waiting *w = waiting_of(self);
    end_sleep_by_ticks(w, thread, w->last_tick);
    settle_thread(w, thread, true);
}

static void tell_of_secret(struct collector *c, struct process *process)
{
    if (!process->hides_stacks)
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {process->pid, 0,
                           "its waits have no stacks, for want of ptrace permission: it is "
                           "non-dumpable or another user's, or see kernel.yama.ptrace_scope"});
    process->hides_stacks = true;
}

static void on_asleep(struct waiting *w, struct thread *thread, const struct note *note)
{
    struct collector *c = w->collector;
    const struct off_cpu *known = thread->off_cpu;
    if (!note->point.pc)
        tell_of_secret(c, thread->process);
    /* The note can come after the record of that sleep's end. */
    if (known && known->state && (known->state != RUN_BLOCKED || known->began > note->header.time))
        return;
    end_sleep_by_ticks(w, thread, w->last_tick);

    const char *labels = runtime_labels(c, thread) ?: "";
    struct off_cpu *off = off_cpu_of(w, thread, note->stack_bytes + strlen(labels) + 1);
    if (!off)
        return;
    if (!off->state) {
        off->since = MAX(note->header.time - note->weight, w->first_joined);
        off->start = MAX(off->last_end, note->header.time);
    }
    off->is_open = off->may_be_renamed = true;
    off->point = note->point;
    off->size = note->stack_bytes;
    strcpy(mempcpy(off->bytes, note->stack, off->size), labels);
    unwind_sleep(w, thread);
}

static void on_preempted(struct waiting *w, struct thread *thread, const struct note *note)
{
    struct off_cpu *off = off_cpu_of(w, thread, 0);
    if (!off || off->state)
        return;
    /* The thread has run, so a sleep that is open lasted only until the last tick. */
    uint64_t earliest = off->is_open ? MAX(off->start + 1, w->last_tick) : 0;
    uint64_t start = MAX(note->header.time - note->weight, MAX(earliest, off->last_end));
    emit_preempted(w, thread, note->weight, start, note->header.time);
}

/* NULL if it has ended meanwhile. */
static struct thread *thread_of(struct waiting *w, const struct note *note)
{
    struct tasks *tasks = &w->collector->tasks;
    struct process *process = tasks_process(tasks, note->pid);
    struct thread *thread = tasks_find_thread(tasks, note->tid);
    if (thread && thread->process == process)
        return thread;
    if (!process || (note->header.type != NOTE_ASLEEP && note->header.type != NOTE_PREEMPTED))
        return NULL;
    if (!w->engine_knows_threads)
        return tasks_thread(tasks, process, note->tid);

    /* Either the record of its start was lost, or perf has told of its end. It tells only once, so
     * a thread that was added again would keep its process from ever ending. */
    char name[16];
    if (!proc_thread_lives(note->pid, note->tid) || !proc_thread_name(note->pid, note->tid, name))
        return NULL;
    if ((thread = tasks_thread(tasks, process, note->tid)))
        tasks_rename(tasks, thread, name);
    return thread;
}

static void take_note(struct waiting *w, const struct note *note)
{
    struct thread *thread = thread_of(w, note);
    if (!thread)
        return;
    if (note->header.type == NOTE_ASLEEP)
        on_asleep(w, thread, note);
    else if (note->header.type == NOTE_PREEMPTED)
        on_preempted(w, thread, note);
    else
        end_sleep_by_ticks(w, thread, w->last_tick + note->weight);
    if (note->header.type == NOTE_GONE && !w->engine_knows_threads)
        tasks_thread_exit(&w->collector->tasks, thread);
}

static void catch_up(struct interleaved *self, uint64_t time)
{
    struct waiting *w = waiting_of(self);
    struct record header;
    const void *record;
    self->due = UINT64_MAX;
    while (ring_peek(&w->notes.ring, &header, &record) == RING_RECORD) {
        if (header.time > time) {
            self->due = header.time;
            return;
        }
        collector_set_time(w->collector, header.time);
        if (header.type == NOTE_TICK)
            w->last_tick = header.time;
        else
            take_note(w, record);
        ring_consume(&w->notes.ring, &header);
    }
}

void waiting_prepare(struct waiting *w)
{
    /* In this order, so that a ring which comes between the two is not taken for this one. */
    if (eventfd_read(w->notes.doorbell, &(eventfd_t){0}) == 0)
        w->notes.has_rung = false;
    w->interleaved.due = 0;
}

void waiting_settle(struct waiting *w, bool all)
{
    struct collector *c = w->collector;
    uint64_t lost = atomic_exchange(&w->notes.lost, 0);
    if (lost)
        EMIT(&c->out, EVENT_LOST,
             .lost = {"the ring for threads' waits was full: lower --stack-size or -F", lost});
    if (!all && c->out.time - w->last_settled < SETTLE_INTERVAL)
        return;
    w->last_settled = c->out.time;
    if (all && !w->first_joined)
        w->first_joined = c->out.time;

    struct process *process;
    struct thread *thread;
    LIST_FOREACH (process, &c->tasks.processes, link)
        LIST_FOREACH (thread, &process->threads, link)
            settle_thread(w, thread, all);
}

void waiting_start(struct waiting *w, struct collector *c)
{
    w->collector = c;
    w->last_tick = w->last_settled = c->out.time;
    w->interleaved = (struct interleaved){UINT64_MAX, catch_up, on_thread_end, on_switch};
    c->tasks.interleaved = &w->interleaved;
}

void waiting_stop(struct waiting *w)
{
    struct collector *c = w->collector;
    waiting_settle(w, true);
    c->tasks.interleaved = NULL;

    struct process *process;
    struct thread *thread;
    LIST_FOREACH (process, &c->tasks.processes, link)
        LIST_FOREACH (thread, &process->threads, link) {
            free(thread->off_cpu);
            thread->off_cpu = NULL;
        }
}

int waiting_open(struct waiting *w, const struct engine_request *request)
{
    const struct ownperf_recording_options *o = &request->options;
    w->period = NS_PER_S / o->rate;
    return notes_open(&w->notes, o->rate, o->stack_bytes ?: OWNPERF_STACK_BYTES_MAX)
               ?: o->threads ? patterns_parse(o->threads, &w->threads)
                             : 0;
}

void waiting_close(struct waiting *w)
{
    notes_close(&w->notes);
    sleepers_free(&w->sleepers);
    patterns_free(w->threads);
}
