#include "sources/perf_data/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/scope.h"
#include "os/clock.h"
#include "os/registers.h"

enum {
    FEATURE_BUILD_ID = 2,
    FEATURE_HOSTNAME = 3,
    FEATURE_OSRELEASE = 4,
    FEATURE_ARCH = 6,
    FEATURE_EVENT_DESC = 12,
    FEATURE_DIR_FORMAT = 24,
    FEATURE_COUNT = 256,
};

enum {
    RECORD_MAX = 1 << 16,
    MISC_BUILD_ID_SIZE = 1 << 15,
    /* These keep a damaged file from taking much memory. */
    SECTION_MAX = 64 << 20,
    EVENTS_MAX = 1 << 14,
    IDS_MAX = 1 << 22,
};

struct section {
    uint64_t offset, size;
};

struct file_header {
    char magic[8];
    uint64_t size; /* in pipe mode the header ends here */
    uint64_t attr_size;
    struct section attrs, data, event_types;
    uint64_t features[FEATURE_COUNT / 64];
};

/* One reading of the records. */
struct reading {
    struct perf_data *file;
    perf_data_visit_fn *visit;
    void *context;
    uint8_t body[RECORD_MAX];
    /* All compressed records make one stream, in which a record may span two of them. */
    ZSTD_DStream *decoder;
    size_t unpacked_size;
    uint8_t unpacked[2 * RECORD_MAX];
};

static int refuse_threads(void)
{
    return fail(ENOTSUP, "it is a directory or a part of one, as `perf record --threads` writes. "
                         "Name a single file, recorded without that option.");
}

static int check_section(const struct perf_data *file, struct section section)
{
    if (section.offset <= file->size && section.size <= file->size - section.offset)
        return 0;
    return fail(EBADMSG,
                "it is cut off after %" PRIu64 " bytes. Copy it again, or see whether the disk "
                "was full.",
                file->size);
}

static int seek(struct perf_data *file, uint64_t offset)
{
    return fseek(file->stream, (long)offset, SEEK_SET) ? fail_errno("cannot read it") : 0;
}

/* The stream must be at the section already. */
static int read_here(struct perf_data *file, struct section section, void *out)
{
    int err = check_section(file, section);
    if (err || fread(out, 1, section.size, file->stream) == section.size)
        return err;
    return ferror(file->stream) ? fail_errno("cannot read it")
                                : fail(EBADMSG, "it was cut off while it was being read");
}

static int read_at(struct perf_data *file, struct section section, void *out)
{
    int err = check_section(file, section);
    if (!err)
        err = seek(file, section.offset);
    return err ?: read_here(file, section, out);
}

/* The caller frees *bytes, also after a failure. */
static int load(struct perf_data *file, struct section section, void **bytes)
{
    int err = check_section(file, section);
    if (err)
        return err;
    if (section.size > SECTION_MAX)
        return perf_data_damaged("a part of its header is larger than 64 MiB");
    *bytes = malloc(section.size + 1);
    return *bytes ? read_at(file, section, *bytes) : fail_memory();
}

/* Events */

/* Another version of perf has a shorter or longer attr than ours. */
static int add_event(struct perf_data *file, struct cursor attr, struct cursor ids)
{
    if (cursor_left(&attr) < PERF_ATTR_SIZE_VER0)
        return perf_data_damaged("an event's description is too short");
    if (file->events.count == EVENTS_MAX ||
        file->event_by_id.count + cursor_left(&ids) / sizeof(uint64_t) > IDS_MAX)
        return perf_data_damaged("it describes too many events");

    struct perf_data_event event = {0};
    cursor_copy(&attr, &event.attr, MIN(cursor_left(&attr), sizeof event.attr));
    snprintf(event.name, sizeof event.name, "event-%zu", file->events.count + 1);
    int err = vec_push(&file->events, event);
    while (!err && cursor_left(&ids) >= sizeof(uint64_t))
        err = map_put(&file->event_by_id, cursor_read(&ids, uint64_t), file->events.count);
    return err;
}

/* Each is an attr, and then the section that holds its IDs. */
static int read_events(struct perf_data *file, const struct file_header *header)
{
    if (header->attr_size < sizeof(struct section) || header->attrs.size < header->attr_size)
        return perf_data_damaged("it describes no event");
    scoped_free void *bytes = NULL;
    int err = load(file, header->attrs, &bytes);
    if (err)
        return err;

    struct cursor in = cursor_over(bytes, header->attrs.size);
    size_t attr_size = header->attr_size - sizeof(struct section);
    while (!err && cursor_left(&in) >= header->attr_size) {
        struct cursor attr = cursor_over(cursor_take(&in, attr_size), attr_size);
        struct section section = cursor_read(&in, struct section);
        scoped_free void *ids = NULL;
        err = load(file, section, &ids);
        if (!err)
            err = add_event(file, attr, cursor_over(ids, section.size));
    }
    return err;
}

static int take_attr_record(struct perf_data *file, struct cursor in)
{
    struct cursor start = in;
    cursor_take(&start, offsetof(struct perf_event_attr, size));
    uint32_t size = cursor_read(&start, uint32_t);
    const void *attr = cursor_take(&in, size);
    if (!attr)
        return perf_data_damaged("an event's description is too long");
    return add_event(file, cursor_over(attr, size), in);
}

/* Features */

/* A feature's string is a length, and so many bytes of text and NULs. */
static void take_string(struct cursor *in, char *out, size_t room)
{
    uint32_t length = cursor_read(in, uint32_t);
    const char *text = cursor_take(in, length);
    if (text && length && *text)
        snprintf(out, room, "%.*s", (int)MIN(length, room - 1), text);
}

static void take_event_names(struct perf_data *file, struct cursor *in)
{
    uint32_t count = cursor_read(in, uint32_t), attr_size = cursor_read(in, uint32_t);
    for (size_t i = 0; i < count && i < file->events.count; i++) {
        cursor_take(in, attr_size);
        uint32_t id_count = cursor_read(in, uint32_t);
        take_string(in, file->events.at[i].name, sizeof file->events.at[i].name);
        cursor_take(in, id_count * sizeof(uint64_t));
    }
}

struct perf_data_build_id *perf_data_build_id(const struct perf_data *file, const char *path)
{
    const char *known = intern_find(&file->paths, path);
    return known ? &file->build_ids.at[intern_number(known)] : NULL;
}

static int take_build_id(struct perf_data *file, uint16_t misc, struct cursor in)
{
    struct perf_data_build_id id = {0};
    cursor_take(&in, sizeof(uint32_t)); /* which machine, if there are guests */
    cursor_copy(&in, id.bytes, sizeof id.bytes);
    id.size = (uint8_t)cursor_read(&in, uint32_t);
    const char *path = cursor_string(&in);
    if (!(misc & MISC_BUILD_ID_SIZE)) {
        /* Before Linux 5.11, perf filled a shorter ID up with zeros. */
        for (id.size = sizeof id.bytes; id.size > 8; id.size -= 4)
            if (memcmp(id.bytes + id.size - 4, "\0\0\0", 4) != 0)
                break;
    }
    if (in.overrun || id.size > sizeof id.bytes)
        return perf_data_damaged("a build ID makes no sense");
    unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
    if (!id.size || (mode != PERF_RECORD_MISC_KERNEL && mode != PERF_RECORD_MISC_USER))
        return 0;

    struct perf_data_build_id *known = perf_data_build_id(file, path);
    if (known) {
        known->is_ambiguous |=
            known->size != id.size || memcmp(known->bytes, id.bytes, id.size) != 0;
        return 0;
    }
    if (vec_push(&file->build_ids, id) || !intern(&file->paths, path))
        return fail_memory();
    return 0;
}

static int take_build_ids(struct perf_data *file, struct cursor *in)
{
    int err = 0;
    while (!err && cursor_left(in)) {
        struct perf_event_header header = cursor_read(in, struct perf_event_header);
        size_t size = header.size - sizeof header;
        const void *body = cursor_take(in, size);
        if (body)
            err = take_build_id(file, header.misc, cursor_over(body, size));
    }
    return err;
}

static int check_architecture(struct cursor *in)
{
    const char *ours = ELF_MACHINE == (int)EM_X86_64 ? "x86_64" : "aarch64";
    char theirs[32] = "";
    take_string(in, theirs, sizeof theirs);
    theirs[strspn(theirs, "abcdefghijklmnopqrstuvwxyz0123456789_")] = '\0';
    if (!*theirs || !strcmp(theirs, ours))
        return 0;
    return fail(ENOTSUP,
                "it was recorded on %s, and this machine's architecture is %s. Import it where it "
                "was recorded: the result can be read anywhere.",
                theirs, ours);
}

static bool is_wanted(uint64_t feature)
{
    return feature == FEATURE_BUILD_ID || feature == FEATURE_HOSTNAME ||
           feature == FEATURE_OSRELEASE || feature == FEATURE_ARCH ||
           feature == FEATURE_EVENT_DESC || feature == FEATURE_DIR_FORMAT;
}

static int take_feature(struct perf_data *file, uint64_t feature, struct cursor in)
{
    int err = 0;
    if (feature == FEATURE_BUILD_ID)
        err = take_build_ids(file, &in);
    else if (feature == FEATURE_HOSTNAME)
        take_string(&in, file->host, sizeof file->host);
    else if (feature == FEATURE_OSRELEASE)
        take_string(&in, file->release, sizeof file->release);
    else if (feature == FEATURE_ARCH)
        err = check_architecture(&in);
    else if (feature == FEATURE_EVENT_DESC)
        take_event_names(file, &in);
    else if (feature == FEATURE_DIR_FORMAT && !file->is_pipe_mode)
        err = refuse_threads();
    return !err && in.overrun ? perf_data_damaged("a part of its header is too short") : err;
}

/* After the records comes a section for each feature that the header has a bit for. */
static int read_features(struct perf_data *file, const struct file_header *header)
{
    struct section entry = {file->data_end, sizeof entry};
    for (unsigned feature = 0; feature < FEATURE_COUNT; feature++) {
        if (!(header->features[feature / 64] >> feature % 64 & 1))
            continue;
        struct section section;
        scoped_free void *bytes = NULL;
        int err = read_at(file, entry, &section);
        if (!err)
            err = is_wanted(feature) ? load(file, section, &bytes) : check_section(file, section);
        if (!err && bytes)
            err = take_feature(file, feature, cursor_over(bytes, section.size));
        if (err)
            return err;
        entry.offset += sizeof entry;
    }
    return 0;
}

/* Opening */

static int check_magic(const char magic[8])
{
    if (!memcmp(magic, "PERFILE2", 8))
        return 0;
    if (!memcmp(magic, "2ELIFREP", 8))
        return fail(ENOTSUP, "it was recorded on a machine with another byte order");
    if (!memcmp(magic, "PERFFILE", 8))
        return fail(ENOTSUP, "it has perf's first format, from before Linux 3.4");
    return fail(EBADMSG, "it is not a perf.data file. `perf record` writes those.");
}

static int read_header(struct perf_data *file)
{
    struct file_header header = {0};
    const size_t short_size = offsetof(struct file_header, attr_size);
    int err = read_at(file, (struct section){0, MIN(file->size, sizeof header)}, &header);
    if (!err)
        err = check_magic(header.magic);
    if (err)
        return err;

    file->is_pipe_mode = header.size == short_size;
    err = check_section(file, (struct section){0, file->is_pipe_mode ? short_size : sizeof header});
    if (err || file->is_pipe_mode) {
        file->data_start = short_size;
        file->data_end = file->size;
        return err;
    }
    if (header.size < sizeof header)
        return perf_data_damaged("its header is too short");
    if (!header.data.size)
        return fail(EBADMSG, "perf has not finished it: it was killed, or is still running. End "
                             "`perf record` with Ctrl-C or SIGTERM.");
    file->data_start = header.data.offset;
    file->data_end = header.data.offset + header.data.size;
    err = check_section(file, header.data);
    if (!err)
        err = read_events(file, &header);
    return err ?: read_features(file, &header);
}

int perf_data_open(struct perf_data *file, const char *path)
{
    struct stat st;
    /* Opening a FIFO would wait for its writer. */
    scoped_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &st))
        return fail_errno("cannot open it");
    if (S_ISDIR(st.st_mode))
        return refuse_threads();
    if (!S_ISREG(st.st_mode))
        return fail(ESPIPE, "it is a pipe or a device. Save perf's output in a file first.");
    if (!st.st_size)
        return fail(ENODATA, "it is empty. Perhaps perf could not start, or was killed.");
    file->size = st.st_size;
    file->modified = st.st_mtim.tv_sec * NS_PER_S + st.st_mtim.tv_nsec;
    file->stream = file_from_fd(take_fd(fd), "r");
    return file->stream ? read_header(file) : fail_errno("cannot open it");
}

void perf_data_close(struct perf_data *file)
{
    scope_fclose(&file->stream);
    vec_free(&file->events);
    map_free(&file->event_by_id);
    intern_free(&file->paths);
    vec_free(&file->build_ids);
}

/* Records */

static int take_record(struct reading *r, struct perf_event_header header, struct cursor body)
{
    if (header.type < PERF_DATA_FIRST_TYPE || header.type == PERF_DATA_FINISHED_ROUND)
        return r->visit(r->context, header, body);
    if (r->file->was_read || !r->file->is_pipe_mode)
        return 0;
    if (header.type == PERF_DATA_ATTR)
        return take_attr_record(r->file, body);
    if (header.type == PERF_DATA_BUILD_ID)
        return take_build_id(r->file, header.misc, body);
    if (header.type != PERF_DATA_FEATURE)
        return 0;
    uint64_t feature = cursor_read(&body, uint64_t);
    return take_feature(r->file, feature, body);
}

/* Take the whole records that have been unpacked, and keep the rest for later. */
static int take_unpacked(struct reading *r)
{
    struct cursor rest = cursor_over(r->unpacked, r->unpacked_size);
    for (struct cursor in = rest;; rest = in) {
        struct perf_event_header header = cursor_read(&in, struct perf_event_header);
        if (!in.overrun && header.size < sizeof header)
            return perf_data_damaged("a compressed record has no size");
        size_t size = header.size - sizeof header;
        const void *body = cursor_take(&in, size);
        if (in.overrun)
            break;
        int err = take_record(r, header, cursor_over(body, size));
        if (err)
            return err;
    }
    r->unpacked_size = cursor_left(&rest);
    memmove(r->unpacked, rest.at, r->unpacked_size);
    return 0;
}

static int unpack(struct reading *r, uint32_t type, struct cursor body)
{
    /* The second type is padded, and so begins with its true size. */
    size_t size = type == PERF_DATA_COMPRESSED ? cursor_left(&body) : cursor_read(&body, uint64_t);
    ZSTD_inBuffer in = {cursor_take(&body, size), size};
    if (body.overrun)
        return perf_data_damaged("a compressed record is too short");
    if (!r->decoder && !(r->decoder = ZSTD_createDStream()))
        return fail_memory();

    int err = 0;
    for (bool is_full = false; !err && (is_full || in.pos < in.size);) {
        ZSTD_outBuffer out = {r->unpacked, sizeof r->unpacked, r->unpacked_size};
        size_t result = ZSTD_decompressStream(r->decoder, &out, &in);
        if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
            return fail_memory();
        if (ZSTD_isError(result))
            return perf_data_damaged("its compressed records cannot be unpacked");
        is_full = out.pos == out.size;
        r->unpacked_size = out.pos;
        err = take_unpacked(r);
    }
    return err;
}

/* Two types of record are followed by bytes that their headers do not count. */
static uint64_t size_of_appendix(uint32_t type, struct cursor body)
{
    if (type == PERF_DATA_TRACING_DATA)
        return cursor_read(&body, uint32_t);
    return type == PERF_DATA_AUXTRACE ? cursor_read(&body, uint64_t) : 0;
}

static int read_record(struct reading *r, uint64_t *offset)
{
    struct perf_data *file = r->file;
    struct perf_event_header header;
    int err = read_here(file, (struct section){*offset, sizeof header}, &header);
    if (err)
        return err;
    if (header.size < sizeof header)
        return perf_data_damaged("a record has no size");
    struct cursor body = cursor_over(r->body, header.size - sizeof header);
    err = read_here(file, (struct section){*offset + sizeof header, cursor_left(&body)}, r->body);
    if (err)
        return err;

    struct section appendix = {*offset + header.size, size_of_appendix(header.type, body)};
    *offset = appendix.offset + appendix.size;
    err = check_section(file, appendix);
    if (!err && *offset > file->data_end)
        err = perf_data_damaged("its last record is too long");
    if (!err && appendix.size)
        err = seek(file, *offset);
    if (err)
        return err;

    file->has_hardware_trace |= header.type == PERF_DATA_AUXTRACE;
    if (header.type == PERF_DATA_COMPRESSED || header.type == PERF_DATA_COMPRESSED2)
        return unpack(r, header.type, body);
    return take_record(r, header, body);
}

int perf_data_read(struct perf_data *file, perf_data_visit_fn *visit, void *context)
{
    scoped_free struct reading *r = calloc(1, sizeof *r);
    if (!r)
        return fail_memory();
    r->file = file;
    r->visit = visit;
    r->context = context;
    int err = seek(file, file->data_start);
    for (uint64_t offset = file->data_start; !err && offset < file->data_end;)
        err = read_record(r, &offset);
    ZSTD_freeDStream(r->decoder);
    file->ends_inside_record = r->unpacked_size;
    file->was_read = true;
    return err;
}
