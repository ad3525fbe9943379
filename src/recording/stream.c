#include "recording/stream.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scope.h"
#include "recording/metadata.h"

static bool has_magic(const struct packet_header *header)
{
    return header->magic == CTF_MAGIC && header->ownperf_magic == OWNPERF_MAGIC;
}

/* The version that the first packet states, or 0 if it is not ours. Keeps a shortage in *err. */
static long version_in_events(int folder, int *err)
{
    struct packet_header header;
    scoped_fd int fd = openat(folder, EVENTS_FILE, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, &header, sizeof header);
    if (size < 0)
        keep_shortage(err, errno);
    return size == sizeof header && has_magic(&header) ? header.version : 0;
}

static int cannot_read(const char *path)
{
    if (errno != EACCES)
        return fail_errno("cannot read %s", path);
    return fail(EACCES,
                "cannot read %s: %s. A recording is private to its owner, who can hand it over "
                "with chown -R, or export it.",
                path, strerror(EACCES));
}

int recording_open_root(const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 && errno == ENOENT)
        return fail(ENOENT, "there is no recording at %s. Make one: ownperf record -- COMMAND",
                    path);
    if (folder < 0 && errno == ENOTDIR)
        return fail(ENOTDIR,
                    "%s is not an ownperf recording: it is a file, and a recording is a "
                    "directory",
                    path);
    return folder < 0 ? cannot_read(path) : folder;
}

int recording_list_pieces(int root, const char *path, struct piece_list *pieces)
{
    int err = faccessat(root, EVENTS_FILE, F_OK, 0) ? pieces_list(root, pieces) : 0;
    return err ? fail(-err, "%s: %s", path, ownperf_error()) : 0;
}

/* What a piece says of its place in a run. */
struct piece_facts {
    uint32_t first; /* 0 in format 1, which does not tell */
    uint64_t begin, end;
};

/* Damage is left for whoever reads the piece to report. */
static int read_piece_facts(int root, uint32_t number, struct piece_facts *facts)
{
    char name[PIECE_NAME_MAX], path[PIECE_NAME_MAX + sizeof EVENTS_FILE];
    pieces_name(number, name);
    snprintf(path, sizeof path, "%s/" EVENTS_FILE, name);
    *facts = (struct piece_facts){0};
    scoped_free struct layouts *layouts = malloc(sizeof *layouts);
    if (!layouts)
        return fail_memory();
    layouts_init(layouts);

    scoped(stream_close) struct stream stream;
    int result = stream_open(&stream, root, path, O_RDONLY);
    while (!result && !facts->first && (result = stream_next(&stream)) == PACKET_READ) {
        struct event event = {.time = stream.header.begin};
        while (layouts_next(layouts, &stream.events, &event) > 0)
            if (event.kind == EVENT_BEGIN)
                facts->begin = event.time;
            else if (event.kind == EVENT_PIECE && event.piece.first <= number)
                facts->first = event.piece.first;
            else if (event.kind == EVENT_END)
                facts->end = event.time;
    }
    return result < 0 && result != -ENOENT ? result : 0;
}

int recording_first_piece(int root, const struct piece_list *pieces, uint32_t *first)
{
    const uint32_t *number = vec_last(&pieces->numbers);
    struct piece_facts later, earlier;
    int err = read_piece_facts(root, *number, &later);
    *first = later.first ?: *number;
    if (err || later.first)
        return err;
    /* Within a run, each piece begins at the nanosecond at which the one before it ends. */
    for (; number > pieces->numbers.at; later = earlier) {
        err = read_piece_facts(root, *--number, &earlier);
        if (err || (later.begin && earlier.end != later.begin))
            break;
        *first = earlier.first ?: *number;
        if (earlier.first)
            break;
    }
    return err;
}

int recording_open(int root, const char *name, const char *path, long *stated, bool *metadata_whole)
{
    scoped_fd int folder = openat(root, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || (faccessat(folder, METADATA_FILE, R_OK, 0) && errno == EACCES))
        return cannot_read(path);

    long version;
    int state = metadata_inspect(folder, &version), err = state < 0 ? state : 0;
    if (!version)
        version = version_in_events(folder, &err);
    if (err)
        return fail_reading(err, path);
    if (!version)
        return fail(EINVAL, "%s is not an ownperf recording: %s", path,
                    state == METADATA_FOREIGN ? "another program wrote its metadata"
                                              : "it has no ownperf metadata or events");
    if (version > FORMAT_VERSION)
        return fail(ENOTSUP,
                    "%s has format version %ld, which is newer than this ownperf reads (%d). "
                    "Upgrade ownperf.",
                    path, version, FORMAT_VERSION);
    *stated = version;
    *metadata_whole = state == METADATA_WHOLE;
    return take_fd(folder);
}

int stream_open(struct stream *stream, int folder, const char *name, int flags)
{
    struct stat st;
    *stream = (struct stream){.fd = openat(folder, name, flags | O_NONBLOCK | O_CLOEXEC)};
    if (stream->fd < 0 || fstat(stream->fd, &st))
        return fail_errno("cannot open the recording's file \"%s\"", name);
    stream->size = st.st_size;
    stream->class = is_trace_file(basename(name)) ? STREAM_TRACE : STREAM_EVENTS;
    stream->buffer = malloc(PACKET_MAX);
    return stream->buffer ? 0 : fail_memory();
}

void stream_close(struct stream *stream)
{
    if (stream->fd >= 0)
        close(stream->fd);
    free(stream->buffer);
}

static int read_at(struct stream *stream, size_t size, off_t offset)
{
    ssize_t got = pread(stream->fd, stream->buffer, size, offset);
    if (got < 0)
        return fail_errno("cannot read the recording");
    return (size_t)got == size ? 0 : fail(EIO, "the recording shrank while it was read");
}

/* A crash of the machine can leave zeros where the last writes should be. That is a cut, if
 * they run from `from` to the end of the file. */
static int classify_damage(struct stream *stream, off_t from)
{
    for (off_t at = from; at < stream->size; at += PACKET_MAX) {
        size_t size = stream->size - at < PACKET_MAX ? stream->size - at : PACKET_MAX;
        int err = read_at(stream, size, at);
        if (err)
            return err;
        for (size_t i = 0; i < size; i++)
            if (stream->buffer[i])
                return PACKET_CORRUPT;
    }
    return PACKET_CUT;
}

/* A packet that seems to run past the end of the file, yet has another after it, has a
 * damaged size. */
static int classify_too_long(struct stream *stream, size_t left)
{
    int err = read_at(stream, left, stream->offset);
    if (err)
        return err;
    size_t marks = offsetof(struct packet_header, checksum);
    bool another = memmem(stream->buffer + marks, left - marks, stream->buffer, marks);
    return another ? PACKET_CORRUPT : PACKET_CUT;
}

int stream_next(struct stream *stream)
{
    struct packet_header *header = &stream->header;
    size_t left = stream->size - stream->offset;
    if (left < sizeof *header)
        return left ? PACKET_CUT : PACKET_END;
    int err = read_at(stream, sizeof *header, stream->offset);
    if (err)
        return err;

    memcpy(header, stream->buffer, sizeof *header);
    size_t size = header->packet_bits / 8;
    if (!has_magic(header) || header->stream_id != stream->class || !header->version ||
        header->version > FORMAT_VERSION || header->content_bits != header->packet_bits ||
        size < sizeof *header || size > PACKET_MAX)
        return classify_damage(stream, stream->offset + offsetof(struct packet_header, begin));
    if (size > left)
        return classify_too_long(stream, left);

    if ((err = read_at(stream, size, stream->offset)))
        return err;
    if (header->checksum != packet_checksum(stream->buffer, size))
        return classify_damage(stream, stream->offset + (off_t)size - 16);

    stream->events = cursor_over(stream->buffer + sizeof *header, size - sizeof *header);
    stream->offset += (off_t)size;
    return PACKET_READ;
}

int stream_play_traced(const struct stream *stream, const struct catalog *catalog,
                       struct trace_consumer *consumer)
{
    struct cursor in = stream->events;
    struct traced event = {.time = stream->header.begin};
    event.pid = cursor_read(&in, uint32_t);
    event.tid = cursor_read(&in, uint32_t);
    while (cursor_left(&in)) {
        event.shape = catalog_find(catalog, cursor_read(&in, uint16_t));
        event.time += (uint32_t)(cursor_read(&in, uint32_t) - (uint32_t)event.time);
        if (!event.shape)
            return -EBADMSG;

        struct cursor rest = in;
        if (event.shape->varies)
            shape_skip(event.shape, &rest);
        event.size = event.shape->varies ? (size_t)(rest.at - in.at) : event.shape->size;
        event.fields = cursor_take(&in, event.size);
        int err = in.overrun || rest.overrun ? -EBADMSG : consumer->accept(consumer, &event);
        if (err)
            return err;
    }
    return in.overrun ? -EBADMSG : 0;
}

static int is_trace_entry(const struct dirent *entry)
{
    return is_trace_file(entry->d_name);
}

int streams_visit_traces(int folder, int (*visit)(void *context, const char *name), void *context)
{
    scoped_free struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, is_trace_entry, versionsort), err = 0;
    if (count < 0)
        return fail_errno("cannot list the recording's files");
    for (int i = 0; i < count; i++) {
        err = err ?: visit(context, entries[i]->d_name);
        free(entries[i]);
    }
    return err;
}
