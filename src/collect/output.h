/* Where the collector's events go. The first failure sticks, and ends the recording. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/error.h"
#include "events/event.h"

struct output {
    struct consumer *consumer;
    uint64_t time; /* of the record being handled, which all events take */
    int error;
    char message[ERROR_TEXT_MAX];
};

/* Returns whether `result` is a failure. */
static inline bool output_failed(struct output *out, int result)
{
    if (result < 0 && !out->error) {
        out->error = result;
        strcpy(out->message, ownperf_error());
    }
    return result < 0;
}

/* Returns `pointer`, after noting a failure if it is NULL. */
static inline void *output_allocated(struct output *out, void *pointer)
{
    if (!pointer)
        output_failed(out, fail_memory());
    return pointer;
}

static inline void output_emit(struct output *out, struct event *event)
{
    event->time = out->time;
    if (!out->error)
        output_failed(out, out->consumer->accept(out->consumer, event));
}

static inline void output_flush(struct output *out)
{
    if (!out->error)
        output_failed(out, out->consumer->flush(out->consumer));
}

/* EMIT(out, EVENT_EXIT, .exit = {pid}) */
#define EMIT(out, event_kind, ...) \
    output_emit(out, &(struct event){.kind = (event_kind), __VA_ARGS__})
