/* Opening a recording, and taking checked packets from one of its streams. The root is the
 * directory that the user named: either one recording, or the pieces of a rotated one (pieces.h).
 */
#pragma once

#include <sys/types.h>

#include "events/tracepoint.h"
#include "recording/format.h"
#include "recording/pieces.h"

/* Returns the descriptor of the directory that the user named. */
int recording_open_root(const char *path);

/* Leaves the list empty if that directory is one recording, and not a row of pieces. */
int recording_list_pieces(int root, const char *path, struct piece_list *pieces);

/* The number of the piece that the latest run began with, whether or not it is still there. */
int recording_first_piece(int root, const struct piece_list *pieces, uint32_t *first);

/* Returns the descriptor of a piece, or of "." for the root itself, after refusing what is foreign
 * or too new. `path` is for messages. */
int recording_open(int root, const char *name, const char *path, long *version,
                   bool *metadata_whole);

enum packet_result {
    PACKET_READ,
    PACKET_END,     /* of the file, after a whole packet */
    PACKET_CUT,     /* what is left is part of a packet, or zeros */
    PACKET_CORRUPT, /* anything else */
};

struct stream {
    int fd;
    off_t size;
    off_t offset; /* just past the last packet read */
    enum stream_class class;
    struct packet_header header;
    struct cursor events; /* of the last packet read */
    uint8_t *buffer;
};

/* Call stream_close() whether or not this succeeds. */
int stream_open(struct stream *stream, int folder, const char *name, int flags);
void stream_close(struct stream *stream);

/* Returns an enum packet_result or a negative errno value. */
int stream_next(struct stream *stream);

/* Play the last packet read of a trace stream. -EBADMSG, with no message, if it makes no sense. */
int stream_play_traced(const struct stream *stream, const struct catalog *catalog,
                       struct trace_consumer *consumer);

/* Call `visit` for each trace stream's file, in order of number, until it fails. */
int streams_visit_traces(int folder, int (*visit)(void *context, const char *name), void *context);
