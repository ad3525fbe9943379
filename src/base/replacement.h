/* Writing a file so that an existing one is replaced only once the new one is whole, and keeps its
 * mode and owner. A link is followed, and a pipe or a device is written in place. All here, since
 * the command needs it too. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#define ACL_ATTRIBUTE "system.posix_acl_access"

struct replacement {
    FILE *out;
    bool is_read_only; /* why it could not be opened */
    char target[PATH_MAX];
    char partial[PATH_MAX + 64]; /* what `out` writes to; "" if that is the target itself */
};

/* Root could write to such a file, but whoever took the permission away meant root too. */
static inline bool is_write_protected(const struct stat *st)
{
    return !(st->st_mode & (S_IWUSR | S_IWGRP | S_IWOTH));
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

/* A new file gets `mode`, less the umask. Returns false with errno set on failure. */
static inline bool replacement_open(struct replacement *r, const char *path, mode_t mode)
{
    struct stat old;
    r->out = NULL;
    r->is_read_only = false;
    r->partial[0] = '\0';
    bool exists = stat(path, &old) == 0;
    if (!exists && errno != ENOENT)
        return false;
    if (exists && !S_ISREG(old.st_mode))
        return (r->out = fopen(path, "we"));
    r->is_read_only = exists && is_write_protected(&old);
    if (r->is_read_only) {
        errno = EACCES;
        return false;
    }
    if (exists && (access(path, W_OK) || !realpath(path, r->target)))
        return false;
    if (!exists)
        snprintf(r->target, sizeof r->target, "%s", path);

    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(r->partial, sizeof r->partial, "%.*s.ownperf-%x-%lx",
             (int)(basename(r->target) - r->target), r->target, getpid(), now.tv_nsec);
    int fd = open(r->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : mode);
    if (fd < 0)
        return false;
    if (!exists || replacement_copy_access(fd, path, &old) == 0)
        r->out = fdopen(fd, "w");
    if (r->out)
        return true;
    int saved = errno;
    close(fd);
    unlink(r->partial);
    errno = saved;
    return false;
}

/* Close the file and put it in its place. Returns false with errno set on failure. */
static inline bool replacement_commit(struct replacement *r)
{
    bool whole = fflush(r->out) == 0 && !ferror(r->out);
    whole &= fclose(r->out) == 0;
    r->out = NULL;
    if (whole && (!*r->partial || rename(r->partial, r->target) == 0))
        return true;
    replacement_discard(r);
    return false;
}
