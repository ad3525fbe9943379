/* Playing a recording to consumers, as often as wanted, in memory that does not grow with it.
 *
 * A recording that was cut off plays up to its last whole packets, and so lacks EVENT_END. One that
 * is still being written plays as it was when opened. A directory of pieces plays as one recording:
 * that of the latest run. A consumer returns -EBADMSG, with no message, for an event that makes no
 * sense, and -ECANCELED to stop early. */
#pragma once

#include "base/progress.h"
#include "events/tracepoint.h"
#include "recording/log.h"

struct reader;

/* Call reader_close() whether or not this succeeds. */
int reader_open(const char *path, struct reader **reader);
/* The same for events in memory, which it takes over. */
int reader_adopt(struct event_log *log, struct reader **reader);
void reader_close(struct reader *reader);

int reader_play(struct reader *reader, struct consumer *consumer,
                const struct ownperf_progress *progress);

/* After reader_play(), which defines their shapes. They come stream by stream: each thread's are
 * in time order, but for those of a signal handler that interrupted one, which come apart. */
int reader_play_traced(struct reader *reader, struct trace_consumer *consumer,
                       const struct ownperf_progress *progress);

/* After both kinds of play: how the recording is not whole, apart from a missing end, or NULL. */
const char *reader_missing(const struct reader *reader);

/* Whether it was given a directory of pieces. */
bool reader_is_of_pieces(const struct reader *reader);

const struct catalog *reader_catalog(const struct reader *reader);

/* NULL for events in memory. */
const char *reader_path(const struct reader *reader);
