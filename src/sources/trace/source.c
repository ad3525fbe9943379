/* Tracepoints as a source: their options, and how each kind of target joins the session. */
#include "sources/source.h"

#include <inttypes.h>
#include <sys/param.h>

#include "sources/attachment.h"
#include "sources/trace/state.h"

struct trace_source {
    struct source source;
    struct tracing *tracing;
    VEC(struct attachment) attachments; /* each keeps a running process's tracepoints on */
};

static int check_sizes(const struct ownperf_recording_options *o)
{
    if (o->buffer_bytes &&
        (o->buffer_bytes < OWNPERF_BUFFER_BYTES_MIN || o->buffer_bytes > OWNPERF_BUFFER_BYTES_MAX))
        return fail(EINVAL,
                    "a thread's trace buffer must be from 4 KiB to 1 GiB, not %" PRIu64 " bytes",
                    o->buffer_bytes);
    size_t least = ring_file_bytes(TRACE_RING_MIN);
    if (o->memory_bytes && o->memory_bytes < MAX(least, o->buffer_bytes))
        return fail(EINVAL,
                    "the memory for tracing, %" PRIu64 " bytes, must be at least %zu KiB "
                    "and at least one buffer",
                    o->memory_bytes, least >> 10);
    return 0;
}

static int check_options(struct ownperf_recording_options *o)
{
    if (o->tracepoints)
        return patterns_check(o->tracepoints) ?: check_sizes(o);
    if (o->buffer_bytes || o->memory_bytes || o->snapshot_signal ||
        o->flags & (OWNPERF_RECORDING_FLIGHT_RECORDER | OWNPERF_RECORDING_SYSTEM_CLOCK))
        return fail(EINVAL, "options for tracing are set, but no tracepoints are chosen. Add "
                            "--trace with a pattern, such as '*'.");
    return 0;
}

/* If another process has the writer, it has this source too. */
static bool is_wanted(const struct recording_request *request)
{
    return request->options.tracepoints && request->writer;
}

static int open_source(struct source *self, struct collector *c)
{
    struct trace_source *s = (struct trace_source *)self;
    struct recording_request *request = self->request;
    int err = tracing_open(&request->options, request->writer, &c->out, &s->tracing);
    if (err || request->target.kind != TARGET_COMMAND)
        return err;
    return target_set_variable(&request->target, tracing_variable(s->tracing));
}

static int attach_process(struct trace_source *s, pid_t pid)
{
    int err = vec_push(&s->attachments, (struct attachment){-1});
    err = err ?: attachment_open(vec_last(&s->attachments), pid, -1, tracing_folder(s->tracing));
    return err == -ECONNREFUSED ? attachment_advise(err) : err;
}

/* The caller joins through session/stop.c, which also has it leave when it exits. */
static void start(struct source *self, struct collector *c)
{
    struct trace_source *s = (struct trace_source *)self;
    const struct target *target = &self->request->target;
    tracing_start(s->tracing);
    if (target->kind == TARGET_PROCESSES)
        vec_each (pid, &target->roots)
            output_failed(&c->out, attach_process(s, *pid));
}

static uint64_t poll_rings(struct source *self, struct collector *c, bool all)
{
    (void)c;
    struct tracing *tracing = ((struct trace_source *)self)->tracing;
    return all ? tracing_sweep(tracing) : tracing_drain(tracing);
}

static void begin_piece(struct source *self, struct collector *c)
{
    (void)c;
    tracing_announce_threads(((struct trace_source *)self)->tracing);
}

static void disable(struct source *self)
{
    vec_each (attachment, &((struct trace_source *)self)->attachments)
        attachment_close(attachment);
}

static void stop(struct source *self, struct collector *c)
{
    (void)c;
    tracing_stop(((struct trace_source *)self)->tracing);
}

static void close_source(struct source *self)
{
    struct trace_source *s = (struct trace_source *)self;
    disable(self);
    vec_free(&s->attachments);
    tracing_close(s->tracing);
}

const struct source_type trace_source = {
    .size = sizeof(struct trace_source),
    .edits_environment = true,
    .check_options = check_options,
    .is_wanted = is_wanted,
    .open = open_source,
    .start = start,
    .poll = poll_rings,
    .begin_piece = begin_piece,
    .disable = disable,
    .stop = stop,
    .close = close_source,
};

struct tracing *tracing_of(const struct source_set *set)
{
    vec_each (source, &set->all)
        if ((*source)->type == &trace_source)
            return ((struct trace_source *)*source)->tracing;
    return NULL;
}
