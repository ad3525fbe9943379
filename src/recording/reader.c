#include "recording/reader.h"
#include "recording/await_writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scope.h"
#include "recording/format1.h"
#include "recording/layouts.h"
#include "recording/pieces.h"
#include "recording/splice.h"
#include "recording/stream.h"

/* A stream, with the size that it had when the recording was opened. */
struct file {
    uint32_t part;
    char name[STREAM_NAME_MAX];
    off_t size;
};

/* A directory of streams: the recording, or one of its pieces. */
struct part {
    char name[PIECE_NAME_MAX]; /* "." for the recording itself */
    uint32_t piece;            /* its number, or 0 */
    long version;
    bool was_trimmed;
    struct file events;
};

struct reader {
    char *path;
    int root;
    VEC(struct part) parts;
    VEC(struct file) traces;
    struct catalog catalog;
    struct event_log log; /* in place of a folder */
    char missing[ERROR_TEXT_MAX];
};

/* One pass over some of the files. */
struct pass {
    struct consumer *consumer;
    struct trace_consumer *trace_consumer;
    const struct ownperf_progress *progress;
    double done, total;
    struct layouts *layouts;
    bool is_piece, has_ended, is_continued; /* of the part in hand */
};

/* The first finding is kept: one is enough to show that the recording is not whole. */
__attribute__((format(printf, 2, 3))) static void note_missing(struct reader *r, const char *format,
                                                               ...)
{
    if (*r->missing)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(r->missing, sizeof r->missing, format, args);
    va_end(args);
}

/* Paths for messages, and for use with `root`. */
struct path {
    char text[ERROR_TEXT_MAX / 4];
};

static struct path joined(const char *first, const char *second)
{
    struct path path;
    bool is_one = !strcmp(first, ".") || !strcmp(second, ".");
    snprintf(path.text, sizeof path.text, "%s%s%s", strcmp(first, ".") ? first : second,
             is_one ? "" : "/", is_one ? "" : second);
    return path;
}

static struct path path_of(const struct reader *r, const struct file *file)
{
    return joined(r->parts.at[file->part].name, file->name);
}

/* Fill in `file` for a stream of the part that was added last. */
static int note_size(const struct reader *r, const char *name, struct file *file)
{
    struct stat st;
    file->part = r->parts.count - 1;
    snprintf(file->name, sizeof file->name, "%s", name);
    struct path path = path_of(r, file);
    if (fstatat(r->root, path.text, &st, 0))
        return fail_errno("%s: cannot open the recording's file \"%s\"", r->path, path.text);
    file->size = st.st_size;
    return 0;
}

static int add_trace(void *context, const char *name)
{
    struct reader *r = context;
    struct file file;
    int err = note_size(r, name, &file);
    return err ?: vec_push(&r->traces, file);
}

static int add_part(struct reader *r, uint32_t piece)
{
    struct part part = {".", .piece = piece};
    if (piece)
        pieces_name(piece, part.name);
    struct path shown = joined(r->path, part.name);
    bool metadata_whole = false;
    scoped_fd int folder =
        recording_open(r->root, part.name, shown.text, &part.version, &metadata_whole);
    if (folder < 0)
        return folder;
    if (!metadata_whole)
        return fail(EBADMSG,
                    "%s is corrupt: its metadata is cut or missing. Run: ownperf repair %s",
                    shown.text, r->path);
    part.was_trimmed = faccessat(folder, TRIMMED_FOLDER, F_OK, 0) == 0;
    int err = vec_push(&r->parts, part);
    /* In this order, so that all that these packets use has been defined. */
    err = err ?: streams_visit_traces(folder, add_trace, r);
    return err ?: note_size(r, EVENTS_FILE, &vec_last(&r->parts)->events);
}

/* A buffer's stream goes on from piece to piece. */
static int compare_traces(const void *a, const void *b)
{
    const struct file *x = a, *y = b;
    return strverscmp(x->name, y->name) ?: COMPARE(x->part, y->part);
}

static void note_missing_pieces(struct reader *r, uint32_t first, uint32_t last)
{
    const char *cause = r->parts.count ? "" : ", as when --max-size has removed the oldest";
    if (first == last)
        note_missing(r, "piece %u is gone%s", first, cause);
    else
        note_missing(r, "pieces %u to %u are gone%s", first, last, cause);
}

int reader_open(const char *path, struct reader **reader)
{
    struct reader *r = *reader = calloc(1, sizeof *r);
    if (!r)
        return fail_memory();
    await_writer(path);
    if ((r->root = recording_open_root(path)) < 0)
        return r->root;
    if (!(r->path = strdup(path)))
        return fail_memory();

    scoped(piece_list_free) struct piece_list pieces = {0};
    uint32_t expected = 0;
    int err = recording_list_pieces(r->root, path, &pieces);
    if (err || !pieces.numbers.count)
        return err ?: add_part(r, 0);
    if ((err = recording_first_piece(r->root, &pieces, &expected)))
        return fail(-err, "%s: %s", path, ownperf_error());
    vec_each (number, &pieces.numbers) {
        if (*number < expected)
            continue;
        if (*number > expected)
            note_missing_pieces(r, expected, *number - 1);
        if ((err = add_part(r, *number)))
            return err;
        expected = *number + 1;
    }
    vec_sort(&r->traces, compare_traces);
    return 0;
}

int reader_adopt(struct event_log *log, struct reader **reader)
{
    struct reader *r = *reader = calloc(1, sizeof *r);
    if (!r)
        return fail_memory();
    r->root = -1;
    r->log = *log;
    *log = (struct event_log){0};
    event_log_shrink(&r->log);
    return 0;
}

void reader_close(struct reader *r)
{
    if (!r)
        return;
    scope_close(&r->root);
    vec_free(&r->parts);
    vec_free(&r->traces);
    catalog_free(&r->catalog);
    event_log_free(&r->log);
    free(r->path);
    free(r);
}

static int check_listed_file(struct reader *r, const struct part *part, const struct event *e)
{
    struct stat st;
    struct path path = joined(part->name, e->file.name);
    if (fstatat(r->root, path.text, &st, 0) == 0) {
        if ((uint64_t)st.st_size < e->file.size)
            note_missing(r, "its file \"%s\" has only %lld of %" PRIu64 " bytes", path.text,
                         (long long)st.st_size, e->file.size);
    } else if (errno == ENOENT || errno == ENOTDIR) {
        note_missing(r, "its file \"%s\" is gone", path.text);
    } else {
        return fail_errno("cannot read the recording's file \"%s\"", path.text);
    }
    return 0;
}

static int play_event(struct reader *r, const struct part *part, const struct event *event,
                      struct pass *pass)
{
    if (event->kind == EVENT_FILE)
        return check_listed_file(r, part, event);
    if (event->kind == EVENT_CONTINUED) {
        pass->is_continued = true;
        return 0;
    }
    pass->is_piece |= event->kind == EVENT_PIECE;
    pass->has_ended |= event->kind == EVENT_END;
    if (event->kind == EVENT_TRACEPOINT && !catalog_find(&r->catalog, event->tracepoint.id)) {
        int err = catalog_add(&r->catalog, event);
        if (err)
            return err;
    }
    return pass->consumer->accept(pass->consumer, event);
}

static int play_packet(struct reader *r, const struct file *file, struct stream *stream,
                       struct pass *pass)
{
    if (!pass->consumer)
        return stream_play_traced(stream, &r->catalog, pass->trace_consumer);

    struct event event = {.time = stream->header.begin};
    int result;
    while ((result = layouts_next(pass->layouts, &stream->events, &event)) > 0)
        if ((result = play_event(r, &r->parts.at[file->part], &event, pass)))
            break;
    return result;
}

static int play_file(struct reader *r, const struct file *file, struct pass *pass)
{
    struct path path = path_of(r, file);
    scoped(stream_close) struct stream stream;
    int err = stream_open(&stream, r->root, path.text, O_RDONLY);
    if (stream.size > file->size)
        stream.size = file->size;
    while (!err) {
        long long offset = stream.offset;
        int result = stream_next(&stream);
        if (result == PACKET_CUT && pass->trace_consumer)
            note_missing(r, "its file \"%s\" is cut off at byte %lld", path.text, offset);
        if (result == PACKET_END || result == PACKET_CUT)
            return 0;
        err = result == PACKET_READ ? play_packet(r, file, &stream, pass) : result;
        if (result == PACKET_CORRUPT || (err == -EBADMSG && pass->trace_consumer))
            return fail(EBADMSG,
                        "%s is corrupt: the packet at byte %lld of \"%s\" is damaged. "
                        "To keep what precedes it, run: ownperf repair %s",
                        r->path, offset, path.text, r->path);
        if (err == -ECANCELED)
            return err;
        if (err == -EBADMSG)
            return fail(EBADMSG, "%s is corrupt: the packet at byte %lld holds an invalid event",
                        joined(r->path, r->parts.at[file->part].name).text, offset);
        pass->done += (double)(stream.offset - offset);
        progress_report(pass->progress, pass->consumer ? "reading" : "reading traces", pass->done,
                        pass->total);
    }
    return fail(-err, "%s: %s", r->path, ownperf_error());
}

static int play_part(struct reader *r, const struct part *part, struct pass *pass)
{
    layouts_init(pass->layouts);
    pass->has_ended = pass->is_continued = false;
    int err = play_file(r, &part->events, pass);
    if (err)
        return err;

    bool is_last = part == vec_last(&r->parts);
    if (!is_last && !pass->has_ended)
        note_missing(r, "piece %u is cut off", part->piece);
    if (is_last && part->piece && pass->is_continued)
        note_missing(r, "the pieces after number %u are gone, or not yet written", part->piece);
    if (pass->layouts->unknown_events)
        note_missing(r,
                     "%" PRIu64 " events are of kinds that only a newer ownperf knows. Upgrade "
                     "ownperf to see them",
                     pass->layouts->unknown_events);
    /* The end of a recording in format 1 lists no files, so these two are the only signs there. */
    if (part->was_trimmed && pass->has_ended)
        note_missing(r, "`ownperf repair` has trimmed it");
    if (part->version == 1 && pass->has_ended && r->catalog.shapes.count && !r->traces.count &&
        !pass->is_piece)
        note_missing(r, "its files of traced events are gone");
    return 0;
}

int reader_play(struct reader *r, struct consumer *consumer,
                const struct ownperf_progress *progress)
{
    if (r->root < 0)
        return event_log_play(&r->log, consumer);
    scoped_free struct layouts *layouts = malloc(sizeof *layouts);
    if (!layouts)
        return fail_memory();
    scoped(splice_free) struct splice splice = {{splice_accept}, .to = consumer};
    if (r->parts.count > 1)
        consumer = &splice.consumer;
    scoped(format1_free) struct format1_upgrade upgrade = {{format1_accept}, .to = consumer};
    struct pass pass = {.progress = progress, .layouts = layouts};
    vec_each (part, &r->parts)
        pass.total += (double)part->events.size;
    int err = 0;
    vec_each (part, &r->parts) {
        pass.consumer = part->version == 1 ? &upgrade.consumer : consumer;
        splice.is_last_piece = part == vec_last(&r->parts);
        err = err ?: play_part(r, part, &pass);
    }
    return err;
}

int reader_play_traced(struct reader *r, struct trace_consumer *consumer,
                       const struct ownperf_progress *progress)
{
    struct pass pass = {.trace_consumer = consumer, .progress = progress};
    int err = 0;
    vec_each (file, &r->traces)
        pass.total += (double)file->size;
    vec_each (file, &r->traces)
        err = err ?: play_file(r, file, &pass);
    return err;
}

const char *reader_missing(const struct reader *r)
{
    return *r->missing ? r->missing : NULL;
}

bool reader_is_of_pieces(const struct reader *r)
{
    return r->parts.count && r->parts.at[0].piece;
}

const struct catalog *reader_catalog(const struct reader *r)
{
    return &r->catalog;
}

const char *reader_path(const struct reader *r)
{
    return r->path;
}
