#include "sources/wall/waits.h"

#include <sys/eventfd.h>
#include <sys/param.h>

#include "collect/providers/cpython/cpython.h"

#define SETTLE_INTERVAL NS_PER_S
#define NAME_INTERVAL (100 * NS_PER_MS)

static bool engine_reports_threads(const struct waits *w)
{
    return w->collector->tasks.reported & REPORTS_THREADS;
}

/* Only the perf engine reports new names. */
static bool is_wanted(struct waits *w, struct thread *thread, bool may_be_renamed)
{
    struct collector *c = w->collector;
    char name[16];
    if (may_be_renamed && !engine_reports_threads(w) &&
        c->out.time - thread->name_checked > NAME_INTERVAL) {
        thread->name_checked = c->out.time;
        if (thread->off_cpu)
            thread->off_cpu->may_be_renamed = false;
        if (proc_thread_name(thread->process->pid, thread->tid, name))
            tasks_rename(&c->tasks, thread, name);
    }
    return !tasks_is_ours(thread) && source_wants_thread(w->source, thread);
}

static void unwind_sleep(struct waits *w, struct thread *thread)
{
    struct collector *c = w->collector;
    struct off_cpu *sleep = thread->off_cpu;
    struct sleeper sleeper = {thread,
                              sleep->point.pc,
                              {sleep->point.sp, sleep->bytes, sleep->size},
                              {sleep->bytes + sleep->python_at, sleep->python_size}};
    sleep->stack = sleeper_stack(&w->sleepers, c, &sleeper, &sleep->is_inferred);
}

/* With room for so many bytes. NULL when out of memory. */
static struct off_cpu *off_cpu_of(struct waits *w, struct thread *thread, size_t bytes)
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
static void emit_wait(struct waits *w, struct thread *thread, struct event_sample wait,
                      uint64_t start, uint64_t end)
{
    struct collector *c = w->collector;
    end = MIN(MAX(end, start + 1), c->out.time);
    wait.tid = thread->tid;
    wait.measure = MEASURE_OFF_CPU;
    wait.duration = end > start ? end - start : 1;
    wait.ended_ago = c->out.time - end;
    thread->off_cpu->last_end = MAX(thread->off_cpu->last_end, end);
    tasks_announce(&c->tasks, thread);
    EMIT(&c->out, EVENT_SAMPLE, .sample = wait);
}

/* NULL if a sleep of this length belongs to no class. */
static struct unseen_sleeps *class_of(const struct waits *w, struct off_cpu *off, uint64_t length)
{
    for (int i = 0; i < LENGTH_CLASSES; i++)
        if (length < w->period << 2 * i)
            return &off->unseen[i];
    return NULL;
}

/* Emit the open sleep's weight up to `until`. It is known to have lasted until `end`. */
static void emit_sleep(struct waits *w, struct thread *thread, uint64_t until, uint64_t end)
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
    struct event_sample wait = {.stack = off->stack,
                                .weight = weight,
                                .inferred = off->is_inferred,
                                .labels = *labels ? labels : NULL,
                                .state = RUN_BLOCKED};
    emit_wait(w, thread, wait, off->start, end);
    off->start = MAX(off->start + 1, end);
}

static void end_sleep_by_ticks(struct waits *w, struct thread *thread, uint64_t until)
{
    if (!thread->off_cpu || thread->off_cpu->state)
        return;
    emit_sleep(w, thread, until, w->last_tick);
    thread->off_cpu->is_open = false;
}

static uint32_t stack_of_unseen_sleep(struct collector *c)
{
    return coverage_push_marker(c, 0, COVERAGE_NOT_SAMPLED);
}

/* Of a thread that switch records show as blocked, though no tick has seen it so. */
static void emit_unseen_sleep(struct waits *w, struct thread *thread, uint64_t until)
{
    struct off_cpu *off = thread->off_cpu;
    struct unseen_sleeps *alike = class_of(w, off, until - off->began);
    if (alike) {
        alike->time += until - off->since;
    } else if (is_wanted(w, thread, false)) {
        uint32_t stack = stack_of_unseen_sleep(w->collector);
        struct event_sample wait = {
            .stack = stack, .weight = until - off->since, .state = RUN_BLOCKED};
        emit_wait(w, thread, wait, off->start, until);
    }
}

/* Unseen time for which no later sleep has come goes to an earlier one. It has no interval of its
 * own, so it gets the shortest, just where the thread's next begins. */
static void emit_leftovers(struct waits *w, struct thread *thread, uint64_t least)
{
    struct collector *c = w->collector;
    struct off_cpu *off = thread->off_cpu;
    for (int i = 0; i < LENGTH_CLASSES; i++) {
        struct unseen_sleeps *left = &off->unseen[i];
        if (left->time < least || !is_wanted(w, thread, false))
            continue;
        if (left->stack <= c->stacks.forgotten)
            *left = (struct unseen_sleeps){left->time, .stack = stack_of_unseen_sleep(c)};
        struct event_sample wait = {.stack = left->stack,
                                    .weight = left->time,
                                    .inferred = left->is_inferred,
                                    .state = RUN_BLOCKED};
        emit_wait(w, thread, wait, off->start, off->start);
        off->start++;
        left->time = 0;
    }
}

/* A thread is preempted wherever it uses the CPU, so its latest sample is a fair one. */
static void emit_preempted(struct waits *w, struct thread *thread, uint64_t weight, uint64_t start,
                           uint64_t end)
{
    struct collector *c = w->collector;
    uint32_t last = thread->last_stack > c->stacks.forgotten ? thread->last_stack : 0;
    if (!is_wanted(w, thread, true))
        return;
    struct event_sample wait = {.stack = last,
                                .weight = weight,
                                .labels = providers_labels(c, thread),
                                .state = RUN_PREEMPTED};
    emit_wait(w, thread, wait, start, end);
}

/* Emit the state that switch records show, up to the present. */
static void emit_state(struct waits *w, struct thread *thread)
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

void waits_records_lost(struct waits *w)
{
    struct process *process;
    struct thread *thread;
    LIST_FOREACH (process, &w->collector->tasks.processes, link)
        LIST_FOREACH (thread, &process->threads, link)
            if (thread->off_cpu)
                thread->off_cpu->state = RUN_UNKNOWN;
}

void waits_switched(struct waits *w, struct thread *thread, enum run_state state)
{
    uint64_t now = w->collector->out.time;
    struct off_cpu *off = off_cpu_of(w, thread, 0);
    if (!off || off->state == state)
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
static void settle_thread(struct waits *w, struct thread *thread, bool all)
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

void waits_forget_thread(struct waits *w, struct thread *thread)
{
    end_sleep_by_ticks(w, thread, w->last_tick);
    settle_thread(w, thread, true);
}

static void report_hidden_stacks(struct collector *c, struct process *process)
{
    if (!process->hides_stacks)
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {process->pid, 0,
                           "its waits have no stacks, for want of ptrace permission: it is "
                           "non-dumpable or another user's, or see kernel.yama.ptrace_scope"});
    process->hides_stacks = true;
}

static void on_asleep(struct waits *w, struct thread *thread, const struct wait_record *record,
                      struct python_frames python)
{
    struct collector *c = w->collector;
    const struct off_cpu *known = thread->off_cpu;
    if (!record->point.pc)
        report_hidden_stacks(c, thread->process);
    /* It can come after the switch record of that sleep's end. */
    if (known && known->state &&
        (known->state != RUN_BLOCKED || known->began > record->header.time))
        return;
    end_sleep_by_ticks(w, thread, w->last_tick);

    const char *labels = providers_labels(c, thread) ?: "";
    size_t python_at = record->stack_bytes + strlen(labels) + 1;
    struct off_cpu *off = off_cpu_of(w, thread, python_at + python.size);
    if (!off)
        return;
    if (!off->state) {
        off->since = MAX(record->header.time - record->weight, w->first_joined);
        off->start = MAX(off->last_end, record->header.time);
    }
    off->is_open = off->may_be_renamed = true;
    off->point = record->point;
    off->size = record->stack_bytes;
    strcpy(mempcpy(off->bytes, record->stack, off->size), labels);
    off->python_at = python_at;
    off->python_size = record->stack_bytes ? python.size : 0;
    if (off->python_size)
        memcpy(off->bytes + python_at, python.bytes, python.size);
    unwind_sleep(w, thread);
}

static void on_preempted(struct waits *w, struct thread *thread, const struct wait_record *record)
{
    struct off_cpu *off = off_cpu_of(w, thread, 0);
    if (!off || off->state)
        return;
    /* The thread has run, so a sleep that is open lasted only until the last tick. */
    uint64_t earliest = off->is_open ? MAX(off->start + 1, w->last_tick) : 0;
    uint64_t start = MAX(record->header.time - record->weight, MAX(earliest, off->last_end));
    emit_preempted(w, thread, record->weight, start, record->header.time);
}

/* NULL if it has ended meanwhile. */
static struct thread *thread_of(struct waits *w, const struct wait_record *record)
{
    struct tasks *tasks = &w->collector->tasks;
    struct process *process = tasks_process(tasks, record->pid);
    struct thread *thread = tasks_find_thread(tasks, record->tid);
    if (thread && thread->process == process)
        return thread;
    if (!process || (record->header.type != WAIT_ASLEEP && record->header.type != WAIT_PREEMPTED))
        return NULL;
    if (!engine_reports_threads(w))
        return tasks_thread(tasks, process, record->tid);

    /* Either the record of its start was lost, or perf has reported its end. It does so once, so
     * a thread that was added again would keep its process from ever ending. */
    char name[16];
    if (!proc_thread_lives(record->pid, record->tid) ||
        !proc_thread_name(record->pid, record->tid, name))
        return NULL;
    if ((thread = tasks_thread(tasks, process, record->tid)))
        tasks_rename(tasks, thread, name);
    return thread;
}

static void take_wait_record(struct waits *w, const struct wait_record *record)
{
    struct python_frames python = cpython_accept_after(
        w->collector, NULL, record, sizeof *record + record->stack_bytes, record->header.size);
    struct thread *thread = thread_of(w, record);
    if (!thread)
        return;
    if (record->header.type == WAIT_ASLEEP)
        on_asleep(w, thread, record, python);
    else if (record->header.type == WAIT_PREEMPTED)
        on_preempted(w, thread, record);
    else
        end_sleep_by_ticks(w, thread, w->last_tick + record->weight);
    if (record->header.type == WAIT_GONE && !engine_reports_threads(w))
        tasks_thread_exit(&w->collector->tasks, thread);
}

static uint64_t next_time(struct waits *w)
{
    struct record header;
    const void *record;
    return ring_peek(&w->ring.ring, &header, &record) == RING_RECORD ? header.time : NEVER;
}

static uint64_t take(struct record_queue *queue, struct collector *c)
{
    (void)c;
    struct waits *w = (struct waits *)queue;
    struct record header;
    const void *record;
    if (ring_peek(&w->ring.ring, &header, &record) != RING_RECORD)
        return NEVER;
    if (header.type == WAIT_TICK)
        w->last_tick = header.time;
    else
        take_wait_record(w, record);
    ring_consume(&w->ring.ring, &header);
    return next_time(w);
}

void waits_gather(struct waits *w)
{
    /* In this order, so that a wake-up which comes between the two is not taken for this one. */
    if (eventfd_read(w->ring.doorbell, &(eventfd_t){0}) == 0)
        w->ring.has_rung = false;
    source_offer(w->source, &w->queue, next_time(w));
}

void waits_settle(struct waits *w, bool all)
{
    struct collector *c = w->collector;
    uint64_t lost = atomic_exchange(&w->ring.lost, 0);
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

void waits_start(struct waits *w)
{
    struct output *out = &w->collector->out;
    w->last_tick = w->last_settled = out->time;
    EMIT(out, EVENT_MEASURE, .measure = off_cpu_measure);
    EMIT(out, EVENT_MEASURE, .measure = wall_measure);
}

void waits_stop(struct waits *w)
{
    struct collector *c = w->collector;
    waits_settle(w, true);

    struct process *process;
    struct thread *thread;
    LIST_FOREACH (process, &c->tasks.processes, link)
        LIST_FOREACH (thread, &process->threads, link) {
            free(thread->off_cpu);
            thread->off_cpu = NULL;
        }
}

int waits_open(struct waits *w, struct source *source)
{
    const struct ownperf_recording_options *o = &source->request->options;
    w->queue.take = take;
    w->source = source;
    w->collector = source->set->collector;
    w->period = NS_PER_S / o->rate;
    int err = wait_ring_open(&w->ring, o->rate, o->stack_bytes ?: OWNPERF_STACK_BYTES_MAX);
    return err ?: source_wake_on(source, w->ring.doorbell);
}

void waits_close(struct waits *w)
{
    wait_ring_close(&w->ring);
    sleepers_free(&w->sleepers);
}
