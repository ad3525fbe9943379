#include "recording/log.h"

#include "base/error.h"
#include "recording/format.h"

/* An event stores only the low 32 bits of its time. This byte, which is no event's kind, is
 * followed by all 64. */
enum {
    FULL_TIME = 0
};

enum {
    FIRST_BYTES = 32 << 10 /* of events that a log takes before it first grows */
};

int event_log_add(struct event_log *log, const struct event *event)
{
    /* With room for only one event of the greatest size, the second would have it all copied. */
    size_t used = log->bytes.count ?: FIRST_BYTES;
    int err = vec_reserve(&log->bytes, used + 1 + sizeof event->time + EVENT_MAX);
    if (err)
        return err;
    uint8_t *at = log->bytes.at + log->bytes.count;
    if (event->time - log->last > UINT32_MAX) {
        *at++ = FULL_TIME;
        at = mempcpy(at, &event->time, sizeof event->time);
    }
    log->last = event->time;
    log->bytes.count = at + event_encode(event, at) - log->bytes.at;
    return 0;
}

static bool take(struct cursor *in, struct event *event)
{
    struct cursor ahead = *in;
    if (cursor_read(&ahead, uint8_t) == FULL_TIME) {
        event->time = cursor_read(&ahead, uint64_t);
        *in = ahead;
    }
    return event_decode(in, event);
}

struct event event_log_at(const struct event_log *log, size_t offset)
{
    struct event event = {0};
    struct cursor in = cursor_over(log->bytes.at + offset, log->bytes.count - offset);
    take(&in, &event);
    return event;
}

int event_log_play(const struct event_log *log, struct consumer *consumer)
{
    struct event event = {0};
    struct cursor in = cursor_over(log->bytes.at, log->bytes.count);
    int err = 0;
    while (!err && cursor_left(&in))
        err = take(&in, &event) ? consumer->accept(consumer, &event) : -EBADMSG;
    return err == -EBADMSG ? fail(EBADMSG, "the profile holds an invalid event") : err;
}

void event_log_shrink(struct event_log *log)
{
    uint8_t *smaller = log->bytes.count ? realloc(log->bytes.at, log->bytes.count) : NULL;
    if (smaller) {
        log->bytes.at = smaller;
        log->bytes.room = log->bytes.count;
    }
}

void event_log_free(struct event_log *log)
{
    vec_free(&log->bytes);
    log->last = 0;
}
