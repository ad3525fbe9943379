/* Deciding when a piece ends.
 *
 * No event falls between two pieces or into both. A piece ends at an eighth of the budget, or a
 * quarter in a burst. The piece being written is never removed, so a budget of a few MiB can be
 * passed for a moment by a burst of system calls, or by the definitions of thousands of
 * tracepoints. A piece that the user has made read-only or put a file in is spared, and leaves
 * the budget. In a piece that is read alone, a span that crosses a cut counts with its whole
 * duration if it ends there. */
#include "session/rotation.h"

#include <inttypes.h>

#include "recording/await_writer.h"
#include "session/recorder.h"

/* A piece is due to end at one share of `disk_bytes`, so that removing it loses little. */
enum {
    SHARES_IN_BUDGET = 8
};

#define DURATION_MIN (100 * NS_PER_MS)

static bool has_filled(const struct rotation *rotation, unsigned shares)
{
    const struct ownperf_recording *r = rotation->recording;
    uint64_t bytes = r->request.options.disk_bytes / SHARES_IN_BUDGET * shares;
    return bytes && writer_piece_bytes(r->request.writer) >= rotation->preamble + bytes;
}

static int next_piece(void *context)
{
    struct rotation *rotation = context;
    const struct output *out = &rotation->subscriber.out;
    return out->error ? fail(-out->error, "%s", out->message)
                      : writer_next_piece(rotation->recording->request.writer);
}

static int commit_piece(struct rotation *rotation)
{
    struct ownperf_recording *r = rotation->recording;
    struct output *out = &r->collector->out;
    SOURCES_NOTIFY(&r->sources, begin_piece, r->collector);
    output_flush(out);
    rotation->preamble = writer_piece_bytes(r->request.writer);
    return out->error ? fail(-out->error, "%s", out->message) : writer_commit(r->request.writer);
}

/* One drain of the trace buffers can be larger than the whole budget, so a cut cannot always wait
 * for its end. No pass is made here, in the middle of the sources' work. */
static int after_traced_packet(struct trace_watcher *self, const struct stream *packet,
                               const struct catalog *catalog)
{
    (void)packet, (void)catalog;
    struct rotation *rotation = (struct rotation *)self;
    struct ownperf_recording *r = rotation->recording;
    if (!has_filled(rotation, 2) || r->collector->out.error)
        return 0;
    recorder_report_time(r);
    fanout_leave(&r->fanout, &rotation->subscriber);
    int err = next_piece(rotation);
    if (err)
        return err;
    recorder_admit(r, &rotation->subscriber, rotation->subscriber.out.time);
    return commit_piece(rotation);
}

static int check_options(const struct ownperf_recording_options *o, const char *directory)
{
    if (!directory)
        return fail(EINVAL, "there is no recording to rotate. Name its directory with -o.");
    if (o->disk_bytes && o->disk_bytes < OWNPERF_DISK_BYTES_MIN)
        return fail(EINVAL, "the size on disk must be 1 MiB or more, not %" PRIu64 " bytes",
                    o->disk_bytes);
    if (o->piece_duration && o->piece_duration < DURATION_MIN)
        return fail(EINVAL, "a piece must last 100 ms or more, not %" PRIu64 " ns",
                    o->piece_duration);
    return 0;
}

int rotation_open(struct ownperf_recording *r, const char *directory)
{
    const struct ownperf_recording_options *o = &r->request.options;
    if (directory)
        await_writer(directory);
    if (!o->disk_bytes && !o->piece_duration)
        return writer_open(directory, &r->request.writer);
    int err = check_options(o, directory);
    err = err ?: writer_open_pieces(directory, o->disk_bytes, &r->request.writer);
    if (err)
        return err;
    r->rotation = (struct rotation){
        {after_traced_packet},
        r,
        .subscriber = {.consumer = writer_consumer(r->request.writer), .is_essential = true}};
    writer_watch(r->request.writer, &r->rotation.watcher);
    return 0;
}

void rotation_start(struct rotation *rotation)
{
    struct ownperf_recording *r = rotation->recording;
    if (r)
        fanout_join(&r->fanout, &rotation->subscriber, r->collector->out.time);
}

/* Nanoseconds until the piece should end. */
static uint64_t time_left(const struct rotation *rotation)
{
    const struct ownperf_recording *r = rotation->recording;
    uint64_t duration = r->request.options.piece_duration ?: UINT64_MAX;
    uint64_t elapsed = r->collector->out.time - rotation->subscriber.begin;
    return elapsed < duration && !has_filled(rotation, 1) ? duration - elapsed : 0;
}

bool rotation_is_due(const struct rotation *rotation)
{
    const struct ownperf_recording *r = rotation->recording;
    return r && writer_piece_bytes(r->request.writer) && !time_left(rotation);
}

uint64_t rotation_check(struct rotation *rotation)
{
    struct ownperf_recording *r = rotation->recording;
    if (!r || !writer_piece_bytes(r->request.writer))
        return UINT64_MAX;
    struct output *out = &r->collector->out;
    /* So that traced events go into the piece that has their samples. It may make the cut. */
    if (!time_left(rotation))
        sources_poll(&r->sources, true);
    if (!time_left(rotation) && !out->error) {
        int err = recorder_renew(r, &rotation->subscriber, next_piece, rotation);
        output_failed(out, err ?: commit_piece(rotation));
    }
    return time_left(rotation);
}
