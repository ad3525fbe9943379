/* Finding and reading a perf map.
 *
 * A map has no times. So an address that is reused is unnamed between the two reads around the new
 * line, about 25 ms. A map that is written late, or at exit, names the samples that had no name.
 * One that is rewritten or replaced is read again, and what it no longer lists loses its name from
 * then on; one that is only deleted keeps its names. A rewrite passes for an append if the file
 * grows, and its first 512 bytes and the last line read stay as they were. If reading fails, the
 * names are dropped, the report says so, and the map is read again from its start. */
#include <sys/param.h>

#include "base/scope.h"
#include "collect/providers/jit_files/jit_files.h"

/* Files are stamped by the coarse clock, which lags by up to this. */
#define STAMP_SLACK (20 * NS_PER_MS)

enum {
    LINE_BYTES_MAX = OWNPERF_CODE_NAME_MAX + 64
};

/* Anyone can write to /tmp, and an earlier process may have had the same number. If the process has
 * gone, the start of the recording stands in for its own. */
static bool belongs_to_process(const struct jit_process *jit, const struct stat *status)
{
    const struct process *process = jit->follower.process;
    uid_t user = 0;
    uint64_t age = clock_now() - jit_files_of(jit)->start.time;
    SYSTEM_ASK(process->collector->system, user_and_age, process->pid, &user, &age);
    uint64_t started = clock_read(CLOCK_REALTIME) - age - STAMP_SLACK;
    return (status->st_uid == user || status->st_uid == geteuid() || status->st_uid == 0) &&
           status->st_mtim.tv_sec * NS_PER_S + status->st_mtim.tv_nsec >= started;
}

/* In place of any that is open. */
static bool open_map(struct jit_process *jit)
{
    struct stat status;
    scoped_fd int fd = jit_open(jit, jit->map.path, &status);
    if (fd < 0 || !belongs_to_process(jit, &status))
        return false;
    growing_file_adopt(&jit->file, take_fd(fd), &status);
    return true;
}

void perf_map_search(struct jit_process *jit)
{
    const struct process *process = jit->follower.process;
    uint64_t time = process->collector->out.time;
    if (jit->file.is_open || time < jit->next_search)
        return;
    jit->search_interval = MIN(2 * jit->search_interval + NS_PER_MS, NS_PER_S);
    jit->next_search = time + jit->search_interval;

    char path[32];
    snprintf(path, sizeof path, "/tmp/perf-%u.map",
             tasks_inner_pid(&process->collector->tasks, process->pid));
    jit_path(jit, path, jit->map.path, sizeof jit->map.path);
    open_map(jit);
    jit_poll(jit);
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

/* Move past these bytes, and keep the file's first and latest ones to compare with it later. */
static void consume(struct jit_process *jit, const uint8_t *bytes, size_t size)
{
    struct excerpt *first = &jit->map.first, *last = &jit->map.last;
    size_t more = MIN(size, sizeof first->bytes - first->size);
    memcpy(first->bytes + first->size, bytes, more);
    first->size += more;
    last->offset = jit->file.offset;
    last->size = MIN(size, sizeof last->bytes);
    memcpy(last->bytes, bytes, last->size);
    jit->file.offset += size;
}

/* False if no whole line is there yet. One that is too long is cut. */
static bool next_line(struct jit_process *jit, char line[LINE_BYTES_MAX + 1])
{
    size_t size = LINE_BYTES_MAX;
    const uint8_t *bytes = growing_file_peek(&jit->file, &size), *end = memchr(bytes, '\n', size);
    if (!end && size < LINE_BYTES_MAX)
        return false;
    size_t length = end ? (size_t)(end - bytes) : size;
    *(char *)mempcpy(line, bytes, jit->map.in_long_line ? 0 : length) = '\0';
    jit->map.in_long_line = !end;
    consume(jit, bytes, length + (end != NULL));
    return true;
}

/* A line has no time: it was written at some point since the last poll. So where it takes the place
 * of another, nothing is known of the samples in between. */
static void read_lines(struct jit_process *jit)
{
    char line[LINE_BYTES_MAX + 1];
    struct generated_code code;
    struct range reused = {UINT64_MAX, 0};
    uint64_t now = collector_now(jit->follower.process->collector);
    while (next_line(jit, line) && !jit->code.frames->out->error) {
        if (!parse_line(line, &code))
            continue;
        struct generated_code *known = generated_code_at(&jit->code, code.range.start);
        if (known && !memcmp(&known->range, &code.range, sizeof code.range) &&
            !strcmp(known->name, code.name)) {
            known->version = jit->map.version;
            continue;
        }
        code.version = jit->map.version;
        struct range gone = generated_remove(&jit->code, code.range, now);
        reused = (struct range){MIN(reused.start, gone.start), MAX(reused.end, gone.end)};
        code.since = code.range.start < reused.end && code.range.end > reused.start ? now : 0;
        generated_add(&jit->code, &code);
    }
}

static bool still_has(int fd, const struct excerpt *known)
{
    uint8_t bytes[sizeof known->bytes];
    return !known->size ||
           (pread(fd, bytes, known->size, (off_t)known->offset) == (ssize_t)known->size &&
            !memcmp(bytes, known->bytes, known->size));
}

/* Appending changes the time just before the size, so a new time alone counts only if two polls see
 * it. */
static bool was_rewritten(struct jit_process *jit, const struct stat *status)
{
    struct perf_map *map = &jit->map;
    const uint64_t size = status->st_size;
    if (size != jit->file.size)
        map->grown = status->st_mtim;
    bool was_touched = map->was_touched;
    map->was_touched = status->st_mtim.tv_sec != map->grown.tv_sec ||
                       status->st_mtim.tv_nsec != map->grown.tv_nsec;
    return (was_touched && map->was_touched) || size < jit->file.size ||
           !still_has(jit->file.fd, &map->first) || !still_has(jit->file.fd, &map->last);
}

/* A map that was only deleted may still be written to, so it holds until another takes its name. */
static bool open_replacement(struct jit_process *jit)
{
    struct stat status;
    return lstat(jit->map.path, &status) == 0 && !is_same_inode(&status, &jit->file.identity) &&
           open_map(jit);
}

void perf_map_poll(struct jit_process *jit)
{
    struct perf_map *map = &jit->map;
    struct growing_file *file = &jit->file;
    struct stat status;
    bool was_replaced = open_replacement(jit);
    if (!growing_file_stat(file, &status))
        return;

    bool is_new_version = was_replaced || was_rewritten(jit, &status);
    if (is_new_version) {
        file->offset = file->window_offset = file->window.count = 0;
        map->first.size = map->last.size = 0;
        map->in_long_line = map->was_touched = false;
        map->grown = status.st_mtim;
        map->version++;
    }
    file->size = status.st_size;
    read_lines(jit);
    if (is_new_version)
        generated_prune(&jit->code, map->version, collector_now(jit->follower.process->collector));
}
