/* Repairing a recording: each stream is trimmed to its last good packet, with what is cut off kept
 * aside, and missing metadata is written anew. */
#include <fcntl.h>
#include <ownperf/recording.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/options.h"
#include "base/scope.h"
#include "recording/access.h"
#include "recording/await_writer.h"
#include "recording/folder.h"
#include "recording/metadata.h"
#include "recording/stream.h"

static int set_aside(int folder, const char *name, const struct stream *stream)
{
    char path[128];
    snprintf(path, sizeof path, TRIMMED_FOLDER "/%s-from-%lld", name, (long long)stream->offset);
    if (mkdirat(folder, TRIMMED_FOLDER, PRIVATE_FOLDER) && errno != EEXIST)
        return fail_errno("cannot save the damaged part as %s", path);
    scoped_fd int out =
        openat(folder, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, PRIVATE_FILE);
    for (off_t at = stream->offset; at < stream->size;)
        if (out < 0 || sendfile(out, stream->fd, &at, stream->size - at) <= 0)
            return fail_errno("cannot save the damaged part as %s", path);
    return 0;
}

struct repair {
    int folder;
    struct ownperf_repair *done;
    int64_t epoch_offset;
    struct catalog catalog;
    struct layouts layouts;
};

static void repair_free(struct repair *r)
{
    scope_close(&r->folder);
    catalog_free(&r->catalog);
}

static int ignore(struct trace_consumer *self, const struct traced *event)
{
    (void)self, (void)event;
    return 0;
}

/* Learn what the metadata needs. A trace packet is of no use without its definitions. */
static int check_packet(struct repair *r, struct stream *stream)
{
    if (stream->class == STREAM_TRACE)
        return stream_play_traced(stream, &r->catalog, &(struct trace_consumer){ignore});

    struct event event = {.time = stream->header.begin};
    size_t known = r->catalog.shapes.count;
    int err = 0;
    while (!err && layouts_next(&r->layouts, &stream->events, &event) > 0)
        if (event.kind == EVENT_BEGIN)
            r->epoch_offset = (int64_t)(event.begin.unix_time - event.time);
        else if (event.kind == EVENT_TRACEPOINT && !catalog_find(&r->catalog, event.tracepoint.id))
            err = catalog_add(&r->catalog, &event);
    /* A packet that is trimmed takes all its definitions with it. */
    while (err && r->catalog.shapes.count > known)
        free(r->catalog.shapes.at[--r->catalog.shapes.count]);
    return err;
}

static int trim(void *context, const char *name)
{
    struct repair *r = context;
    scoped(stream_close) struct stream stream;
    int result = stream_open(&stream, r->folder, name, O_RDWR);
    off_t good = 0;
    while (!result && (result = stream_next(&stream)) == PACKET_READ &&
           !(result = check_packet(r, &stream)))
        good = stream.offset;
    if (result < 0 && result != -EBADMSG)
        return result;

    stream.offset = good;
    r->done->bytes_kept += good;
    r->done->bytes_trimmed += stream.size - good;
    if (result == PACKET_END)
        return 0;
    if ((result = set_aside(r->folder, name, &stream)))
        return result;
    return ftruncate(stream.fd, good) ? fail_errno("cannot trim \"%s\"", name) : 0;
}

static int rewrite_metadata(const struct repair *r, long version)
{
    bool is_newer = r->layouts.unknown_events;
    for (int kind = 0; kind < EVENT_KINDS; kind++)
        is_newer |= *r->layouts.of[kind].unknown != '\0';
    if (is_newer)
        return fail(ENOTSUP, "only a newer ownperf can describe its events. Upgrade ownperf.");
    r->done->metadata_rewritten = true;
    return metadata_write(r->folder,
                          &(struct metadata){version, r->epoch_offset, &r->catalog, &r->layouts});
}

static int repair_part(int root, const char *name, const char *path, struct ownperf_repair *done)
{
    long version = 0;
    bool metadata_whole = false;
    scoped(repair_free) struct repair r = {
        recording_open(root, name, path, &version, &metadata_whole), .done = done};
    if (r.folder < 0)
        return r.folder;
    if (folder_in_use(r.folder))
        return fail(EBUSY, "%s is still being recorded. Repair it once that has ended.", path);

    layouts_init(&r.layouts);
    int err = trim(&r, EVENTS_FILE);
    err = err ?: streams_visit_traces(r.folder, trim, &r);
    if (!err && !metadata_whole)
        err = rewrite_metadata(&r, version);
    if (done->bytes_trimmed)
        access_even_out(r.folder);
    return err ? fail(-err, "%s: %s", path, ownperf_error()) : 0;
}

int ownperf_recording_repair(const char *directory, struct ownperf_repair *result)
{
    struct ownperf_repair done = {0};
    scoped(piece_list_free) struct piece_list pieces = {0};
    await_writer(directory);
    scoped_fd int root = recording_open_root(directory);
    int err = root < 0 ? root : recording_list_pieces(root, directory, &pieces);
    if (!err && !pieces.numbers.count)
        err = repair_part(root, ".", directory, &done);
    /* The newest goes first, since it is the one that may be in use. */
    for (size_t i = pieces.numbers.count; !err && i--;) {
        char name[PIECE_NAME_MAX], path[PATH_MAX];
        pieces_name(pieces.numbers.at[i], name);
        snprintf(path, sizeof path, "%s/%s", directory, name);
        err = repair_part(root, name, path, &done);
    }
    return err || !result ? err : options_fill(result, &done, sizeof done);
}
