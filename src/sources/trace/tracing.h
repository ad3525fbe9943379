/* The collector's end of a trace session: it empties the rings into the recording. */
#pragma once

#include <ownperf/recording.h>

#include "collect/output.h"
#include "recording/writer.h"

struct tracing;
struct trace_control;

/* Check the options, fill in their defaults, and make the session. Call tracing_close() whether or
 * not this succeeds. Every function here accepts NULL for a recording that does not trace. */
int tracing_open(struct ownperf_recording_options *options, struct writer *writer,
                 struct output *out, struct tracing **tracing);
void tracing_close(struct tracing *tracing);

const char *tracing_folder(const struct tracing *tracing);

/* Whether a file in that folder stays locked for as long as it is mapped. Not for NULL. */
bool tracing_mappings_hold_locks(const struct tracing *tracing);

/* A malloc'ed copy of our environment, in which a program finds the session. */
char **tracing_environment(struct tracing *tracing);

/* Called once the output has begun. */
void tracing_start(struct tracing *tracing);

/* Returns how many nanoseconds may pass before the next call. */
uint64_t tracing_drain(struct tracing *tracing);

/* Drain, and take what lies in chunks that are not full too. */
void tracing_sweep(struct tracing *tracing);

/* Tell again of the threads that have buffers, for a new piece of the recording. */
void tracing_announce_threads(struct tracing *tracing);

/* End the session, and write all that is left. */
void tracing_stop(struct tracing *tracing);

/* snapshot_signal.c. A NULL session is the one that the process has joined. */
int snapshot_signal_start(int number, struct trace_control *session);
void snapshot_signal_stop(void);
