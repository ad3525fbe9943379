#include "recording/trace_writer.h"

_Static_assert(TRACE_PACKET_TARGET + (65 << 10) <= PACKET_MAX, "any event fits an open packet");

static struct trace_stream *selected(struct trace_writer *w)
{
    return &w->streams.at[w->selected - 1];
}

int trace_writer_flush(struct trace_writer *w)
{
    if (!w->used)
        return 0;
    struct trace_stream *stream = selected(w);
    size_t size = w->used;
    w->used = 0;
    w->packet.header.stream_id = STREAM_TRACE;
    w->packet.header.end = stream->last = w->last;
    w->packet.header.discarded = stream->discarded;
    memcpy(w->buffer, &w->packet, sizeof w->packet);
    return writer_append_trace(w->writer, w->selected - 1, w->buffer, size);
}

int trace_writer_new_packet(struct trace_writer *w, uint64_t time)
{
    int err = trace_writer_flush(w);
    w->packet.header.begin = w->last = time > w->last ? time : w->last;
    w->used = sizeof w->packet;
    return err;
}

static int find_stream(struct trace_writer *w, uint32_t *stream, uint64_t time)
{
    size_t i = 0;
    while (i < w->streams.count && (w->streams.at[i].in_use || w->streams.at[i].last > time))
        i++;
    int err = i < w->streams.count ? 0 : vec_push(&w->streams, (struct trace_stream){0});
    if (err)
        return err;
    w->streams.at[i].in_use = true;
    *stream = i + 1;
    return 0;
}

int trace_writer_select(struct trace_writer *w, uint32_t *stream, uint32_t pid, uint32_t tid,
                        uint64_t time)
{
    if (*stream && *stream == w->selected && pid == w->packet.pid && tid == w->packet.tid)
        return 0;
    int err = trace_writer_flush(w);
    if (!err && !*stream)
        err = find_stream(w, stream, time);
    if (err)
        return err;
    w->selected = *stream;
    w->packet.pid = pid;
    w->packet.tid = tid;
    w->last = selected(w)->last = selected(w)->last ?: time;
    return 0;
}

int trace_writer_discard(struct trace_writer *w, uint64_t count, uint64_t time)
{
    int err = trace_writer_new_packet(w, time);
    selected(w)->discarded += count;
    return err ?: trace_writer_flush(w);
}

void trace_writer_release(struct trace_writer *w, uint32_t stream)
{
    if (stream)
        w->streams.at[stream - 1].in_use = false;
}

void trace_writer_free(struct trace_writer *w)
{
    vec_free(&w->streams);
}
