/* The metrics of traced events, which the writer process adds up since only it sees them. */
#pragma once

#include "events/schema.h"
#include "output/metrics/spans.h"
#include "recording/writer.h"
#include "session/writer_protocol.h"

/* Zero it first. */
struct writer_totals {
    struct consumer consumer, *next;
    struct trace_watcher watcher;
    struct spans spans;
    uint64_t dropped, overwritten;
};

/* As metrics_listen(). */
struct consumer *writer_totals_listen(struct writer_totals *totals, struct writer *writer,
                                      struct consumer *next);

/* Answer MESSAGE_TOTALS. A program that has gone is no failure. */
int writer_totals_send(const struct writer_totals *totals, int socket);
