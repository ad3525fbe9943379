/* Writing a file without harming the one that is there.
 *
 * The new contents go into a partial file beside the target, which is renamed over it at the end.
 * If the folder is closed to us they go into memory instead. Those, and a partial file that cannot
 * be renamed, as over a file that is mounted into a container, are copied into the target at the
 * end.
 *
 * The static functions that return a bool set errno when they fail. */
#include "base/output_file.h"

#include <fcntl.h>
#include <limits.h>
#include <ownperf/output.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <time.h>

#include "base/error.h"
#include "base/options.h"
#include "base/scope.h"

struct ownperf_output {
    FILE *stream;
    mode_t mode; /* of a new target */
    bool is_in_place;
    bool is_read_only;           /* why it could not be opened */
    bool is_in_memory;           /* `stream` writes to a file without a name */
    char target[PATH_MAX];       /* with links followed */
    char partial[PATH_MAX + 64]; /* a file of ours that must go unless all ends well, or "" */

    /* For a file that is written in place. */
    int fd;
    bool holds_old_text;

    char path[]; /* as given */
};

/* Which of standard output and standard error is open on this file, or -1. A name such as
 * /dev/stdout must not empty or replace the log that it leads to. */
static int standard_stream_on(const struct stat *file)
{
    struct stat st;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (fstat(fd, &st) == 0 && st.st_dev == file->st_dev && st.st_ino == file->st_ino)
            return fd;
    return -1;
}

/* Returns false if `from` has an access control list, and `to` did not get it. */
static bool copy_acl(int to, const char *from)
{
    char acl[4096];
    ssize_t size = getxattr(from, ACL_ATTRIBUTE, acl, sizeof acl);
    if (size < 0)
        return errno == ENODATA || errno == ENOTSUP;
    return fsetxattr(to, ACL_ATTRIBUTE, acl, size, 0) == 0;
}

/* Only root can give a file to another user. The group's permissions are dropped where they would
 * let others in than before: under another group, or without the list that they were the mask of.
 */
static bool copy_access(int to, const char *from, const struct stat *st)
{
    mode_t mode = st->st_mode & ACCESSPERMS;
    bool same_group = !fchown(to, st->st_uid, st->st_gid) || !fchown(to, (uid_t)-1, st->st_gid);
    if (!same_group || !copy_acl(to, from))
        mode &= ~(mode_t)S_IRWXG;
    /* File systems without modes, such as FAT, refuse. */
    return !fchmod(to, mode) || errno == EPERM || errno == ENOTSUP;
}

/* Takes over `fd`, which may be a failure's -1. */
static bool open_stream(struct ownperf_output *output, int fd)
{
    output->stream = file_from_fd(fd, "w");
    return output->stream;
}

static bool open_in_memory(struct ownperf_output *output)
{
    output->is_in_memory = true;
    return open_stream(output, memfd_create("ownperf-output", MFD_CLOEXEC));
}

/* `old` is NULL if there is no target yet. */
static bool open_beside(struct ownperf_output *output, const struct stat *old)
{
    struct timespec now;
    const char *target = output->target;
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(output->partial, sizeof output->partial, "%.*s.ownperf-%x-%lx",
             (int)(basename(target) - target), target, getpid(), now.tv_nsec);
    int fd =
        open(output->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old ? 0600 : output->mode);
    if (fd < 0) {
        *output->partial = '\0';
        bool is_denied = errno == EACCES || errno == EPERM || errno == EROFS;
        return old && is_denied && open_in_memory(output);
    }
    return open_stream(output, fd) && (!old || copy_access(fd, target, old));
}

static ssize_t write_in_place(void *cookie, const char *bytes, size_t size)
{
    struct ownperf_output *output = cookie;
    if (output->holds_old_text && ftruncate(output->fd, 0))
        return 0;
    output->holds_old_text = false;

    size_t done = 0;
    while (done < size) {
        ssize_t count = TEMP_FAILURE_RETRY(write(output->fd, bytes + done, size - done));
        if (count <= 0)
            break;
        done += count;
        *output->partial = '\0';
    }
    return (ssize_t)done;
}

static int close_in_place(void *cookie)
{
    return close(((struct ownperf_output *)cookie)->fd);
}

/* A file that this makes counts as partial until its first byte. */
static bool open_in_place(struct ownperf_output *output, bool is_new)
{
    const cookie_io_functions_t functions = {.write = write_in_place, .close = close_in_place};
    output->fd = open(output->path, O_WRONLY | O_CREAT | O_CLOEXEC, output->mode);
    if (output->fd < 0)
        return false;
    if (is_new)
        snprintf(output->partial, sizeof output->partial, "%s", output->path);
    output->stream = fopencookie(output, "w", functions);
    if (!output->stream)
        scope_close(&output->fd);
    return output->stream;
}

static bool open_absent(struct ownperf_output *output)
{
    struct stat st;
    bool is_dangling_link = lstat(output->path, &st) == 0;
    if (!is_dangling_link && errno != ENOENT)
        return false;
    if (output->is_in_place)
        return open_in_place(output, !is_dangling_link);
    snprintf(output->target, sizeof output->target, "%s", output->path);
    return is_dangling_link ? open_in_memory(output) : open_beside(output, NULL);
}

static bool open_target(struct ownperf_output *output)
{
    struct stat old;
    if (stat(output->path, &old))
        return errno == ENOENT && *output->path && open_absent(output);
    if (!S_ISREG(old.st_mode))
        return open_stream(output, open(output->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    int standard = standard_stream_on(&old);
    if (standard >= 0)
        return open_stream(output, fcntl(standard, F_DUPFD_CLOEXEC, 0));
    if (is_write_protected(&old)) {
        output->is_read_only = true;
        errno = EACCES;
        return false;
    }
    if (output->is_in_place) {
        output->holds_old_text = true;
        return open_in_place(output, false);
    }
    if (access(output->path, W_OK) || !realpath(output->path, output->target))
        return false;
    return open_beside(output, &old);
}

/* The room is reserved first, so that a full disk leaves the old contents alone. */
static bool overwrite(int to, int from)
{
    off_t size = lseek(from, 0, SEEK_END), done = 0;
    if (size > 0 && fallocate(to, FALLOC_FL_KEEP_SIZE, 0, size) && errno != EOPNOTSUPP)
        return false;
    while (done < size)
        if (sendfile(to, from, &done, size - done) <= 0)
            return false;
    return ftruncate(to, size) == 0;
}

/* With O_CREAT the kernel can refuse a file that another user has planted in a shared directory. */
static bool copy_to_target(const struct ownperf_output *output, int from)
{
    int to = open(output->target, O_WRONLY | O_CREAT | O_CLOEXEC, output->mode);
    if (to < 0)
        return false;
    bool is_whole = overwrite(to, from);
    return close(to) == 0 && is_whole;
}

static bool move_to_target(struct ownperf_output *output)
{
    if (rename(output->partial, output->target) == 0) {
        *output->partial = '\0';
        return true;
    }
    /* A mount point gives the first, and another user's file in a sticky directory the second. */
    if (errno != EBUSY && errno != EPERM)
        return false;
    scoped_fd int from = open(output->partial, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return from >= 0 && copy_to_target(output, from);
}

static bool commit(struct ownperf_output *output)
{
    if (fflush(output->stream) || ferror(output->stream))
        return false;
    if (output->is_in_memory && !copy_to_target(output, fileno(output->stream)))
        return false;
    if (fclose(take_ptr(output->stream)))
        return false;
    return output->is_in_place || !*output->partial || move_to_target(output);
}

static int fail_writing(const struct ownperf_output *output)
{
    return fail_errno("cannot write %s%s%s", output->is_in_place ? "to " : "", output->path,
                      output->is_read_only ? ", which is read-only" : "");
}

int ownperf_output_open(const char *path, uint64_t flags, struct ownperf_output **result,
                        FILE **stream)
{
    *result = NULL;
    *stream = NULL;
    int err = options_check_flags(flags, OWNPERF_OUTPUT_PRIVATE | OWNPERF_OUTPUT_IN_PLACE);
    if (err)
        return err;
    struct ownperf_output *output = calloc(1, sizeof *output + strlen(path) + 1);
    if (!output)
        return fail_memory();
    strcpy(output->path, path);
    output->mode = flags & OWNPERF_OUTPUT_PRIVATE ? 0600 : 0666;
    output->is_in_place = flags & OWNPERF_OUTPUT_IN_PLACE;
    if (!open_target(output)) {
        err = fail_writing(output);
        ownperf_output_close(output, false);
        return err;
    }
    *result = output;
    *stream = output->stream;
    return 0;
}

int ownperf_output_close(struct ownperf_output *output, int keep)
{
    if (!output)
        return 0;
    int err = keep && !commit(output) ? fail_writing(output) : 0;
    scope_fclose(&output->stream);
    if (*output->partial)
        unlink(output->partial);
    free(output);
    return err;
}
