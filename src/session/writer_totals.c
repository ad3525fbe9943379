#include "session/writer_totals.h"

#include <sys/socket.h>

#include "base/memory_stream.h"
#include "base/scope.h"
#include "recording/stream.h"

static int accept_event(struct consumer *self, const struct event *e)
{
    struct writer_totals *t = (struct writer_totals *)self;
    if (e->kind == EVENT_LOST && event_topic(e) == TOPIC_TRACING)
        *(e->lost.what == LOSS_BY_OVERWRITING ? &t->overwritten : &t->dropped) += e->lost.count;
    return t->next ? t->next->accept(t->next, e) : 0;
}

static int flush(struct consumer *self)
{
    const struct writer_totals *t = (struct writer_totals *)self;
    return t->next ? t->next->flush(t->next) : 0;
}

static int accept_packet(struct trace_watcher *self, const struct stream *packet,
                         const struct catalog *catalog)
{
    struct writer_totals *t =
        (struct writer_totals *)((char *)self - offsetof(struct writer_totals, watcher));
    return stream_play_traced(packet, catalog, &t->spans.consumer);
}

struct consumer *writer_totals_listen(struct writer_totals *t, struct writer *writer,
                                      struct consumer *next)
{
    t->consumer = (struct consumer){accept_event, flush};
    t->next = next;
    t->watcher.accept = accept_packet;
    spans_begin(&t->spans);
    writer_watch(writer, &t->watcher);
    return &t->consumer;
}

int writer_totals_send(const struct writer_totals *t, int socket)
{
    scoped_free char *text = NULL;
    size_t size;
    FILE *out = memory_stream_open(&text, &size);
    if (!out)
        return fail_memory();
    spans_write(&t->spans, out);
    if (fclose(out))
        return fail_memory();

    struct writer_totals_reply reply = {t->dropped, t->overwritten, size};
    if (send(socket, &reply, sizeof reply, MSG_NOSIGNAL) != sizeof reply)
        return 0;
    for (size_t done = 0; done < size;) {
        ssize_t sent = send(socket, text + done, size - done, MSG_NOSIGNAL);
        if (sent < 0)
            break;
        done += sent;
    }
    return 0;
}
