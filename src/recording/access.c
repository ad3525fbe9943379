#include "recording/access.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/output_file.h"
#include "base/scope.h"
#include "recording/folder.h"
#include "recording/format.h"
#include "recording/metadata.h"

enum {
    /* Before it, every user could read a recording, though its own had not chosen so. */
    FIRST_PRIVATE_FORMAT = 2
};

static bool id_from(const char *text, id_t *id)
{
    char *end;
    if (!text)
        return false;
    unsigned long number = strtoul(text, &end, 10);
    *id = (id_t)number;
    return end != text && !*end && number < (id_t)-1;
}

struct access access_private(void)
{
    struct access access = {geteuid(), (gid_t)-1, PRIVATE_FOLDER, PRIVATE_FILE};
    id_t id;
    if (access.user != 0 || !id_from(secure_getenv("SUDO_UID"), &id))
        return access;
    access.user = id;
    if (id_from(secure_getenv("SUDO_GID"), &id))
        access.group = id;
    return access;
}

void access_inherit(struct access *access, int folder)
{
    struct stat directory, events;
    long version;
    metadata_inspect(folder, &version);
    if (version < FIRST_PRIVATE_FORMAT || fstat(folder, &directory) ||
        fstatat(folder, EVENTS_FILE, &events, AT_SYMLINK_NOFOLLOW))
        return;
    /* Or another user could plant a recording, in order to be let read the next. */
    if (events.st_uid != access->user || !S_ISREG(events.st_mode))
        return;
    /* Under an access control list, the group's bits are not what the group may do. */
    if (fgetxattr(folder, ACL_ATTRIBUTE, NULL, 0) > 0)
        return;
    access->group = events.st_gid;
    access->folder_mode = (directory.st_mode & (ACCESSPERMS | S_ISGID)) | PRIVATE_FOLDER;
    access->file_mode = (events.st_mode & ACCESSPERMS) | PRIVATE_FILE;
}

/* Only to what we made: in a shared directory, another user may have put a link under its name. */
static void grant(const struct access *access, int fd)
{
    struct stat st;
    if (fstat(fd, &st) || st.st_uid != geteuid())
        return;
    bool is_folder = S_ISDIR(st.st_mode);
    if (!is_folder && (!S_ISREG(st.st_mode) || st.st_nlink != 1))
        return;

    mode_t mode = is_folder ? access->folder_mode : access->file_mode;
    bool same_group = access->group == (gid_t)-1 || access->group == st.st_gid;
    if ((st.st_uid != access->user || !same_group) && fchown(fd, access->user, access->group))
        return;
    if ((st.st_mode & ALLPERMS) != mode)
        fchmod(fd, mode);
}

static int open_entry(int folder, const char *name)
{
    return openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

static void grant_entries(const struct access *access, int folder, bool is_top)
{
    scoped_dir DIR *dir = dir_from_fd(open_entry(folder, "."));
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        if (entry->d_name[0] == '.' || (is_top && !folder_owns(entry->d_name)))
            continue;
        scoped_fd int fd = open_entry(folder, entry->d_name);
        if (fd < 0)
            continue;
        if (is_top &&
            (!strcmp(entry->d_name, KERNEL_FOLDER) || !strcmp(entry->d_name, TRIMMED_FOLDER)))
            grant_entries(access, fd, false);
        grant(access, fd);
    }
}

/* A copy of the kernel's code is private, whatever the recording before it was. */
static struct access narrowed(const struct access *access, int folder)
{
    struct stat st;
    if (fstatat(folder, KERNEL_FOLDER, &st, AT_SYMLINK_NOFOLLOW) && errno == ENOENT)
        return *access;
    return (struct access){access->user, access->group, PRIVATE_FOLDER, PRIVATE_FILE};
}

void access_grant_folder(const struct access *access, int folder)
{
    struct access allowed = narrowed(access, folder);
    grant(&allowed, folder);
}

void access_grant_parts(const struct access *access, int folder)
{
    struct access allowed = narrowed(access, folder);
    grant_entries(&allowed, folder, true);
}

static bool access_of_events(int folder, struct access *access)
{
    struct stat st;
    if (fstatat(folder, EVENTS_FILE, &st, AT_SYMLINK_NOFOLLOW) || !S_ISREG(st.st_mode))
        return false;
    mode_t mode = (st.st_mode & ACCESSPERMS) | PRIVATE_FILE;
    mode_t search_where_readable = (mode & (S_IRUSR | S_IRGRP | S_IROTH)) >> 2;
    *access = (struct access){st.st_uid, st.st_gid, mode | search_where_readable, mode};
    return true;
}

void access_follow_events(int folder, int part)
{
    struct access access;
    if (access_of_events(folder, &access))
        grant(&access, part);
}

void access_even_out(int folder)
{
    struct access access;
    if (access_of_events(folder, &access))
        access_grant_parts(&access, folder);
}

bool access_is_read_only(int folder)
{
    struct stat st;
    if (fstat(folder, &st) == 0 && is_write_protected(&st))
        return true;
    return fstatat(folder, EVENTS_FILE, &st, 0) == 0 && is_write_protected(&st);
}
