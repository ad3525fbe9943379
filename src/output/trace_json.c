/* Chrome's trace format, which Perfetto opens. It is written as the recording is read again, so
 * its size is no burden. */
#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

#include "analysis/span_pairs.h"
#include "analysis/timeline.h"
#include "base/scope.h"
#include "output/formats.h"
#include "output/json_writer.h"
#include "output/pt_decode.h"
#include "output/summary.h"
#include "output/syscall_text.h"

struct trace_export {
    struct span_consumer span_consumer;
    struct consumer consumer;
    struct timeline_consumer timeline_consumer;
    const struct ownperf_profile *profile;
    struct thread_replay threads; /* as of the event in hand */
    FILE *out;
    struct json_writer json;
    uint64_t last_id; /* of flows and arrows */
};

/* Where and when an event is shown. The time is of the recording's clock. */
struct place {
    uint32_t pid, tid;
    uint64_t time;
};

static struct place place_of(const struct traced *e)
{
    return (struct place){e->pid, e->tid, e->time};
}

/* Write all that comes before an event's name. The phases used here are "i" for an instant, "X" for
 * an interval, "B" for a beginning, "b" and "e" for the ends of an interval that belongs to no
 * thread, "C" for counters and "M" for names. */
static void open_event(struct trace_export *t, const char *phase, const char *category,
                       struct place place)
{
    struct json_writer *j = &t->json;
    json_newline(j);
    json_open_object(j, NULL);
    json_put_string(j, "ph", phase);
    json_put_string(j, "cat", category);
    json_put_unsigned(j, "pid", place.pid);
    json_put_unsigned(j, "tid", place.tid);
    json_put_microseconds(j, "ts", profile_elapsed(t->profile, place.time));
    if (*phase == 'i')
        json_put_string(j, "s", "t"); /* its scope is the thread */
}

/* `duration` is NULL for an event that has none. */
static void open_arguments(struct json_writer *j, const char *name, const uint64_t *duration)
{
    json_put_string(j, "name", name);
    if (duration)
        json_put_microseconds(j, "dur", *duration);
    json_open_object(j, "args");
}

/* Close the arguments and the event. */
static int close_event(struct trace_export *t)
{
    json_close(&t->json);
    json_close(&t->json);
    return ferror_unlocked(t->out) ? fail_errno("cannot write the timeline") : 0;
}

/* The program's fields, the counters' flags if any is set, and the counters if they were read. */
static void put_fields(struct json_writer *j, const struct traced *e)
{
    const struct shape *shape = e->shape;
    struct cursor in = cursor_over(e->fields, e->size);
    uint8_t flags = shape->counted ? traced_counter_flags(e) : 0;
    int first_counter = shape->field_count - shape->counter_count;
    for (int i = 0; i < shape->field_count; i++) {
        struct field_value value = field_read(&in, shape->types[i]);
        if (i < shape->own_count || (i == first_counter - 1 && flags) ||
            (i >= first_counter && !(flags & OWNPERF_UNREAD)))
            json_put_field(j, shape->names[i], shape->types[i], value);
    }
}

/* Counter tracks belong to a process, so the thread is in the name. */
static int put_counter_tracks(struct trace_export *t, const struct traced *e)
{
    struct json_writer *j = &t->json;
    if (!e->shape->counter_count || traced_counter_flags(e) & OWNPERF_UNREAD)
        return 0;
    open_event(t, "C", "counter", place_of(e));
    json_open_string(j, "name");
    json_add_text(j, e->shape->name);
    json_add_text(j, " [");
    json_add_unsigned(j, e->tid);
    json_add_text(j, "]");
    json_close_string(j);
    json_open_object(j, "args");
    for (size_t i = 0; i < e->shape->counter_count; i++)
        json_put_unsigned(j, e->shape->counters[i], traced_counter(e, i));
    return close_event(t);
}

static int put_traced(struct trace_export *t, const char *phase, const char *category,
                      const struct traced *e)
{
    open_event(t, phase, category, place_of(e));
    open_arguments(&t->json, e->shape->name, NULL);
    put_fields(&t->json, e);
    return close_event(t);
}

static int on_span(struct span_consumer *self, const struct traced *begin, const struct traced *end)
{
    struct trace_export *t = (struct trace_export *)self;
    uint64_t elapsed = profile_elapsed(t->profile, end->time);
    uint64_t duration = begin ? end->time - begin->time : traced_duration(end);
    duration = duration < elapsed ? duration : elapsed;
    open_event(t, "X", "span", (struct place){end->pid, end->tid, end->time - duration});
    open_arguments(&t->json, end->shape->name, &duration);
    if (begin)
        put_fields(&t->json, begin);
    put_fields(&t->json, end);
    return close_event(t) ?: put_counter_tracks(t, end);
}

static int on_unfinished(struct span_consumer *self, const struct traced *begin, bool surely_open)
{
    return put_traced((struct trace_export *)self, surely_open ? "B" : "i", "unfinished", begin);
}

static int on_point(struct span_consumer *self, const struct traced *e)
{
    struct trace_export *t = (struct trace_export *)self;
    if (e->shape->phase == PHASE_VALUE)
        return 0;
    return put_traced(t, "i", "tracepoint", e) ?: put_counter_tracks(t, e);
}

/* `time` counts from the profile's beginning. */
static struct place place_on(const struct ownperf_profile *p, uint32_t index, uint64_t time)
{
    const struct profile_thread *thread = &p->tasks.threads.at[index];
    return (struct place){p->tasks.processes.at[thread->process].pid, thread->tid, p->begin + time};
}

static void put_id(struct trace_export *t, const char *key)
{
    char id[24];
    snprintf(id, sizeof id, "0x%" PRIx64, t->last_id);
    json_put_string(&t->json, key, id);
}

/* Begin or end a slice on the track of the flow in hand. `fields` may be NULL. */
static int put_flow_event(struct trace_export *t, const char *phase, const char *name,
                          struct place place, const struct traced *fields)
{
    open_event(t, phase, "flow", place);
    json_open_object(&t->json, "id2");
    put_id(t, "local");
    json_close(&t->json);
    open_arguments(&t->json, name, NULL);
    if (fields)
        put_fields(&t->json, fields);
    return close_event(t);
}

static int put_leg(struct trace_export *t, const struct flow_leg *leg)
{
    const struct profile_thread *thread = &t->profile->tasks.threads.at[leg->thread];
    struct place place = place_on(t->profile, leg->thread, leg->start);
    char name[64] = "queued";
    if (leg->kind == LEG_UNKNOWN)
        return 0;
    if (leg->kind == LEG_ON_THREAD)
        snprintf(name, sizeof name, "on %.32s (%u)", thread->name, thread->tid);
    int err = put_flow_event(t, "b", name, place, NULL);
    place.time += leg->duration;
    return err ?: put_flow_event(t, "e", name, place, NULL);
}

/* A flow is a slice on a track of its process, with a slice inside it for each leg. */
static int on_flow(void *context, const struct flow *flow)
{
    struct trace_export *t = context;
    const char *name = flow->begin.shape->name;
    if (!flow->end.shape && !flow->is_surely_open)
        return put_traced(t, "i", "unfinished", &flow->begin);
    t->last_id++;
    int err = put_flow_event(t, "b", name, place_of(&flow->begin), &flow->begin);
    for (size_t i = 0; !err && i < flow->leg_count; i++)
        err = put_leg(t, &flow->legs[i]);
    return err || !flow->end.shape ? err : put_flow_event(t, "e", name, place_of(&flow->end), NULL);
}

static struct trace_export *export_of(struct timeline_consumer *self)
{
    return (void *)((char *)self - offsetof(struct trace_export, timeline_consumer));
}

/* An arrow must join two slices, so each of its ends is one that takes no time. */
static int put_arrow_end(struct trace_export *t, const struct timed_wakeup *w, bool is_head)
{
    static const char *const names[WAKE_CAUSES][2] = {
        [WAKE_THREAD] = {"wakes", "woken"},
        [WAKE_LOCK] = {"held the lock", "gets the lock"},
        [WAKE_SEMAPHORE] = {"posts", "gets the semaphore"},
        [WAKE_QUEUE] = {"hands over", "takes over"},
    };
    uint64_t time = !is_head && w->cause == WAKE_QUEUE ? w->start : w->start + w->duration;
    open_event(t, "X", "wakeup", place_on(t->profile, is_head ? w->thread : w->waker, time));
    put_id(t, "bind_id");
    json_put_bool(&t->json, is_head ? "flow_in" : "flow_out", true);
    open_arguments(&t->json, names[w->cause][is_head], &(uint64_t){0});
    json_put_unsigned(&t->json, "waited_ns", w->duration);
    if (w->lock)
        json_put_string(&t->json, "lock", w->lock);
    return close_event(t);
}

static int on_wakeup(struct timeline_consumer *self, const struct timed_wakeup *wakeup)
{
    struct trace_export *t = export_of(self);
    if (!wakeup->waker || !profile_tasks_selects(&t->profile->tasks, wakeup->waker))
        return 0;
    t->last_id++;
    return put_arrow_end(t, wakeup, false) ?: put_arrow_end(t, wakeup, true);
}

static int on_value(struct timeline_consumer *self, const struct timed_value *value)
{
    struct trace_export *t = export_of(self);
    if (!isfinite(value->amount))
        return 0;
    open_event(t, "C", "value",
               (struct place){value->pid, value->pid, t->profile->begin + value->time});
    open_arguments(&t->json, value->name, NULL);
    json_put_real(&t->json, strcmp(value->unit, UNIT_COUNT) ? value->unit : "value", value->amount);
    return close_event(t);
}

/* NULL after the outermost. */
static const char *next_name(struct line_walk *walk)
{
    const struct profile_line *line = line_walk_next(walk);
    return line ? walk->code->functions.at[line->function].name : NULL;
}

/* Innermost first, a line each. */
static void put_stack(struct trace_export *t, uint32_t stack)
{
    struct line_walk walk = {&t->profile->code, .stack = stack};
    json_open_string(&t->json, "stack");
    for (const char *name = next_name(&walk); name;) {
        json_add_text(&t->json, name);
        name = next_name(&walk);
        if (name)
            json_add_line_break(&t->json);
    }
    json_close_string(&t->json);
}

static int put_kernel_sample(struct trace_export *t, struct place call,
                             const struct kernel_sample *sample)
{
    call.time += sample->offset;
    open_event(t, sample->waiting ? "X" : "i", "kernel", call);
    open_arguments(&t->json, kernel_function(t->profile, sample->stack, sample->waiting),
                   sample->waiting ? &sample->weight : NULL);
    put_stack(t, sample->stack);
    json_put_unsigned(&t->json, "weight", sample->weight);
    return close_event(t);
}

static int put_syscall(void *context, const struct profile_syscall *call)
{
    struct trace_export *t = context;
    struct json_writer *j = &t->json;
    const struct ownperf_profile *p = t->profile;
    const struct profile_thread *thread = &p->tasks.threads.at[call->thread];
    struct place place = {p->tasks.processes.at[thread->process].pid, thread->tid, call->start};
    bool has_start = !(call->flags & SYSCALL_NO_START);
    char text[SYSCALL_TEXT_MAX];

    open_event(t, has_start ? "X" : "i", "syscall", place);
    open_arguments(j, syscall_name(p, call), has_start ? &call->duration : NULL);
    json_put_string(j, "call", syscall_format(p, call, text));
    json_put_string(j, "state", syscall_state(call->flags));
    json_put_unsigned(j, "off_cpu_ns", call->off_cpu);
    if (syscall_returned(call->flags))
        json_put_signed(j, "result", call->result);
    if (call->stack)
        put_stack(t, call->stack);
    int err = close_event(t);
    for (size_t i = 0; !err && i < call->sample_count; i++)
        err = put_kernel_sample(t, place, &call->samples[i]);
    return err;
}

/* Each is an instant, at its end if it has an interval: intervals would have to nest with spans.
 * Time that no sample covers is shown where it was accounted for, which is after it passed. */
static int put_sample(struct trace_export *t, const struct event *e)
{
    const struct ownperf_profile *p = t->profile;
    struct timed_sample sample;
    if (!samples_keep(p, map_get(&t->threads.by_tid, e->sample.tid), e, &sample))
        return 0;

    const struct profile_thread *thread = &p->tasks.threads.at[sample.thread];
    struct place place = {p->tasks.processes.at[thread->process].pid, e->sample.tid,
                          p->begin + sample.time};
    struct line_walk walk = {&p->code, .stack = sample.stack};
    open_event(t, "i", p->code.stacks.at[sample.stack].uncovered ? "uncovered" : "sample", place);
    open_arguments(&t->json, next_name(&walk), NULL);
    put_stack(t, sample.stack);
    json_put_unsigned(&t->json, "weight", sample.weight);
    if (sample.duration)
        json_put_unsigned(&t->json, "duration_ns", sample.duration);
    /* The format gives a thread one name for all time. */
    if (thread->first || !thread->tid)
        json_put_string(&t->json, "thread", thread->name);
    return close_event(t);
}

/* Gaps in Intel PT's trace are left to its decoder. */
static int put_loss(struct trace_export *t, const struct event *e)
{
    static const char *const names[LOSS_KIND_COUNT] = {
        [LOSS_OF_SAMPLES] = "samples lost",
        [LOSS_OF_DETAILS] = "samples' details lost",
        [LOSS_OF_SYSCALLS] = "system calls' records lost",
        [LOSS_OF_TRACED] = "events lost",
        [LOSS_BY_OVERWRITING] = "events lost",
    };
    if (e->lost.what >= LOSS_KIND_COUNT || !names[e->lost.what])
        return 0;
    const struct profile_tasks *tasks = &t->profile->tasks;
    uint32_t first = tasks->processes.at[tasks->processes.count > 1].pid;
    open_event(t, "i", "lost", (struct place){e->lost.pid ?: first, e->lost.tid ?: first, e->time});
    open_arguments(&t->json, names[e->lost.what], NULL);
    json_put_unsigned(&t->json, "count", e->lost.count);
    json_put_string(&t->json, "cause", e->lost.cause);
    return close_event(t);
}

static int on_event(struct consumer *self, const struct event *e)
{
    struct trace_export *t = (void *)((char *)self - offsetof(struct trace_export, consumer));
    if (e->kind == EVENT_THREAD)
        return threads_replay(t->profile, &t->threads, e);
    if (e->kind == EVENT_ALLOCATION) {
        struct event samples[HEAP_SAMPLES_MAX];
        size_t count = heap_samples(&t->profile->heap, e, samples);
        int err = 0;
        for (size_t i = 0; !err && i < count; i++)
            err = put_sample(t, &samples[i]);
        return err;
    }
    if (e->kind == EVENT_SAMPLE)
        return put_sample(t, e);
    return e->kind == EVENT_LOST ? put_loss(t, e) : 0;
}

static void put_name(struct trace_export *t, const char *kind, uint32_t pid, uint32_t tid,
                     const char *name)
{
    open_event(t, "M", "__metadata", (struct place){pid, .tid = tid});
    open_arguments(&t->json, kind, NULL);
    json_put_string(&t->json, "name", name);
    close_event(t);
}

static void put_heading(struct trace_export *t, const char *summary)
{
    json_newline(&t->json);
    json_open_object(&t->json, NULL);
    json_put_string(&t->json, "ph", "M");
    json_put_string(&t->json, "name", "ownperf");
    json_put_unsigned(&t->json, "pid", 0);
    json_open_object(&t->json, "args");
    json_put_string(&t->json, "summary", summary);
    close_event(t);

    const struct profile_tasks *tasks = &t->profile->tasks;
    vec_each (process, &tasks->processes)
        if (process->selected)
            put_name(t, "process_name", process->pid, process->pid,
                     process->title ?: process->name);
    vec_each (thread, &tasks->threads) {
        const struct profile_process *process = &tasks->processes.at[thread->process];
        if (thread->selected && process->selected)
            put_name(t, "thread_name", process->pid, thread->tid, thread->name);
    }
}

static int put_process_end(struct trace_export *t, const char *phase,
                           const struct profile_process *process, uint64_t time)
{
    open_event(t, phase, "process", (struct place){process->pid, process->pid, time});
    json_open_object(&t->json, "id2");
    json_put_string(&t->json, "local", "0x1"); /* so it is on a track of its process */
    json_close(&t->json);
    open_arguments(&t->json, process->name, NULL);
    if (*phase == 'b') {
        json_put_string(&t->json, "command", process->command);
        json_put_unsigned(&t->json, "parent", t->profile->tasks.processes.at[process->parent].pid);
        json_put_unsigned(&t->json, "cpu_ns", process->cpu_time);
    }
    return close_event(t);
}

/* If there are several processes, each is a slice from its start to its end, as in a chart of a
 * build. An exec begins another. */
static int put_processes(struct trace_export *t)
{
    const struct ownperf_profile *p = t->profile;
    if (profile_tasks_process_count(&p->tasks) < 2)
        return 0;
    vec_each (process, &p->tasks.processes) {
        uint64_t start = MAX(process->start, p->begin + p->filter.from);
        uint64_t length = profile_clip(p, process->start, process->end ?: p->end);
        if (!process->pid || !process->selected || !length)
            continue;
        int err = put_process_end(t, "b", process, start);
        if (!err)
            err = put_process_end(t, "e", process, start + length);
        if (err)
            return err;
    }
    return 0;
}

int export_trace_json(const struct ownperf_profile *profile, FILE *out)
{
    scoped_free char *summary = summary_text(profile);
    if (!summary)
        return fail_memory();
    struct ownperf_profile view = profile_view_of(profile, profile_plain_measure(profile));
    struct trace_export t = {{on_point, on_span, on_unfinished},
                             {on_event},
                             {.wakeup = on_wakeup, .value = on_value},
                             &view,
                             .out = out,
                             .last_id = 1 /* which the processes' slices have */};
    json_start(&t.json, out, 0);
    json_open_object(&t.json, NULL);
    json_open_array(&t.json, "traceEvents");
    put_heading(&t, summary);

    int err = put_processes(&t);
    err = err ?: reader_play(view.reader, &t.consumer, NULL);
    map_free(&t.threads.by_tid);
    err = err ?: span_pairs_play(&view, &t.span_consumer);
    err = err ?: flows_play(&view, on_flow, &t);
    err = err ?: timeline_play(&view, &t.timeline_consumer);
    err = err ?: syscalls_play(&view, put_syscall, &t);
    json_flush(&t.json);
    err = err ?: pt_decode_timeline(&view, out);

    json_newline(&t.json);
    json_close(&t.json);
    json_put_string(&t.json, "displayTimeUnit", "ns");
    json_close(&t.json);
    json_finish(&t.json);
    return err;
}
