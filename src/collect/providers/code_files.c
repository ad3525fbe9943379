#include "collect/providers/code_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "base/shortage.h"
#include "os/clock.h"
#include "os/sys.h"

enum {
    WINDOW_BYTES = 64 << 10,
    LINE_MAX_BYTES = OWNPERF_CODE_NAME_MAX + 64,
};

const uint8_t *growing_file_peek(struct growing_file *f, size_t *size)
{
    uint64_t left = f->size > f->offset ? f->size - f->offset : 0;
    *size = MIN(*size, left);
    if (*size && f->offset + *size > f->window_offset + f->window.count) {
        size_t wanted = MIN(MAX(*size, WINDOW_BYTES), left);
        bool has_room = vec_reserve(&f->window, wanted) == 0;
        ssize_t got = has_room ? pread(f->fd, f->window.at, wanted, (off_t)f->offset) : -1;
        if (got < 0)
            f->error = has_room ? errno : ENOMEM;
        f->window_offset = f->offset;
        f->window.count = MAX(got, 0);
        *size = MIN(*size, f->window.count);
    }
    return *size ? f->window.at + (f->offset - f->window_offset) : (const uint8_t *)"";
}

void code_files_init(struct code_files *files, struct frames *frames)
{
    *files = (struct code_files){.code.frames = frames, .file.fd = -1};
}

void code_files_close(struct code_files *files)
{
    generated_clear(&files->code);
    scope_close(&files->file.fd);
    vec_free(&files->file.window);
    if (files->jitdump)
        vec_free(&files->jitdump->lines);
    free(files->jitdump);
    code_files_init(files, files->code.frames);
}

/* What was not read may have given an address to other code, so no name is kept. */
static void drop_if_failed(struct code_files *files)
{
    char reason[160];
    if (!files->file.error)
        return;
    snprintf(reason, sizeof reason,
             "its perf map or jitdump could not be read, so generated code may lack names: %s",
             strerror(files->file.error));
    if (!files->has_failed)
        EMIT(files->code.frames->out, EVENT_UNSAMPLED, .unsampled = {files->pid, 0, reason});
    uint64_t next_search = files->next_search, interval = files->search_interval;
    code_files_close(files);
    files->next_search = next_search;
    files->search_interval = interval;
    files->has_failed = true;
}

uint32_t inner_id_if_alive(uint32_t id)
{
    char path[32], text[4096];
    snprintf(path, sizeof path, "/proc/%u/status", id);
    char *at = sys_read_file(path, text, sizeof text) > 0 ? strstr(text, "\nNSpid:") : NULL;
    if (!at)
        return 0;
    *strchrnul(++at, '\n') = '\0';
    return strtoul(strrchr(at, '\t') ?: at, NULL, 10);
}

uint32_t inner_id(uint32_t id)
{
    return id < PID_LIMIT ? inner_id_if_alive(id) ?: id : id % PID_LIMIT;
}

/* The way to a file as the process sees it, or else as we do. */
static void path_for(uint32_t pid, const char *path, char *through, size_t size)
{
    size_t length = snprintf(through, size, "/proc/%u/root", pid);
    if (access(through, X_OK))
        length = 0;
    snprintf(through + length, size - length, "%s", path);
}

static int open_regular(struct code_files *files, const char *path, struct stat *st)
{
    scoped_fd int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, st) == 0)
        return S_ISREG(st->st_mode) ? take_fd(fd) : -1;
    if (fd >= 0 || is_shortage(errno))
        files->file.error = errno;
    return -1;
}

/* In Unix time, and not too late. If the process has gone, the recording's start stands in. */
static uint64_t start_of(uint32_t pid, const struct clock_readings *earliest)
{
    char path[32], text[1024];
    uint64_t ticks, age = clock_now() - earliest->time;
    snprintf(path, sizeof path, "/proc/%u/stat", pid);
    const char *field = sys_read_file(path, text, sizeof text) > 0 ? strrchr(text, ')') : NULL;
    for (int i = 0; field && i < 20; i++)
        field = strchr(field + 1, ' ');
    if (field && sscanf(field, "%" SCNu64, &ticks) == 1)
        age = clock_read(CLOCK_BOOTTIME) - ticks * (NS_PER_S / sysconf(_SC_CLK_TCK));
    /* Files are stamped by the coarse clock. */
    return clock_read(CLOCK_REALTIME) - age - 20 * NS_PER_MS;
}

/* Anyone can write to /tmp, and an earlier process may have had the same number. */
static bool is_own_map(uint32_t pid, const struct stat *st, const struct clock_readings *earliest)
{
    long user = -1;
    proc_status(pid, "Uid", &user);
    return (st->st_uid == user || st->st_uid == geteuid() || st->st_uid == 0) &&
           st->st_mtim.tv_sec * NS_PER_S + st->st_mtim.tv_nsec >= start_of(pid, earliest);
}

/* In place of any that is open. */
static bool open_map(struct code_files *files)
{
    struct stat st;
    scoped_fd int fd = open_regular(files, files->map.path, &st);
    if (fd < 0 || !is_own_map(files->pid, &st, &files->map.earliest))
        return false;
    scope_close(&files->file.fd);
    files->file.identity = st;
    files->file.fd = take_fd(fd);
    return true;
}

void code_files_find_map(struct code_files *files, const struct process *process,
                         const struct clock_readings *earliest)
{
    uint64_t time = files->code.frames->out->time;
    if (files->file.fd >= 0 || time < files->next_search)
        return;
    files->search_interval = MIN(2 * files->search_interval + NS_PER_MS, NS_PER_S);
    files->next_search = time + files->search_interval;

    char path[32];
    snprintf(path, sizeof path, "/tmp/perf-%u.map", inner_id(process->pid));
    path_for(process->pid, path, files->map.path, sizeof files->map.path);
    files->pid = process->pid;
    files->map.earliest = *earliest;
    open_map(files);
    code_files_poll(files);
}

void code_files_use_jitdump(struct code_files *files, const struct process *process,
                            const struct origin *origin, const struct clock_readings *earliest)
{
    if (files->jitdump)
        return;
    char path[PATH_MAX + 32];
    struct stat st;
    path_for(process->pid, origin->path, path, sizeof path);
    files->pid = process->pid;
    scoped_fd int fd = open_regular(files, path, &st);
    drop_if_failed(files);
    if (fd < 0)
        return;
    code_files_close(files);
    files->pid = process->pid;
    if (!(files->jitdump =
              output_allocated(files->code.frames->out, calloc(1, sizeof *files->jitdump))))
        return;
    files->jitdump->earliest = *earliest;
    files->file.identity = st;
    files->file.fd = take_fd(fd);
    code_files_poll(files);
}

/* "START SIZE NAME", with the numbers in hexadecimal. */
static bool parse_line(char *line, struct generated_code *code)
{
    char *size_at, *name;
    uint64_t start = strtoull(line, &size_at, 16), size = strtoull(size_at, &name, 16);
    size_t blanks = strspn(name, " \t");
    for (char *end = strchr(name, '\0'); end > name && strchr(" \t\r", end[-1]);)
        *--end = '\0';
    *code = (struct generated_code){{start, start + size}, .name = name + blanks, .file = ""};
    return size_at > line && blanks && *name && size && size <= UINT32_MAX && start + size > start;
}

static void take(struct code_files *files, const uint8_t *bytes, size_t size)
{
    struct excerpt *first = &files->map.first, *last = &files->map.last;
    size_t more = MIN(size, sizeof first->bytes - first->size);
    memcpy(first->bytes + first->size, bytes, more);
    first->size += more;
    last->offset = files->file.offset;
    memcpy(last->bytes, bytes, last->size = MIN(size, sizeof last->bytes));
    files->file.offset += size;
}

/* False if no whole line is there yet. One that is too long is cut. */
static bool next_line(struct code_files *files, char line[LINE_MAX_BYTES + 1])
{
    size_t size = LINE_MAX_BYTES;
    const uint8_t *bytes = growing_file_peek(&files->file, &size), *end = memchr(bytes, '\n', size);
    if (!end && size < LINE_MAX_BYTES)
        return false;
    size_t length = end ? (size_t)(end - bytes) : size;
    *(char *)mempcpy(line, bytes, files->map.in_long_line ? 0 : length) = '\0';
    files->map.in_long_line = !end;
    take(files, bytes, length + (end != NULL));
    return true;
}

/* A line has no time: it was written at some point since the last poll. Where it takes the place of
 * another, nothing is known of the samples in between. */
static void read_map(struct code_files *files)
{
    char line[LINE_MAX_BYTES + 1];
    struct generated_code code;
    struct range reused = {UINT64_MAX, 0};
    uint64_t now = clock_now();
    while (next_line(files, line) && !files->code.frames->out->error) {
        if (!parse_line(line, &code))
            continue;
        struct generated_code *known = generated_code_at(&files->code, code.range.start);
        if (known && !memcmp(&known->range, &code.range, sizeof code.range) &&
            !strcmp(known->name, code.name)) {
            known->edition = files->map.edition;
            continue;
        }
        code.edition = files->map.edition;
        struct range gone = generated_remove(&files->code, code.range, now);
        reused = (struct range){MIN(reused.start, gone.start), MAX(reused.end, gone.end)};
        code.since = code.range.start < reused.end && code.range.end > reused.start ? now : 0;
        generated_add(&files->code, &code);
    }
}

static bool still_has(int fd, const struct excerpt *known)
{
    uint8_t bytes[sizeof known->bytes];
    return !known->size ||
           (pread(fd, bytes, known->size, (off_t)known->offset) == (ssize_t)known->size &&
            !memcmp(bytes, known->bytes, known->size));
}

/* Appending changes the time just before the size, so a new time alone counts when seen twice. */
static bool was_rewritten(struct code_files *files, const struct stat *st)
{
    struct perf_map *map = &files->map;
    if ((uint64_t)st->st_size != files->file.size)
        map->grown = st->st_mtim;
    bool was_touched = map->was_touched;
    map->was_touched =
        st->st_mtim.tv_sec != map->grown.tv_sec || st->st_mtim.tv_nsec != map->grown.tv_nsec;
    return (was_touched && map->was_touched) || (uint64_t)st->st_size < files->file.size ||
           !still_has(files->file.fd, &map->first) || !still_has(files->file.fd, &map->last);
}

/* One that was only deleted may still be written to, so it holds until another takes its name. */
static bool was_replaced(struct code_files *files)
{
    struct stat st;
    return lstat(files->map.path, &st) == 0 && !is_same_file(&st, &files->file.identity) &&
           open_map(files);
}

static bool inspect(struct growing_file *file, struct stat *st)
{
    if (fstat(file->fd, st))
        file->error = errno;
    return !file->error;
}

static void poll_map(struct code_files *files)
{
    struct perf_map *map = &files->map;
    struct growing_file *file = &files->file;
    struct stat st;
    bool anew = was_replaced(files);
    if (!inspect(file, &st))
        return;
    if ((anew = anew || was_rewritten(files, &st))) {
        file->offset = file->window_offset = file->window.count = 0;
        map->first.size = map->last.size = map->in_long_line = map->was_touched = 0;
        map->grown = st.st_mtim;
        map->edition++;
    }
    file->size = st.st_size;
    read_map(files);
    if (anew)
        generated_prune(&files->code, map->edition, clock_now());
}

static void poll_jitdump(struct code_files *files)
{
    struct stat st;
    if (!inspect(&files->file, &st))
        return;
    /* It was begun anew, as by a program that this one has become. */
    if ((uint64_t)st.st_size < files->file.size) {
        code_files_close(files);
        return;
    }
    files->file.size = st.st_size;
    jitdump_calibrate(files->jitdump);
}

void code_files_poll(struct code_files *files)
{
    if (files->jitdump)
        poll_jitdump(files);
    else if (files->file.fd >= 0)
        poll_map(files);
    drop_if_failed(files);
}

void code_files_advance(struct code_files *files, uint64_t time)
{
    if (files->jitdump)
        jitdump_read(files, time);
    drop_if_failed(files);
}
