/* The jitdump format, as Linux's tools/perf defines it. The last record may be incomplete.
 *
 * Its times may be of CLOCK_MONOTONIC or of the cycle counter. Only the lines in a piece of code's
 * first file are taken. A jitdump that is written late names each address that held one function
 * while it was sampled. */
#include <ownperf/counters.h>
#include <sys/param.h>
#include <unistr.h>

#include "base/cursor.h"
#include "collect/providers/jit_files/jit_files.h"

#define JITDUMP_MAGIC UINT32_C(0x4a695444)
/* V8 fills the header's padding so, and adds the size of an ELF header to its lines' addresses. */
#define V8_PADDING UINT32_C(0xdeadbeef)

enum {
    CODE_LOAD = 0,
    CODE_MOVE = 1,
    DEBUG_INFO = 2,
    TIMED_BY_TICKS = 1,
    DEBUG_INFO_MAX = 4 << 20, /* a longer one is ignored */
};

struct file_header {
    uint32_t magic, version, size, machine, padding, pid;
    uint64_t time, flags;
};

struct record_header {
    uint32_t type, size;
    uint64_t time;
};

struct load_body {
    uint32_t pid, tid;
    uint64_t mapped_at, start, size, index;
};

struct move_body {
    uint32_t pid, tid;
    uint64_t mapped_at, start, new_start, size, index;
};

struct line_entry {
    uint64_t address;
    uint32_t line, column;
};

/* Of a few tries, the one that took least time was most likely not interrupted. */
struct clock_readings jitdump_read_clocks(void)
{
    struct clock_readings best = {0};
    for (uint64_t tries = 0, narrowest = UINT64_MAX; tries < 3; tries++) {
        struct clock_readings r = {clock_now(), clock_read(CLOCK_MONOTONIC),
                                   ownperf_inline_ticks()};
        uint64_t width = clock_now() - r.time;
        r.time += width / 2;
        if (width < narrowest) {
            narrowest = width;
            best = r;
        }
    }
    return best;
}

static void add_point(struct jitdump *d, struct clock_readings r)
{
    calibration_add(&d->calibration,
                    (struct calibration_point){d->uses_ticks ? r.ticks : r.monotonic, r.time});
}

bool jitdump_poll(struct jit_process *jit)
{
    struct stat status;
    if (!growing_file_stat(&jit->file, &status))
        return true;
    if ((uint64_t)status.st_size < jit->file.size)
        return false;
    jit->file.size = status.st_size;
    if (jit->jitdump->has_header)
        add_point(jit->jitdump, jitdump_read_clocks());
    return true;
}

/* No record that we read can have been written after the latest point. */
static uint64_t to_recording_time(struct jitdump *d, uint64_t time)
{
    const struct calibration_point *latest = &d->calibration.points[d->calibration.count - 1];
    return time < latest->tick ? calibration_time(&d->calibration, time) : latest->time;
}

static struct cursor peek(struct growing_file *file, size_t size)
{
    const uint8_t *bytes = growing_file_peek(file, &size);
    return cursor_over(bytes, size);
}

static bool read_header(struct jit_process *jit)
{
    struct jitdump *d = jit->jitdump;
    struct growing_file *file = &jit->file;
    struct cursor in = peek(file, sizeof(struct file_header));
    struct file_header header = cursor_read(&in, struct file_header);
    d->is_broken = !in.overrun && (header.magic != JITDUMP_MAGIC || header.size < sizeof header);
    if (in.overrun || d->is_broken)
        return false;
    d->uses_ticks = header.flags & TIMED_BY_TICKS;
    d->line_shift = header.padding == V8_PADDING ? sizeof(Elf64_Ehdr) : 0;
    add_point(d, jit_files_of(jit)->start);
    add_point(d, jitdump_read_clocks());
    file->offset = header.size;
    return d->has_header = true;
}

/* Node 20 writes freed memory in place of some files' names, NULs and all. */
static bool are_lines_valid(const struct jitdump *d, const struct cursor *rest)
{
    for (const char *c = d->file; *c; c++)
        if ((unsigned char)*c < ' ')
            return false;
    return !rest->overrun && cursor_left(rest) < sizeof(struct line_entry) &&
           !u8_check((const uint8_t *)d->file, strlen(d->file));
}

/* We keep one source file for a piece of code, that of its first line. Lines in other files are
 * left unknown. */
static void on_debug_info(struct jitdump *d, struct output *out, struct cursor *in)
{
    d->lines_address = cursor_read(in, uint64_t);
    d->lines.count = 0;
    *d->file = '\0';
    bool same_file = true;
    for (uint64_t count = cursor_read(in, uint64_t); count; count--) {
        struct line_entry entry = cursor_read(in, struct line_entry);
        const char *file = cursor_string(in);
        uint64_t offset = entry.address - d->line_shift - d->lines_address;
        if (in->overrun)
            break;
        if (!*d->file)
            strncat(d->file, file, OWNPERF_CODE_NAME_MAX);
        if (strcmp(file, "\xff") != 0)
            same_file = !strncmp(file, d->file, OWNPERF_CODE_NAME_MAX);
        if (offset <= UINT32_MAX && (!d->lines.count || offset >= vec_last(&d->lines)->offset))
            output_failed(out, vec_push(&d->lines, (struct ownperf_code_line){
                                                       offset, same_file ? entry.line : 0}));
    }
    if (!are_lines_valid(d, in))
        d->lines_address = 0;
}

static void on_load(struct jit_process *jit, struct cursor *in, uint32_t record_size, uint64_t time)
{
    struct jitdump *d = jit->jitdump;
    struct load_body body = cursor_read(in, struct load_body);
    char name[OWNPERF_CODE_NAME_MAX + 1] = "";
    strncat(name, (const char *)in->at, MIN(cursor_left(in), OWNPERF_CODE_NAME_MAX));
    bool has_lines = d->lines_address == body.start;
    d->lines_address = 0;
    struct generated_code code = {{body.start, body.start + body.size},
                                  time,
                                  name,
                                  has_lines ? d->file : "",
                                  d->lines.at,
                                  .line_count = has_lines ? d->lines.count : 0};
    if (in->overrun || body.size > UINT32_MAX)
        return;
    /* The machine code follows the name, which may have been cut here. */
    size_t name_end = sizeof(struct record_header) + sizeof body + strlen(name) + 1;
    if (strlen(name) < OWNPERF_CODE_NAME_MAX && name_end + body.size <= record_size) {
        code.bytes_fd = jit->file.fd;
        code.bytes_offset = jit->file.offset + name_end;
    }
    if (*name)
        generated_add(&jit->code, &code);
    else
        generated_remove(&jit->code, code.range, time);
}

static void on_move(struct jit_process *jit, struct cursor *in, uint64_t time)
{
    struct move_body body = cursor_read(in, struct move_body);
    const struct generated_code *known = generated_code_at(&jit->code, body.start);
    if (known && known->range.start == body.start && !in->overrun)
        generated_move(&jit->code, body.start, body.new_start, time);
    else if (body.size <= UINT32_MAX)
        generated_remove(&jit->code, (struct range){body.new_start, body.new_start + body.size},
                         time);
}

/* False if the part that we need has not been written yet. Machine code is read later. */
static bool apply_record(struct jit_process *jit, const struct record_header *header, uint64_t time)
{
    size_t most = header->type == DEBUG_INFO ? DEBUG_INFO_MAX : OWNPERF_CODE_NAME_MAX + 64;
    size_t wanted = header->type <= DEBUG_INFO ? MIN(header->size, most) : sizeof *header;
    struct cursor in = peek(&jit->file, wanted);
    if (cursor_left(&in) < wanted)
        return false;
    cursor_take(&in, sizeof *header);
    if (header->type == CODE_LOAD)
        on_load(jit, &in, header->size, time);
    else if (header->type == CODE_MOVE)
        on_move(jit, &in, time);
    else if (header->type == DEBUG_INFO)
        on_debug_info(jit->jitdump, jit->code.frames->out, &in);
    jit->file.offset += header->size;
    return true;
}

void jitdump_advance(struct jit_process *jit, uint64_t time)
{
    struct jitdump *d = jit->jitdump;
    while (!d->is_broken && (d->has_header || read_header(jit))) {
        struct cursor in = peek(&jit->file, sizeof(struct record_header));
        struct record_header header = cursor_read(&in, struct record_header);
        uint64_t written = to_recording_time(d, header.time);
        if (in.overrun || written > time)
            return;
        /* What became of the code from here on cannot be known. */
        if ((d->is_broken = header.size < sizeof header))
            generated_clear(&jit->code);
        else if (!apply_record(jit, &header, written))
            return;
    }
}
