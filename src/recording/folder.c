#include "recording/folder.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"
#include "recording/format.h"
#include "recording/metadata.h"
#include "recording/pieces.h"

#define HIDDEN_PREFIX ".ownperf-"
/* Where a directory that cannot be renamed keeps its previous recording. */
#define INNER_OLD "ownperf.old"

enum {
    OLD_NAME_MAX = PATH_MAX + sizeof INNER_OLD + 1
};

enum contents {
    ABSENT,
    EMPTY,
    RECORDING,
    PIECES,
};

bool folder_owns(const char *name)
{
    return !strcmp(name, METADATA_FILE) || !strcmp(name, EVENTS_FILE) ||
           !strcmp(name, TRIMMED_FOLDER) || !strcmp(name, KERNEL_FOLDER) || is_trace_file(name);
}

static bool matches_any(const char *name, const char *const *patterns)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

bool folder_is_desktop_file(const char *name)
{
    /* clang-format off */
    static const char *const patterns[] = {
        ".DS_Store", "._*", ".AppleDouble", ".localized", "Icon\r",      /* macOS */
        "Thumbs.db", "ehthumbs.db", "desktop.ini", "*:Zone.Identifier",  /* Windows */
        ".directory", "@eaDir",                                          /* KDE, Synology */
        ".metadata",                       /* our own, if we were killed while writing it */
        NULL};
    /* clang-format on */
    return matches_any(name, patterns);
}

/* Such a folder may lie beside a recording. It may hold somebody's data, so it is never deleted. */
static bool is_system_folder(const char *name)
{
    static const char *const patterns[] = {
        "lost+found", ".Trash*",      ".fseventsd",      ".Spotlight-V100", ".TemporaryItems",
        ".snapshot",  "$RECYCLE.BIN", "System Volume *", INNER_OLD,         NULL};
    return matches_any(name, patterns) || !strncmp(name, HIDDEN_PREFIX, strlen(HIDDEN_PREFIX));
}

static int refuse_busy(const char *path)
{
    return fail(EBUSY, "another ownperf is recording to %s. Choose another name with -o.", path);
}

static int refuse_closed(const char *path)
{
    return fail(EACCES,
                "%s is closed to this user, so it is left alone. Move it, or choose another name "
                "with -o.",
                path);
}

static int refuse_read_only(const char *path)
{
    return fail(EACCES,
                "%s is read-only, so it is left alone. Move it, or choose another name with -o.",
                path);
}

bool folder_in_use(int fd)
{
    if (flock(fd, LOCK_SH | LOCK_NB))
        return errno == EWOULDBLOCK;
    flock(fd, LOCK_UN);
    return false;
}

/* Returns an enum contents, or fails if `path` holds anything that must not be replaced. */
static int inspect(const char *path, bool will_delete)
{
    scoped_dir DIR *dir = opendir(path);
    if (!dir && errno == ENOTDIR)
        return fail(EEXIST, "%s is not a directory, so it is left alone. Choose another with -o.",
                    path);
    if (!dir && errno == EACCES)
        return refuse_closed(path);
    if (!dir)
        return errno == ENOENT ? ABSENT : fail_errno("cannot open %s", path);
    if (folder_in_use(dirfd(dir)))
        return refuse_busy(path);

    long version;
    int state = metadata_inspect(dirfd(dir), &version);
    if (state < 0)
        return fail_reading(state, path);
    if (!version && faccessat(dirfd(dir), METADATA_FILE, R_OK, AT_EACCESS) && errno == EACCES)
        return refuse_closed(path);
    scoped(piece_list_free) struct piece_list pieces = {0};
    int err = pieces_list(dirfd(dir), &pieces);
    if (err)
        return fail(-err, "%s: %s", path, ownperf_error());

    bool has_pieces = pieces.numbers.count;
    if ((version || has_pieces) && access_is_read_only(dirfd(dir)))
        return refuse_read_only(path);

    enum contents contents = EMPTY;
    for (struct dirent *entry; (errno = 0, entry = readdir(dir));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;
        if (folder_is_desktop_file(entry->d_name) ||
            (!will_delete && is_system_folder(entry->d_name)))
            continue;
        if (!version && pieces_own(entry->d_name)) {
            contents = PIECES;
            continue;
        }
        /* Other files may lie beside pieces, unless the directory is to be deleted. */
        if (!version && has_pieces && !will_delete && !folder_owns(entry->d_name))
            continue;
        if (!version)
            return fail(EEXIST,
                        "%s exists and is not a recording, so it is left alone. "
                        "Move it, or choose another name with -o.",
                        path);
        if (will_delete && !folder_owns(entry->d_name))
            return fail(EEXIST,
                        "%s would be replaced, but it holds %s, which is no part of a recording. "
                        "Move it, or choose another name with -o.",
                        path, entry->d_name);
        contents = RECORDING;
    }
    return errno ? fail_errno("cannot list %s", path) : (int)contents;
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
    (void)st, (void)type, (void)walk;
    return remove(path);
}

static int remove_tree(const char *path)
{
    return nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

/* Whether the directory must stay where it is, so that only what it holds can be replaced. */
static bool must_stay(const char *path, int fd)
{
    struct statx own;
    struct stat parent, inner;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_UID, &own) || fstatat(fd, "..", &parent, 0))
        return true;
    bool is_mount_point = own.stx_attributes & STATX_ATTR_MOUNT_ROOT ||
                          makedev(own.stx_dev_major, own.stx_dev_minor) != parent.st_dev;
    bool is_pinned = parent.st_mode & S_ISVTX && geteuid() != 0 && own.stx_uid != geteuid();
    if (is_mount_point || is_pinned || faccessat(fd, "..", W_OK, AT_EACCESS))
        return true;
    if (fstatat(fd, INNER_OLD, &inner, AT_SYMLINK_NOFOLLOW) == 0)
        return true;

    /* The user's shell, and the program, would move along with it. */
    char here[PATH_MAX];
    size_t length = strlen(path);
    return getcwd(here, sizeof here) && !strncmp(here, path, length) &&
           (here[length] == '/' || !here[length]);
}

static void old_name(const struct folder *folder, char old[OLD_NAME_MAX])
{
    snprintf(old, OLD_NAME_MAX, folder->stays ? "%s/" INNER_OLD : "%s.old", folder->path);
}

/* Two recorders that start together can read the same time. */
static void hidden_name(char name[HIDDEN_NAME_MAX])
{
    snprintf(name, HIDDEN_NAME_MAX, HIDDEN_PREFIX "%x-%llx", gettid(),
             (unsigned long long)clock_now());
}

static int open_directory(int parent, const char *name)
{
    return openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int make_staging(struct folder *folder)
{
    char hidden[HIDDEN_NAME_MAX];
    hidden_name(hidden);
    snprintf(folder->staging, sizeof folder->staging, "%.*s%s",
             (int)(basename(folder->path) - folder->path), folder->path, hidden);
    if (mkdir(folder->staging, PRIVATE_FOLDER) == 0)
        return 0;
    folder->staging[0] = '\0';
    return fail_errno("cannot create %s", folder->path);
}

static bool is_recorded(const char *name)
{
    return folder_owns(name) || pieces_own(name);
}

/* Returns false with errno set on failure. */
static bool move_recorded(int from, int to)
{
    scoped_dir DIR *dir = dir_from_fd(open_directory(from, "."));
    for (const struct dirent *entry; dir && (errno = 0, entry = readdir(dir));)
        if (is_recorded(entry->d_name) && renameat(from, entry->d_name, to, entry->d_name))
            return false;
    return dir && !errno;
}

/* Move the previous recording out of the way, within its directory. */
static int set_aside(struct folder *folder)
{
    hidden_name(folder->aside);
    scoped_fd int aside = -1;
    if (mkdirat(folder->fd, folder->aside, PRIVATE_FOLDER) == 0)
        aside = open_directory(folder->fd, folder->aside);
    if (aside < 0 || !move_recorded(folder->fd, aside))
        return fail_errno("cannot move the previous recording in %s aside", folder->path);
    access_grant_folder(&folder->access, aside);
    return 0;
}

static void put_back(const struct folder *folder)
{
    scoped_fd int aside = open_directory(folder->fd, folder->aside);
    if (aside >= 0)
        move_recorded(aside, folder->fd);
    unlinkat(folder->fd, folder->aside, AT_REMOVEDIR);
}

/* Decide how the recording that is there will be kept, and check that it can be. */
static int plan_replacement(struct folder *folder)
{
    scoped_fd int fd = open_directory(AT_FDCWD, folder->path);
    if (fd < 0)
        return fail_errno("cannot open %s", folder->path);
    folder->stays = must_stay(folder->path, fd);
    access_inherit(&folder->access, fd);

    char old[OLD_NAME_MAX];
    old_name(folder, old);
    int contents = inspect(old, true);
    return contents < 0 ? contents : 0;
}

static int set_path(struct folder *folder, const char *path)
{
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    if (!length || length > PATH_MAX - 64)
        return fail(EINVAL, "the recording's name is %s", length ? "too long" : "empty");
    if (!realpath(path, folder->path))
        snprintf(folder->path, sizeof folder->path, "%.*s", (int)length, path);
    return 0;
}

int folder_create(struct folder *folder, const char *path, bool pieces)
{
    *folder = (struct folder){.fd = -1, .access = access_private()};
    int err = set_path(folder, path);
    if (err)
        return err;
    int contents = inspect(folder->path, false);
    if (contents < 0)
        return contents;

    bool replaces = contents == RECORDING || (contents == PIECES && !pieces);
    if (replaces && (err = plan_replacement(folder)))
        return err;
    if ((contents == ABSENT || (replaces && !folder->stays)) && (err = make_staging(folder)))
        return err;

    folder->fd = open_directory(AT_FDCWD, *folder->staging ? folder->staging : folder->path);
    if (folder->fd < 0)
        return fail_errno("cannot open %s", folder->path);
    /* Where the file system has no locks, two recorders simply do not notice each other. */
    if (flock(folder->fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
        return refuse_busy(folder->path);
    if (folder->stays && (err = set_aside(folder)))
        return err;
    folder->is_cleared = true;
    return 0;
}

/* Rename `previous`, which is relative to `parent`, to the place of the recording before it. */
static int keep_as_old(const struct folder *folder, int parent, const char *previous)
{
    char old[OLD_NAME_MAX];
    old_name(folder, old);
    int contents = inspect(old, true);
    if (contents < 0)
        return contents;
    if ((contents != ABSENT && remove_tree(old)) || renameat(parent, previous, AT_FDCWD, old))
        return fail_errno("cannot keep the previous recording as %s", old);
    return 0;
}

static int leave_staging(struct folder *folder)
{
    int contents = inspect(folder->path, false);
    if (contents < 0)
        return contents;
    int err = contents >= RECORDING ? keep_as_old(folder, AT_FDCWD, folder->path) : 0;
    if (err)
        return err;
    if (rename(folder->staging, folder->path))
        return fail_errno("cannot create %s", folder->path);
    access_grant_folder(&folder->access, folder->fd);
    return 0;
}

int folder_commit(struct folder *folder)
{
    int err = 0;
    if (*folder->staging)
        err = leave_staging(folder);
    else if (*folder->aside)
        err = keep_as_old(folder, folder->fd, folder->aside);
    if (err)
        return err;
    access_grant_parts(&folder->access, folder->fd);
    folder->committed = true;
    return 0;
}

/* From a directory that is used as it stands. */
static void remove_new_parts(const struct folder *folder)
{
    char part[PATH_MAX + NAME_MAX + 2];
    scoped_dir DIR *dir = dir_from_fd(open_directory(folder->fd, "."));
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        snprintf(part, sizeof part, "%s/%s", folder->path, entry->d_name);
        if (folder_owns(entry->d_name))
            remove_tree(part);
    }
}

void folder_close(struct folder *folder)
{
    if (folder->committed) {
        access_even_out(folder->fd);
    } else if (*folder->staging) {
        remove_tree(folder->staging);
    } else {
        if (folder->is_cleared)
            remove_new_parts(folder);
        if (*folder->aside)
            put_back(folder);
    }
    if (folder->fd >= 0)
        folder_unlock_and_close(folder->fd);
}

void folder_unlock_and_close(int fd)
{
    flock(fd, LOCK_UN); /* a forked child may still have the descriptor */
    close(fd);
}
