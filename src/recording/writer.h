/* The consumer that writes a recording, packet by packet, whole or in pieces. */
#pragma once

#include <sys/types.h>

#include "recording/stream.h"

struct writer;

/* With a NULL path it keeps the catalog, and writes nothing. */
int writer_open(const char *path, struct writer **writer);

/* One that writes pieces under `path`, within `budget` bytes unless that is 0. */
int writer_open_pieces(const char *path, uint64_t budget, struct writer **writer);

/* Before the first event: let it be older than the writer. Otherwise no time is. */
void writer_allow_past(struct writer *writer);

struct consumer *writer_consumer(struct writer *writer);

/* The descriptor of the one directory that the whole recording is in, or -1. */
int writer_folder(const struct writer *writer);

/* The shapes that it has been given. */
const struct catalog *writer_catalog(const struct writer *writer);

/* It is given each packet of traced events once that is written. Embed one. */
struct trace_watcher {
    int (*accept)(struct trace_watcher *self, const struct stream *packet,
                  const struct catalog *catalog);
    struct trace_watcher *next;
};

void writer_watch(struct writer *writer, struct trace_watcher *watcher);

/* For trace_writer.c: add a packet to a trace stream, after the definitions that it needs. Its
 * `discarded` counts from the stream's beginning, in whatever piece that was. */
int writer_append_trace(struct writer *writer, uint32_t number, uint8_t *packet, size_t size);

/* Give the recording, or its newest piece, its name. Until the first call writer_close() leaves no
 * trace of it. */
int writer_commit(struct writer *writer);

/* Go on to the next piece, between an EVENT_END and an EVENT_BEGIN. Then commit it. */
int writer_next_piece(struct writer *writer);

/* What the current piece takes on disk. 0 until the first is committed. */
uint64_t writer_piece_bytes(const struct writer *writer);

/* Does not flush. */
void writer_close(struct writer *writer);
