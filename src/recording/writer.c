#include "recording/writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"
#include "recording/access.h"
#include "recording/folder.h"
#include "recording/layouts.h"
#include "recording/metadata.h"
#include "recording/pieces.h"

enum {
    PACKET_TARGET = 64 << 10,
    /* Room that is made for metadata before its size is known: this, and so much for each shape. */
    METADATA_GUESS = 16 << 10,
    SHAPE_GUESS = 1 << 10,
};
_Static_assert(PACKET_TARGET + EVENT_MAX <= PACKET_MAX, "any event fits an unfinished packet");

struct trace_file {
    off_t whole;                          /* bytes of whole packets in the file */
    uint64_t discarded, discarded_before; /* losses so far, and up to this piece */
};

struct writer {
    struct consumer consumer;
    struct trace_watcher *watchers;
    bool writes, in_pieces;
    struct folder folder;
    struct pieces pieces;
    int64_t epoch_offset;
    struct catalog catalog;

    /* Of the recording, or of its current piece. */
    int directory, fd;
    off_t whole;          /* bytes of whole packets in the file */
    uint64_t begin, last; /* times of the open packet's first event, and of the latest */
    uint64_t discarded;
    size_t described, metadata_bytes; /* shapes that are in the files */
    VEC(struct trace_file) traces;
    bool is_declared[EVENT_KINDS];
    size_t used;
    uint8_t packet[PACKET_MAX];
};

/* No earlier piece is removed for a recording that has not yet started. */
static int make_room(struct writer *w, uint64_t bytes)
{
    if (!w->in_pieces || !w->folder.committed || !pieces_make_room(&w->pieces, bytes))
        return 0;
    return fail(EIO, "%s: %s", w->folder.path, ownperf_error());
}

/* Fill in what the header has in common with all others, and add the packet to a stream's file. */
static int append(struct writer *w, int fd, off_t *whole, uint8_t *packet, size_t size)
{
    uint64_t cost = size + (*whole ? 0 : PIECE_FILE_COST);
    int err = make_room(w, cost);
    if (err)
        return err;
    struct packet_header *header = (struct packet_header *)packet;
    header->magic = CTF_MAGIC;
    header->ownperf_magic = OWNPERF_MAGIC;
    header->version = FORMAT_VERSION;
    header->content_bits = header->packet_bits = 8 * size;
    header->checksum = packet_checksum(packet, size);

    for (size_t done = 0; done < size;) {
        ssize_t n = pwrite(fd, packet + done, size - done, *whole + (off_t)done);
        if (n < 0 && errno != EINTR) {
            err = fail_errno("cannot write the recording %s", w->folder.path);
            /* Other CTF readers refuse a stream that ends inside a packet. */
            (void)!ftruncate(fd, *whole);
            return err;
        }
        done += n > 0 ? n : 0;
    }
    *whole += (off_t)size;
    w->pieces.current.bytes += cost;
    return 0;
}

static int write_packet(struct writer *w)
{
    struct packet_header header = {.begin = w->begin, .end = w->last, .discarded = w->discarded};
    memcpy(w->packet, &header, sizeof header);
    int err = append(w, w->fd, &w->whole, w->packet, w->used);
    if (!err)
        w->used = sizeof header;
    return err;
}

static int flush(struct consumer *self)
{
    struct writer *w = (struct writer *)self;
    return w->used > sizeof(struct packet_header) ? write_packet(w) : 0;
}

/* Whether a loss adds to the total of this stream, which CTF readers report. A thread's own stream
 * counts its lost traced events. */
static bool counts_as_discarded(const struct event_lost *lost)
{
    if (loss_topic(lost->what) == TOPIC_TRACING)
        return !lost->tid;
    return lost->what == LOSS_OF_SAMPLES || lost->what == LOSS_OF_SYSCALLS;
}

static int add_to_packet(struct writer *w, struct event event)
{
    if (event.time < w->last)
        event.time = w->last;
    /* An event stores only the low 32 bits of its time. */
    int err =
        w->used >= PACKET_TARGET || event.time - w->last > UINT32_MAX ? flush(&w->consumer) : 0;
    if (err)
        return err;

    if (w->used == sizeof(struct packet_header))
        w->begin = event.time;
    w->last = event.time;
    if (event.kind == EVENT_LOST && counts_as_discarded(&event.lost))
        w->discarded += event.lost.count;
    w->used += event_encode(&event, w->packet + w->used);
    return 0;
}

static int write_event(struct writer *w, struct event event)
{
    enum event_kind kind = event_stored_kind(&event);
    char types[LAYOUT_FIELDS_MAX + 1];
    struct event declaration;
    if (!w->is_declared[kind] && layout_declaration(kind, types, &declaration)) {
        int err = add_to_packet(w, declaration);
        if (err)
            return err;
    }
    w->is_declared[kind] = true;
    return add_to_packet(w, event);
}

static int list_file(struct writer *w, const char *name, off_t size)
{
    return size ? write_event(w, (struct event){EVENT_FILE, .file = {name, size}}) : 0;
}

/* Intel PT's files are written by others. */
static int list_kernel_files(struct writer *w)
{
    scoped_dir DIR *dir =
        dir_from_fd(openat(w->directory, KERNEL_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    /* A recorder that has changed its user may no longer look into the directory. */
    if (!dir && (errno == ENOENT || (errno == EACCES && !w->is_declared[EVENT_PT])))
        return 0;
    const struct dirent *entry;
    while (dir && (errno = 0, entry = readdir(dir))) {
        struct stat st;
        char name[sizeof KERNEL_FOLDER + sizeof entry->d_name];
        snprintf(name, sizeof name, KERNEL_FOLDER "/%s", entry->d_name);
        if (fstatat(w->directory, name, &st, 0))
            break;
        int err = S_ISREG(st.st_mode) ? list_file(w, name, st.st_size) : 0;
        if (err)
            return err;
    }
    return errno ? fail_errno("cannot list the files of the recording %s", w->folder.path) : 0;
}

/* So that a reader can tell when one of them is short or missing. */
static int list_files(struct writer *w)
{
    int err = list_kernel_files(w);
    for (size_t i = 0; !err && i < w->traces.count; i++) {
        char name[STREAM_NAME_MAX];
        snprintf(name, sizeof name, TRACE_PREFIX "%u", (unsigned)i);
        err = list_file(w, name, w->traces.at[i].whole);
    }
    return err;
}

static int accept_event(struct consumer *self, const struct event *event)
{
    struct writer *w = (struct writer *)self;
    /* Each piece defines all shapes again. */
    bool is_new =
        event->kind == EVENT_TRACEPOINT && !catalog_find(&w->catalog, event->tracepoint.id);
    int err = is_new ? catalog_add(&w->catalog, event) : 0;
    if (err || !w->writes)
        return err;
    if (event->kind == EVENT_END && (err = list_files(w)))
        return err;
    if ((err = write_event(w, *event)) || !w->in_pieces || event->kind != EVENT_BEGIN)
        return err;
    return write_event(
        w, (struct event){EVENT_PIECE, .piece = {w->pieces.current.number, w->pieces.first}});
}

/* The old file and the new are both there for a moment. */
static int update_metadata(struct writer *w)
{
    struct stat st;
    size_t more = (w->catalog.shapes.count - w->described) * SHAPE_GUESS;
    int err = make_room(w, w->metadata_bytes + METADATA_GUESS + more);
    if (err)
        return err;
    struct metadata metadata = {FORMAT_VERSION, w->epoch_offset, .catalog = &w->catalog};
    if ((err = metadata_write(w->directory, &metadata)))
        return fail(-err, "%s: %s", w->folder.path, ownperf_error());
    w->described = w->catalog.shapes.count;
    /* The piece already counts the old file, unless it has only just begun. */
    size_t counted = w->fd >= 0 ? w->metadata_bytes : 0;
    if (fstatat(w->directory, METADATA_FILE, &st, 0) == 0)
        w->metadata_bytes = st.st_size + PIECE_FILE_COST;
    w->pieces.current.bytes += w->metadata_bytes - counted;
    return 0;
}

static int create_files(struct writer *w)
{
    w->begin = w->last;
    w->epoch_offset = (int64_t)(clock_read(CLOCK_REALTIME) - clock_now());
    int err = update_metadata(w);
    if (err)
        return err;
    w->fd =
        openat(w->directory, EVENTS_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, PRIVATE_FILE);
    if (w->fd < 0)
        return fail_errno("cannot write the recording %s", w->folder.path);
    /* Readers count losses from one packet to the next, so the first is empty. */
    return write_packet(w);
}

static void close_files(struct writer *w)
{
    scope_close(&w->fd);
    if (w->in_pieces && w->directory >= 0)
        folder_unlock_and_close(w->directory);
    w->fd = w->directory = -1;
}

int writer_next_piece(struct writer *w)
{
    /* So that a reader can tell when the pieces after this one are missing. */
    int err = 0;
    if (w->fd >= 0)
        err = write_event(w, (struct event){EVENT_CONTINUED}) ?: write_packet(w);
    if (err)
        return err;
    close_files(w);
    memset(w->is_declared, 0, sizeof w->is_declared);
    w->whole = 0;
    w->discarded = 0;
    vec_each (file, &w->traces) {
        file->whole = 0;
        file->discarded_before = file->discarded;
    }
    if ((err = make_room(w, PIECE_FILE_COST)))
        return err;
    if ((w->directory = pieces_begin(&w->pieces)) < 0)
        return fail(-w->directory, "%s: %s", w->folder.path, ownperf_error());
    flock(w->directory, LOCK_EX | LOCK_NB);
    return create_files(w);
}

static struct writer *writer_new(bool writes, bool in_pieces)
{
    struct writer *w = calloc(1, sizeof *w);
    if (!w)
        return NULL;
    w->consumer = (struct consumer){accept_event, flush};
    w->writes = writes;
    w->in_pieces = in_pieces;
    w->fd = w->directory = -1;
    w->last = clock_now();
    w->used = sizeof(struct packet_header);
    return w;
}

int writer_open(const char *path, struct writer **writer)
{
    struct writer *w = writer_new(path, false);
    int err = w ? 0 : fail_memory();
    if (!err && path)
        err = folder_create(&w->folder, path, false);
    if (!err && path) {
        w->directory = w->folder.fd;
        err = create_files(w);
    }
    if (err)
        writer_close(take_ptr(w));
    *writer = w;
    return err;
}

int writer_open_pieces(const char *path, uint64_t budget, struct writer **writer)
{
    struct writer *w = writer_new(true, true);
    int err = w ? folder_create(&w->folder, path, true) : fail_memory();
    err = err ?: pieces_open(&w->pieces, w->folder.fd, budget);
    err = err ?: writer_next_piece(w);
    if (err)
        writer_close(take_ptr(w));
    *writer = w;
    return err;
}

void writer_allow_past(struct writer *writer)
{
    writer->last = 0;
}

struct consumer *writer_consumer(struct writer *writer)
{
    return &writer->consumer;
}

int writer_folder(const struct writer *writer)
{
    return writer->writes && !writer->in_pieces ? writer->folder.fd : -1;
}

const struct catalog *writer_catalog(const struct writer *writer)
{
    return &writer->catalog;
}

void writer_watch(struct writer *writer, struct trace_watcher *watcher)
{
    watcher->next = writer->watchers;
    writer->watchers = watcher;
}

/* The file is opened each time, since the descriptors may be the traced program's own. */
static int write_trace(struct writer *w, uint32_t number, uint8_t *packet, size_t size)
{
    int err = 0;
    if (w->described != w->catalog.shapes.count)
        err = update_metadata(w) ?: flush(&w->consumer);
    while (!err && w->traces.count <= number)
        err = vec_push(&w->traces, (struct trace_file){0});
    if (err)
        return err;

    char name[STREAM_NAME_MAX];
    snprintf(name, sizeof name, TRACE_PREFIX "%u", number);
    scoped_fd int fd =
        openat(w->directory, name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, PRIVATE_FILE);
    if (fd < 0)
        return fail_errno("cannot write the recording %s", w->folder.path);

    struct trace_file *file = &w->traces.at[number];
    if (!file->whole)
        access_follow_events(w->directory, fd);
    struct trace_packet *start = (struct trace_packet *)packet, empty = *start;
    file->discarded = start->header.discarded;
    start->header.discarded -= file->discarded_before;
    empty.header.discarded = 0;
    empty.header.end = empty.header.begin;
    /* Readers count losses from one packet to the next, so a file's first is empty. */
    if (!file->whole)
        err = append(w, fd, &file->whole, (uint8_t *)&empty, sizeof empty);
    return err ?: append(w, fd, &file->whole, packet, size);
}

int writer_append_trace(struct writer *w, uint32_t number, uint8_t *packet, size_t size)
{
    int err = w->writes ? write_trace(w, number, packet, size) : 0;
    struct stream view = {.header = *(struct packet_header *)packet};
    view.events = cursor_over(packet + sizeof view.header, size - sizeof view.header);
    for (struct trace_watcher *watcher = w->watchers; !err && watcher; watcher = watcher->next)
        err = watcher->accept(watcher, &view, &w->catalog);
    return err;
}

int writer_commit(struct writer *w)
{
    int err = w->in_pieces ? pieces_reveal(&w->pieces) : 0;
    return err || !w->writes || w->folder.committed ? err : folder_commit(&w->folder);
}

uint64_t writer_piece_bytes(const struct writer *w)
{
    return w->folder.committed ? w->pieces.current.bytes : 0;
}

void writer_close(struct writer *w)
{
    if (!w)
        return;
    close_files(w);
    pieces_close(&w->pieces);
    if (w->writes)
        folder_close(&w->folder);
    catalog_free(&w->catalog);
    vec_free(&w->traces);
    free(w);
}
