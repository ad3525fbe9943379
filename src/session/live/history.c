#include "session/live/history.h"

#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "recording/splice.h"
#include "recording/writer.h"

enum {
    BYTES_MAX = 32 << 20
};

/* The newest period always stays. */
static void drop_oldest(struct history *h)
{
    uint64_t end = vec_last(&h->periods)->log.last;
    size_t gone = 0;
    for (; gone + 1 < h->periods.count; gone++) {
        if (h->bytes <= BYTES_MAX && end - h->periods.at[gone + 1].begin < h->length)
            break;
        h->bytes -= h->periods.at[gone].log.bytes.count;
        event_log_free(&h->periods.at[gone].log);
    }
    h->periods.count -= gone;
    memmove(h->periods.at, h->periods.at + gone, h->periods.count * sizeof *h->periods.at);
}

int history_add(struct history *h, const struct event_log *log, uint64_t begin)
{
    size_t size = log->bytes.count;
    struct past_period period = {{{malloc(size), size, size}, log->last}, begin};
    if (!period.log.bytes.at)
        return fail_memory();
    memcpy(period.log.bytes.at, log->bytes.at, size);

    pthread_mutex_lock(&h->lock);
    int err = vec_push(&h->periods, period);
    if (err) {
        event_log_free(&period.log);
    } else {
        h->bytes += size;
        drop_oldest(h);
    }
    pthread_mutex_unlock(&h->lock);
    return err;
}

static int write_periods(const struct history *h, struct writer *writer)
{
    struct consumer *out = writer_consumer(writer);
    scoped(splice_free) struct splice splice = {{splice_accept}, .to = out};
    if (!h->periods.count)
        return fail(ENODATA, "there is nothing to save until the first period has ended");
    vec_each (period, &h->periods) {
        splice.is_last_piece = period == vec_last(&h->periods);
        int err = event_log_play(&period->log, &splice.consumer);
        if (err)
            return err;
    }
    return out->flush(out);
}

int history_save(struct history *h, const char *directory)
{
    struct writer *writer;
    int err = writer_open(directory, &writer);
    if (err)
        return err;
    writer_allow_past(writer);
    pthread_mutex_lock(&h->lock);
    err = write_periods(h, writer);
    pthread_mutex_unlock(&h->lock);
    if (!err)
        err = writer_commit(writer);
    writer_close(writer);
    return err;
}

void history_free(struct history *h)
{
    vec_each (period, &h->periods)
        event_log_free(&period->log);
    vec_free(&h->periods);
}
