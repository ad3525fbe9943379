/* Chrome's trace format, which Perfetto opens. It is written as the recording is read again, so
 * its size is no burden. */
#include <inttypes.h>

#include "analysis/span_pairs.h"
#include "base/error.h"
#include "base/scope.h"
#include "base/text.h"
#include "output/formats.h"
#include "output/json_stream.h"
#include "output/pt_decode.h"
#include "output/summary.h"
#include "output/syscall_text.h"

struct timeline {
    struct span_consumer span_consumer;
    struct consumer consumer;
    const struct ownperf_profile *profile;
    FILE *out;
    bool out_of_memory;
    struct thread_replay threads; /* as of the event in hand */
};

static void put_bytes(struct timeline *t, const char *bytes)
{
    scoped_free char *text = text_printable(bytes);
    t->out_of_memory |= !text;
    put_escaped(t->out, text ?: "");
}

static void put_microseconds(FILE *out, const char *key, uint64_t nanoseconds)
{
    fprintf(out, ",\"%s\":%" PRIu64 ".%03u", key, nanoseconds / 1000,
            (unsigned)(nanoseconds % 1000));
}

/* Leaves the name's quotation open. */
static void begin_event(struct timeline *t, char phase, const char *category, uint32_t pid,
                        uint32_t tid, uint64_t time)
{
    fprintf(t->out, ",\n{\"ph\":\"%c\",\"cat\":\"%s\",\"pid\":%u,\"tid\":%u", phase, category, pid,
            tid);
    put_microseconds(t->out, "ts", time > t->profile->begin ? time - t->profile->begin : 0);
    fputs(phase == 'i' ? ",\"s\":\"t\",\"name\":\"" : ",\"name\":\"", t->out);
}

/* The program's fields, and the counters. Returns what must precede any further one. */
static const char *put_fields(struct timeline *t, const struct traced *e, const char *comma)
{
    const struct shape *shape = e->shape;
    struct cursor in = cursor_over(e->fields, e->size);
    uint8_t flags = shape->counted ? traced_counter_flags(e) : 0;
    int first_counter = shape->field_count - shape->counter_count;
    for (int i = 0; i < shape->field_count; i++) {
        struct field_value value = field_read(&in, shape->types[i]);
        if (i >= first_counter ? flags & OWNPERF_UNREAD
                               : i >= shape->own_count && !(flags && i == first_counter - 1))
            continue;
        fprintf(t->out, "%s\"%s\":", comma, shape->names[i]);
        t->out_of_memory |= !put_value(t->out, shape->types[i], value);
        comma = ",";
    }
    return comma;
}

/* Counter tracks belong to a process, so the thread is in the name. */
static void put_counter_tracks(struct timeline *t, const struct traced *e)
{
    if (!e->shape->counter_count || traced_counter_flags(e) & OWNPERF_UNREAD)
        return;
    begin_event(t, 'C', "counter", e->pid, e->tid, e->time);
    put_bytes(t, e->shape->name);
    fprintf(t->out, " [%u]\",\"args\":{", e->tid);
    for (size_t i = 0; i < e->shape->counter_count; i++) {
        fputs(i ? ",\"" : "\"", t->out);
        put_bytes(t, e->shape->counters[i]);
        fprintf(t->out, "\":%" PRIu64, traced_counter(e, i));
    }
    fputs("}}", t->out);
}

static void put_traced(struct timeline *t, char phase, const char *category, const struct traced *e)
{
    begin_event(t, phase, category, e->pid, e->tid, e->time);
    put_bytes(t, e->shape->name);
    fputs("\",\"args\":{", t->out);
    put_fields(t, e, "");
    fputs("}}", t->out);
}

static void put_span(struct timeline *t, const struct traced *begin, const struct traced *end)
{
    uint64_t elapsed = end->time > t->profile->begin ? end->time - t->profile->begin : 0;
    uint64_t duration = begin ? end->time - begin->time : traced_duration(end);
    duration = duration < elapsed ? duration : elapsed;
    begin_event(t, 'X', "span", end->pid, end->tid, end->time - duration);
    put_bytes(t, end->shape->name);
    fputc('"', t->out);
    put_microseconds(t->out, "dur", duration);
    fputs(",\"args\":{", t->out);
    put_fields(t, end, begin ? put_fields(t, begin, "") : "");
    fputs("}}", t->out);
    put_counter_tracks(t, end);
}

static int written(const struct timeline *t)
{
    return ferror(t->out) ? fail_errno("cannot write the timeline") : 0;
}

static int on_span(struct span_consumer *self, const struct traced *begin, const struct traced *end)
{
    put_span((struct timeline *)self, begin, end);
    return written((struct timeline *)self);
}

static int on_unfinished(struct span_consumer *self, const struct traced *begin, bool surely_open)
{
    put_traced((struct timeline *)self, surely_open ? 'B' : 'i', "unfinished", begin);
    return 0;
}

static int on_point(struct span_consumer *self, const struct traced *e)
{
    struct timeline *t = (struct timeline *)self;
    put_traced(t, 'i', "tracepoint", e);
    put_counter_tracks(t, e);
    return written(t);
}

/* Innermost first, a line each. */
static void put_stack(struct timeline *t, uint32_t stack)
{
    const char *name, *separator = "";
    for (struct stack_walk walk = {t->profile, stack}; (name = stack_next(&walk));
         separator = "\\n") {
        fputs(separator, t->out);
        put_escaped(t->out, name);
    }
}

static void put_kernel_sample(struct timeline *t, uint32_t pid, uint32_t tid, uint64_t start,
                              const struct kernel_sample *sample)
{
    begin_event(t, sample->waiting ? 'X' : 'i', "kernel", pid, tid, start + sample->offset);
    put_escaped(t->out, kernel_function(t->profile, sample->stack, sample->waiting));
    fputc('"', t->out);
    if (sample->waiting)
        put_microseconds(t->out, "dur", sample->weight);
    fputs(",\"args\":{\"stack\":\"", t->out);
    put_stack(t, sample->stack);
    fprintf(t->out, "\",\"weight\":%" PRIu64 "}}", sample->weight);
}

static int put_syscall(void *context, const struct profile_syscall *call)
{
    struct timeline *t = context;
    const struct ownperf_profile *p = t->profile;
    const struct profile_thread *thread = &p->tasks.threads.at[call->thread];
    uint32_t pid = p->tasks.processes.at[thread->process].pid;
    char text[SYSCALL_TEXT_MAX];
    begin_event(t, call->flags & SYSCALL_NO_START ? 'i' : 'X', "syscall", pid, thread->tid,
                call->start);
    fprintf(t->out, "%s\"", syscall_name(p, call));
    if (!(call->flags & SYSCALL_NO_START))
        put_microseconds(t->out, "dur", call->duration);
    fprintf(t->out, ",\"args\":{\"call\":\"%s\",\"state\":\"%s\",\"off_cpu_ns\":%" PRIu64,
            syscall_format(p, call, text), syscall_state(call->flags), call->off_cpu);
    if (syscall_returned(call->flags))
        fprintf(t->out, ",\"result\":%" PRId64, call->result);
    if (call->stack) {
        fputs(",\"stack\":\"", t->out);
        put_stack(t, call->stack);
        fputc('"', t->out);
    }
    fputs("}}", t->out);
    for (size_t i = 0; i < call->sample_count; i++)
        put_kernel_sample(t, pid, thread->tid, call->start, &call->samples[i]);
    return written(t);
}

static void put_sample(struct timeline *t, const struct event *e)
{
    const struct ownperf_profile *p = t->profile;
    struct timed_sample sample;
    if (!samples_keep(p, map_get(&t->threads.by_tid, e->sample.tid), e, &sample) || sample.duration)
        return;

    const struct profile_thread *thread = &p->tasks.threads.at[sample.thread];
    const char *separator = "";
    /* Time that no sample covers is shown where it was accounted for, which is after it passed. */
    begin_event(t, 'i', p->code.stacks.at[e->sample.stack].uncovered ? "uncovered" : "sample",
                p->tasks.processes.at[thread->process].pid, e->sample.tid, e->time);
    for (uint32_t stack = e->sample.stack; stack; stack = p->code.stacks.at[stack].parent) {
        const struct profile_frame *frame = &p->code.frames.at[p->code.stacks.at[stack].frame];
        for (uint32_t i = frame->line_count; i--; separator = "\\n") {
            const char *name =
                p->code.functions.at[p->code.lines.at[frame->first_line + i].function].name;
            if (!*separator) {
                put_escaped(t->out, name);
                fputs("\",\"args\":{\"stack\":\"", t->out);
            }
            fputs(separator, t->out);
            put_escaped(t->out, name);
        }
    }
    fprintf(t->out, "\",%s\"weight\":%" PRIu64, *separator ? "" : "\"args\":{", e->sample.weight);
    /* The format gives a thread one name for all time. */
    if (thread->first || !thread->tid) {
        fputs(",\"thread\":", t->out);
        put_string(t->out, thread->name);
    }
    fputs("}}", t->out);
}

static void put_loss(struct timeline *t, const struct event *e)
{
    static const char *const names[] = {"samples", "samples' details", "system calls' records",
                                        "events", "events"};
    uint32_t first = t->profile->tasks.processes.at[t->profile->tasks.processes.count > 1].pid;
    begin_event(t, 'i', "lost", e->lost.pid ?: first, e->lost.tid ?: first, e->time);
    fprintf(t->out, "%s lost\",\"args\":{\"count\":%" PRIu64 ",\"cause\":\"", names[e->lost.what],
            e->lost.count);
    put_bytes(t, e->lost.cause);
    fputs("\"}}", t->out);
}

static int on_event(struct consumer *self, const struct event *e)
{
    struct timeline *t = (struct timeline *)((char *)self - offsetof(struct timeline, consumer));
    if (e->kind == EVENT_THREAD)
        return threads_replay(t->profile, &t->threads, e);
    if (e->kind == EVENT_SAMPLE && e->sample.stack < t->profile->code.stacks.count)
        put_sample(t, e);
    else if (e->kind == EVENT_LOST && e->lost.what < LOSS_OF_PT)
        put_loss(t, e);
    return 0;
}

static void put_name(struct timeline *t, const char *kind, uint32_t pid, uint32_t tid,
                     const char *name)
{
    begin_event(t, 'M', "__metadata", pid, tid, 0);
    fprintf(t->out, "%s_name\",\"args\":{\"name\":\"", kind);
    put_escaped(t->out, name);
    fputs("\"}}", t->out);
}

static void put_names(struct timeline *t)
{
    const struct ownperf_profile *p = t->profile;
    vec_each (x, &p->tasks.processes)
        if (x->selected)
            put_name(t, "process", x->pid, x->pid, x->name);
    vec_each (thread, &p->tasks.threads)
        if (thread->selected && p->tasks.processes.at[thread->process].selected)
            put_name(t, "thread", p->tasks.processes.at[thread->process].pid, thread->tid,
                     thread->name);
}

int export_trace_json(const struct ownperf_profile *p, FILE *out)
{
    scoped_free struct timeline *t = calloc(1, sizeof *t);
    scoped_free char *summary = summary_text(p);
    if (!t || !summary)
        return fail_memory();
    t->span_consumer = (struct span_consumer){on_point, on_span, on_unfinished};
    t->consumer.accept = on_event;
    t->profile = p;
    t->out = out;

    fputs(
        "{\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"ownperf\",\"pid\":0,\"args\":{\"summary\":\"",
        out);
    put_bytes(t, summary);
    fputs("\"}}", out);
    put_names(t);
    int err = reader_play(p->reader, &t->consumer, NULL)
                  ?: span_pairs_play(p, &t->span_consumer) ?: syscalls_play(p, put_syscall, t);
    err = err ?: pt_decode_timeline(p, out);
    fputs("\n],\"displayTimeUnit\":\"ns\"}\n", out);
    map_free(&t->threads.by_tid);
    return err ?: t->out_of_memory ? fail_memory() : 0;
}
