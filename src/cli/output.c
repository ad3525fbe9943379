#include "output.h"

#include <stdlib.h>

#include "../base/replacement.h"
#include "cli.h"

struct output {
    const char *path;
    int fd;
    bool is_new, is_read_only, holds_old_text, is_written;
};

static ssize_t write_output(void *cookie, const char *bytes, size_t size)
{
    struct output *output = cookie;
    if (output->holds_old_text && ftruncate(output->fd, 0))
        return 0;
    output->holds_old_text = false;

    size_t done = 0;
    while (done < size) {
        ssize_t count = TEMP_FAILURE_RETRY(write(output->fd, bytes + done, size - done));
        if (count <= 0)
            break;
        done += count;
        output->is_written = true;
    }
    return (ssize_t)done;
}

static int close_output(void *cookie)
{
    struct output *output = cookie;
    if (output->is_new && !output->is_written)
        unlink(output->path);
    int result = close(output->fd);
    free(output);
    return result;
}

static bool open_without_emptying(struct output *output)
{
    struct stat st;
    bool exists = stat(output->path, &st) == 0;
    if (!exists && errno != ENOENT)
        return false;
    output->is_new = !exists && lstat(output->path, &st) != 0; /* and no dangling link */
    output->holds_old_text = exists && S_ISREG(st.st_mode);
    int stream = output->holds_old_text ? standard_stream_on(&st) : -1;
    if (stream >= 0) {
        output->holds_old_text = false;
        output->fd = fcntl(stream, F_DUPFD_CLOEXEC, 0);
        return output->fd >= 0;
    }
    output->is_read_only = output->holds_old_text && is_write_protected(&st);
    if (output->is_read_only) {
        errno = EACCES;
        return false;
    }
    output->fd = open(output->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return output->fd >= 0;
}

FILE *output_open(const char *path)
{
    static const cookie_io_functions_t functions = {.write = write_output, .close = close_output};
    struct output *output = calloc(1, sizeof *output);
    if (output)
        output->path = path;
    if (!output || !open_without_emptying(output)) {
        bool is_read_only = output && output->is_read_only;
        cli_fail(0, "cannot write to %s%s: %m", path, is_read_only ? ", which is read-only" : "");
        free(output);
        return NULL;
    }
    FILE *file = fopencookie(output, "w", functions);
    if (!file) {
        cli_fail(0, "cannot write to %s: %m", path);
        close_output(output);
    }
    return file;
}
