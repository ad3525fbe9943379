/* The collector's end of a trace session: a shared folder in which each of the program's threads
 * has a ring of traced events (agent/trace/protocol.h). The rings are emptied straight into the
 * recording's streams, so their events pass through neither the merge by time nor the consumers. */
#pragma once

#include <ownperf/recording.h>

#include "collect/output.h"
#include "recording/writer.h"

struct source_set;
struct tracing;
struct trace_control;

/* source.c. The session of a set of sources, or NULL if it has none. */
struct tracing *tracing_of(const struct source_set *set);

/* Make the session. Call tracing_close() whether or not this succeeds. */
int tracing_open(const struct ownperf_recording_options *options, struct writer *writer,
                 struct output *out, struct tracing **tracing);
void tracing_close(struct tracing *tracing);

const char *tracing_folder(const struct tracing *tracing);

/* Whether a file in that folder stays locked for as long as it is mapped. */
bool tracing_mappings_hold_locks(const struct tracing *tracing);

/* "NAME=VALUE", by which a command finds the session. Call it once at most. */
char *tracing_variable(struct tracing *tracing);

/* Called once the output has begun. */
void tracing_start(struct tracing *tracing);

/* Returns how many nanoseconds may pass before the next call. */
uint64_t tracing_drain(struct tracing *tracing);

/* Drain, and take what lies in chunks that are not full too. */
uint64_t tracing_sweep(struct tracing *tracing);

/* Tell again of the threads that have buffers, for a new piece of the recording. */
void tracing_announce_threads(struct tracing *tracing);

/* End the session, and write all that is left. */
void tracing_stop(struct tracing *tracing);

/* snapshot_signal.c. A NULL session is the one that the process has joined. */
int snapshot_signal_start(int number, struct trace_control *session);
void snapshot_signal_stop(void);
