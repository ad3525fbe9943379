#include "symbols/source_file.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"

enum {
    SOURCE_BYTES_MAX = 64 << 20,
    TAB_WIDTH = 4,
};

struct slice {
    const char *at;
    int length;
};

/* A directory's name, without spaces around it. */
static struct slice trimmed(const char *at, const char *end)
{
    while (at < end && *at == ' ')
        at++;
    while (end > at && end[-1] == ' ')
        end--;
    return (struct slice){at, (int)(end - at)};
}

/* Take the next OLD=NEW off *map, which becomes NULL after the last. False if it is malformed. */
static bool next_rule(const char **map, struct slice *old, struct slice *new)
{
    const char *start = *map, *end = strchrnul(start, ',');
    const char *equals = memchr(start, '=', end - start);
    *map = *end ? end + 1 : NULL;
    if (!equals)
        return false;
    *old = trimmed(start, equals);
    *new = trimmed(equals + 1, end);
    return new->length;
}

int source_map_check(const char *map)
{
    struct slice old, new;
    for (const char *rest = map; rest;)
        if (!next_rule(&rest, &old, &new))
            return fail(EINVAL, "a source map is OLD=NEW, such as /build=/home/me/app, not \"%s\"",
                        map);
    return 0;
}

/* What follows the directory `old` in the path, or NULL if the path is not under it. */
static const char *under(const char *path, struct slice old)
{
    if (!old.length)
        return *path == '/' ? NULL : path;
    while (old.length && old.at[old.length - 1] == '/')
        old.length--;
    bool is_under = !strncmp(path, old.at, old.length) && path[old.length] == '/';
    return is_under ? path + old.length + 1 : NULL;
}

/* Take out each "NAME/..", in place. A compiler's paths often pass through a build directory, which
 * a moved tree lacks. */
static void drop_detours(char *path)
{
    for (char *up = path; (up = strstr(up, "/../"));) {
        char *name = up;
        while (name > path && name[-1] != '/')
            name--;
        if (name + strspn(name, ".") == up) {
            up += 3;
            continue;
        }
        memmove(name, up + 4, strlen(up + 4) + 1);
        up = path;
    }
}

/* The path comes from a recording, and may name a device or a pipe. Those are not opened. */
static int open_regular(const char *path)
{
    struct stat st;
    if (stat(path, &st))
        return -errno;
    if (!S_ISREG(st.st_mode))
        return -EINVAL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd < 0 ? -errno : fd;
}

/* A path that the map covers is not looked for in its old place, which may hold another version. */
static int open_mapped(const char *path, const char *map)
{
    int fd = -ENOENT;
    bool is_covered = false;
    struct slice old, new;
    while (fd == -ENOENT && map && next_rule(&map, &old, &new)) {
        char moved[2 * PATH_MAX];
        const char *rest = under(path, old);
        if (!rest)
            continue;
        is_covered = true;
        snprintf(moved, sizeof moved, "%.*s/%s", new.length, new.at, rest);
        fd = open_regular(moved);
    }
    return is_covered ? fd : open_regular(path);
}

/* Returns 0 or a negative errno value, with no message. */
static int read_lines(struct source_file *file, int fd)
{
    struct stat st;
    if (fstat(fd, &st))
        return -errno;
    if (st.st_size > SOURCE_BYTES_MAX)
        return -EFBIG;
    file->modified = st.st_mtim.tv_sec * NS_PER_S + st.st_mtim.tv_nsec;
    if (!(file->text = malloc(st.st_size + 1)))
        return -ENOMEM;
    uint32_t size = 0;
    for (ssize_t got = 1; got && size < st.st_size; size += got)
        if ((got = read(fd, file->text + size, st.st_size - size)) < 0)
            return -errno;

    int err = 0;
    for (uint32_t i = 0; !err && i <= size; i++)
        if (i == 0 || i == size || file->text[i - 1] == '\n')
            err = vec_push(&file->starts, i);
    return err;
}

int source_file_open(struct source_file *file, const char *path, const char *map)
{
    /* JavaScript's modules are named by URLs. */
    path += strncmp(path, "file:///", 8) ? 0 : 7;
    scoped_fd int fd = open_mapped(path, map);
    if (fd == -ENOENT) {
        char direct[PATH_MAX];
        snprintf(direct, sizeof direct, "%s", path);
        drop_detours(direct);
        fd = open_mapped(direct, map);
    }
    file->cause = fd < 0 ? -fd : -read_lines(file, fd);
    return is_shortage(file->cause) ? fail_reading(-file->cause, path) : 0;
}

void source_file_close(struct source_file *file)
{
    free(file->text);
    vec_free(&file->starts);
}

char *source_file_line(const struct source_file *file, uint32_t number,
                       char room[SOURCE_LINE_MAX + 4])
{
    *room = '\0';
    if (number - 1 >= source_file_lines(file))
        return room;
    const char *at = file->text + file->starts.at[number - 1];
    const char *end = file->text + file->starts.at[number];
    while (end > at && strchr(" \t\r\n", end[-1]))
        end--;
    size_t length = 0;
    while (at < end && length < SOURCE_LINE_MAX) {
        room[length++] = *at == '\t' || !*at ? ' ' : *at;
        if (*at != '\t' || length % TAB_WIDTH == 0)
            at++;
    }
    snprintf(room + length, 4, "%s", at < end ? "..." : "");
    return room;
}
