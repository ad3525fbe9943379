/* Writing a file so that an existing one is replaced only once the new one is whole, and keeps its
 * mode and owner. A link is followed, and a pipe, a device or our own standard output is written in
 * place. A file that cannot be renamed over, such as one that is mounted into a container, gets a
 * copy of the new one. All here, since the command needs it too. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#define ACL_ATTRIBUTE "system.posix_acl_access"

struct replacement {
    FILE *out;
    bool is_read_only; /* why it could not be opened */
    bool is_in_memory; /* `out` writes to a file without a name */
    mode_t mode;       /* of a new target */
    char target[PATH_MAX];
    char partial[PATH_MAX + 64]; /* the file beside the target that `out` writes to, or "" */
};

/* Root could write to such a file, but whoever took the permission away meant root too. */
static inline bool is_write_protected(const struct stat *st)
{
    return !(st->st_mode & (S_IWUSR | S_IWGRP | S_IWOTH));
}

/* Which of standard output and standard error is open on this file, or -1. A name such as
 * /dev/stdout must not empty or replace the log that it leads to. */
static inline int standard_stream_on(const struct stat *file)
{
    struct stat st;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (fstat(fd, &st) == 0 && st.st_dev == file->st_dev && st.st_ino == file->st_ino)
            return fd;
    return -1;
}

/* Returns false if `from` has an access control list, and `to` did not get it. */
static inline bool replacement_copy_acl(int to, const char *from)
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
static inline int replacement_copy_access(int to, const char *from, const struct stat *st)
{
    mode_t mode = st->st_mode & ACCESSPERMS;
    bool same_group = !fchown(to, st->st_uid, st->st_gid) || !fchown(to, (uid_t)-1, st->st_gid);
    if (!same_group || !replacement_copy_acl(to, from))
        mode &= ~(mode_t)S_IRWXG;
    /* File systems without modes, such as FAT, refuse. */
    return fchmod(to, mode) && errno != EPERM && errno != ENOTSUP ? -1 : 0;
}

/* Throw away what was written. Keeps errno. */
static inline void replacement_discard(struct replacement *r)
{
    int saved = errno;
    if (r->out)
        fclose(r->out);
    if (*r->partial)
        unlink(r->partial);
    errno = saved;
}

/* Make `out` of a descriptor, which may be a failure's -1, or else close it. */
static inline bool replacement_adopt(struct replacement *r, int fd)
{
    if (fd < 0)
        return false;
    if ((r->out = fdopen(fd, "w")))
        return true;
    int saved = errno;
    close(fd);
    errno = saved;
    replacement_discard(r);
    return false;
}

static inline bool replacement_open_in_memory(struct replacement *r)
{
    r->is_in_memory = true;
    return replacement_adopt(r, memfd_create("ownperf-output", MFD_CLOEXEC));
}

/* `old` is NULL if there is no target yet. */
static inline bool replacement_open_beside(struct replacement *r, const struct stat *old)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(r->partial, sizeof r->partial, "%.*s.ownperf-%x-%lx",
             (int)(basename(r->target) - r->target), r->target, getpid(), now.tv_nsec);
    int fd = open(r->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old ? 0600 : r->mode);
    if (fd < 0) {
        r->partial[0] = '\0';
        bool is_denied = errno == EACCES || errno == EPERM || errno == EROFS;
        return old && is_denied && replacement_open_in_memory(r);
    }
    if (!replacement_adopt(r, fd))
        return false;
    if (!old || replacement_copy_access(fd, r->target, old) == 0)
        return true;
    replacement_discard(r);
    return false;
}

/* A new file gets `mode`, less the umask. Returns false with errno set on failure. */
static inline bool replacement_open(struct replacement *r, const char *path, mode_t mode)
{
    struct stat old;
    *r = (struct replacement){.mode = mode};
    if (stat(path, &old)) {
        if (errno != ENOENT)
            return false;
        snprintf(r->target, sizeof r->target, "%s", path);
        if (lstat(path, &old) == 0) /* a link to a file that is yet to be made */
            return replacement_open_in_memory(r);
        return errno == ENOENT && replacement_open_beside(r, NULL);
    }
    if (!S_ISREG(old.st_mode))
        return (r->out = fopen(path, "we"));
    int stream = standard_stream_on(&old);
    if (stream >= 0)
        return replacement_adopt(r, fcntl(stream, F_DUPFD_CLOEXEC, 0));
    r->is_read_only = is_write_protected(&old);
    if (r->is_read_only) {
        errno = EACCES;
        return false;
    }
    if (access(path, W_OK) || !realpath(path, r->target))
        return false;
    return replacement_open_beside(r, &old);
}

/* The room is reserved first, so that a full disk leaves the old contents alone. */
static inline bool replacement_overwrite(int to, int from)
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
static inline bool replacement_copy_to_target(const struct replacement *r, int from)
{
    int to = open(r->target, O_WRONLY | O_CREAT | O_CLOEXEC, r->mode);
    if (to < 0)
        return false;
    bool is_whole = replacement_overwrite(to, from);
    return close(to) == 0 && is_whole;
}

static inline bool replacement_move_to_target(const struct replacement *r)
{
    if (rename(r->partial, r->target) == 0)
        return true;
    /* A mount point gives the first, and another user's file in a sticky directory the second. */
    if (errno != EBUSY && errno != EPERM)
        return false;
    int from = open(r->partial, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (from < 0)
        return false;
    bool is_copied = replacement_copy_to_target(r, from);
    close(from);
    if (is_copied)
        unlink(r->partial);
    return is_copied;
}

/* Close the file and put it in its place. Returns false with errno set on failure. */
static inline bool replacement_commit(struct replacement *r)
{
    bool whole = fflush(r->out) == 0 && !ferror(r->out);
    if (whole && r->is_in_memory)
        whole = replacement_copy_to_target(r, fileno(r->out));
    whole &= fclose(r->out) == 0;
    r->out = NULL;
    if (whole && (!*r->partial || replacement_move_to_target(r)))
        return true;
    replacement_discard(r);
    return false;
}
