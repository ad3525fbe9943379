#include "analysis/pt_index.h"

#include "base/error.h"
#include "base/search.h"

enum {
    TSC_BITS_DROPPED = 8 /* a packet holds only the low 56 */
};

static struct pt_track *track_of(const struct pt_index *x, uint32_t id)
{
    size_t place = map_get(&x->place_by_id, id);
    return place ? &x->tracks.at[place - 1] : NULL;
}

static int add_track(struct pt_index *x, struct pt_track track)
{
    track.previous = map_get(&x->place_by_tid, track.tid);
    int err = vec_push(&x->tracks, track);
    err = err ?: map_put(&x->place_by_tid, track.tid, x->tracks.count);
    if (!err && !track.untraced)
        err = map_put(&x->place_by_id, track.id, x->tracks.count);
    return err;
}

static int on_buffer(struct pt_index *x, const struct event *e)
{
    if (e->pt_buffer.shift > 32)
        return -EBADMSG;
    return add_track(x, (struct pt_track){e->pt_buffer.pid, e->pt_buffer.tid, .begin = e->time,
                                          .id = e->pt_buffer.id, .shift = e->pt_buffer.shift,
                                          .since = e->pt_buffer.since});
}

static int on_untraced(struct pt_index *x, const struct event *e)
{
    const char *reason = intern_printable(&x->strings, e->pt_untraced.reason);
    if (!reason)
        return fail_memory();
    return add_track(x, (struct pt_track){e->pt_untraced.pid, e->pt_untraced.tid, .begin = e->time,
                                          .untraced = reason});
}

static int on_data(struct pt_index *x, const struct event *e)
{
    struct pt_track *track = track_of(x, e->pt_data.buffer);
    if (!track)
        return -EBADMSG;
    track->bytes += e->pt_data.size;
    return vec_push(&track->chunks, (struct pt_chunk){e->pt_data.size, e->pt_data.checksum});
}

static int on_lost(struct pt_index *x, const struct event *e)
{
    struct pt_track *track = track_of(x, e->lost.buffer);
    const char *cause = intern_printable(&x->strings, e->lost.cause);
    if (!track || e->lost.to < e->lost.from)
        return -EBADMSG;
    if (!cause)
        return fail_memory();
    return vec_push(&track->losses, (struct pt_loss){track->bytes, e->lost.from, e->lost.to, cause,
                                                     e->lost.shift_needed});
}

static int on_clock(struct pt_index *x, const struct event *e)
{
    struct calibration_point point = {e->pt_clock.tsc, e->pt_clock.time};
    if (x->clocks.count &&
        (point.tick <= vec_last(&x->clocks)->tick || point.time <= vec_last(&x->clocks)->time))
        return 0;
    return vec_push(&x->clocks, point);
}

int pt_index_accept(struct pt_index *x, const struct event *e)
{
    /* A profile that joins a running recording has missed the beginning. */
    if (!x->recorded && e->kind != EVENT_PT)
        return 0;
    switch (e->kind) {
    case EVENT_PT:
        x->recorded = true;
        x->facts = *e;
        return 0;
    case EVENT_PT_CLOCK:
        return on_clock(x, e);
    case EVENT_PT_CODE:
        if (e->pt_code.size > UINT64_MAX - e->pt_code.address)
            return -EBADMSG;
        return vec_push(&x->code,
                        (struct pt_code){e->pt_code.kind, e->pt_code.address, e->pt_code.offset,
                                         e->pt_code.size, e->pt_code.checksum});
    case EVENT_PT_BUFFER:
        return on_buffer(x, e);
    case EVENT_PT_DATA:
        return on_data(x, e);
    case EVENT_LOST:
        return on_lost(x, e);
    case EVENT_PT_UNTRACED:
        return on_untraced(x, e);
    default:
        return 0;
    }
}

void pt_index_free(struct pt_index *x)
{
    vec_each (track, &x->tracks) {
        vec_free(&track->chunks);
        vec_free(&track->losses);
    }
    vec_free(&x->tracks);
    vec_free(&x->clocks);
    vec_free(&x->code);
    map_free(&x->place_by_tid);
    map_free(&x->place_by_id);
    intern_free(&x->strings);
}

const struct pt_track *pt_index_track(const struct pt_index *x, uint32_t tid, uint64_t time)
{
    size_t place = map_get(&x->place_by_tid, tid);
    while (place && x->tracks.at[place - 1].begin > time)
        place = x->tracks.at[place - 1].previous;
    return place ? &x->tracks.at[place - 1] : NULL;
}

uint64_t pt_index_time(const struct pt_index *x, uint64_t tsc)
{
    if (x->clocks.count < 2)
        return 0;
    const struct calibration_point *from = x->clocks.at, *to = vec_last(&x->clocks);
    tsc = from->tick + ((int64_t)((tsc - from->tick) << TSC_BITS_DROPPED) >> TSC_BITS_DROPPED);
    /* Beyond the readings, the line through the outermost two is the most exact. */
    while (tsc >= from->tick && tsc < to->tick && to - from > 1) {
        const struct calibration_point *middle = from + (to - from) / 2;
        if (tsc < middle->tick)
            to = middle;
        else
            from = middle;
    }
    return from->time + (uint64_t)((__int128)(int64_t)(tsc - from->tick) *
                                   (int64_t)(to->time - from->time) / (to->tick - from->tick));
}

const char *pt_track_untraced(const struct pt_track *track, uint64_t time)
{
    if (track && track->untraced)
        return track->untraced;
    return !track || time < track->since ? "the call began before the buffer opened" : NULL;
}

const struct pt_loss *pt_track_loss(const struct pt_track *track, uint64_t from, uint64_t to)
{
    size_t low = count_leading(i, track->losses.count, track->losses.at[i].to < from);
    return low < track->losses.count && track->losses.at[low].from <= to ? &track->losses.at[low]
                                                                         : NULL;
}
