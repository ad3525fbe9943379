#include "collect/channel_folder.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "agent/channel/channel.h"
#include "agent/channel/program.h"
#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"

#define FOLDER_PREFIX "ownperf-session-"

static void remove_folder(int parent, const char *name)
{
    scoped_dir DIR *dir =
        dir_from_fd(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!dir)
        return;
    for (struct dirent *entry; (entry = readdir(dir));)
        unlinkat(dirfd(dir), entry->d_name, 0);
    unlinkat(parent, name, AT_REMOVEDIR);
}

/* Remove the folders that this user's killed recorders have left, since they take up memory. */
static void remove_abandoned(const char *base)
{
    scoped_dir DIR *dir = opendir(base);
    for (struct dirent *entry; dir && (entry = readdir(dir));) {
        char path[NAME_MAX + 16];
        struct stat st;
        if (strncmp(entry->d_name, FOLDER_PREFIX, strlen(FOLDER_PREFIX)) != 0 ||
            fstatat(dirfd(dir), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) || !S_ISDIR(st.st_mode) ||
            st.st_uid != geteuid())
            continue;
        /* A recorder gives the file its size only once it has the lock. */
        snprintf(path, sizeof path, "%s/" CHANNEL_CONTROL_FILE, entry->d_name);
        scoped_fd int fd = openat(dirfd(dir), path, O_RDONLY | O_CLOEXEC);
        if (fd >= 0 && fstat(fd, &st) == 0 && st.st_size && flock(fd, LOCK_SH | LOCK_NB) == 0)
            remove_folder(dirfd(dir), entry->d_name);
    }
}

static int make_folder(struct channel_folder *folder)
{
    const char *bases[] = {"/dev/shm", getenv("XDG_RUNTIME_DIR"), getenv("TMPDIR"), "/tmp"};
    for (size_t i = 0; i < COUNT_OF(bases); i++) {
        if (!bases[i] || bases[i][0] != '/')
            continue;
        remove_abandoned(bases[i]);
        snprintf(folder->path, sizeof folder->path, "%s/" FOLDER_PREFIX "XXXXXX", bases[i]);
        if (mkdtemp(folder->path))
            return 0;
    }
    folder->path[0] = '\0';
    return fail_errno("cannot make a directory in /dev/shm, $XDG_RUNTIME_DIR, $TMPDIR or /tmp");
}

void *channel_folder_map_new(int fd, size_t size)
{
    if (!channel_file_may_reach(size))
        errno = EFBIG;
    else if (fd >= 0 && TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, (off_t)size)) == 0) {
        void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        return memory == MAP_FAILED ? NULL : memory;
    }
    return NULL;
}

int channel_folder_open(struct channel_folder *folder)
{
    *folder = (struct channel_folder){.fd = -1, .lock = -1};
    int err = make_folder(folder);
    if (err)
        return err;

    folder->fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->fd >= 0)
        folder->lock =
            openat(folder->fd, CHANNEL_CONTROL_FILE, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (folder->lock >= 0 && flock(folder->lock, LOCK_EX) == 0)
        folder->control = channel_folder_map_new(folder->lock, sizeof *folder->control);
    if (!folder->control)
        return fail_errno("cannot share memory through %s", folder->path);
    folder->control->magic = CHANNEL_MAGIC;
    return 0;
}

static void file_name(const struct channel_reader *reader, char name[16])
{
    snprintf(name, 16, "%08x", reader->number);
}

/* False if the next segment is not there, not finished, or not valid. */
static bool map_segment(struct channel_folder *folder, struct channel_reader *reader)
{
    char name[16];
    file_name(reader, name);
    scoped_fd int fd = openat(folder->fd, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    reader->error = fd < 0 && errno != ENOENT ? errno : 0;
    struct segment header;
    struct stat st;
    if (fd < 0 || pread(fd, &header, sizeof header, (off_t)reader->mapped) != sizeof header ||
        header.magic != CHANNEL_MAGIC || fstat(fd, &st))
        return false;

    uint64_t page = getpagesize(), size = header.ring_bytes;
    if (size < page || size & (size - 1) || reader->mapped + page + size > (uint64_t)st.st_size)
        return false;
    struct segment *segment =
        mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)reader->mapped);
    if (segment == MAP_FAILED) {
        reader->error = errno;
        return false;
    }

    reader->rings[reader->ring_count++] =
        (struct ring){&segment->control, (uint8_t *)segment + page, size};
    reader->first = reader->first ?: segment;
    reader->last = segment;
    reader->mapped += page + size;
    folder->bytes += size;
    return true;
}

int channel_folder_scan(struct channel_folder *folder)
{
    uint64_t now = clock_now();
    /* The bound is for a program that has overwritten the count. */
    for (int room = 4096; room && folder->numbers_seen < folder->control->channels; room--) {
        scoped_free struct channel_reader *reader = calloc(1, sizeof *reader);
        if (!reader || vec_push(&folder->readers, reader))
            return fail_memory();
        reader->first_seen = now;
        take_ptr(reader)->number = folder->numbers_seen++;
    }

    vec_each (entry, &folder->readers) {
        struct channel_reader *reader = *entry;
        while ((!reader->last || reader->last->has_next) &&
               reader->ring_count < CHANNEL_RINGS_MAX && map_segment(folder, reader))
            ;
        reader->done |= !reader->last && now - reader->first_seen > CHANNEL_WAIT_MAX;
    }
    return 0;
}

void channel_folder_remove_done(struct channel_folder *folder)
{
    size_t kept = 0;
    vec_each (entry, &folder->readers) {
        struct channel_reader *reader = *entry;
        if (!reader->done) {
            folder->readers.at[kept++] = reader;
            continue;
        }
        for (struct ring *ring = reader->rings; ring < reader->rings + reader->ring_count; ring++) {
            munmap(ring->data - getpagesize(), getpagesize() + ring->size);
            folder->bytes -= ring->size;
        }
        char name[16];
        file_name(reader, name);
        unlinkat(folder->fd, name, 0);
        free(reader);
    }
    folder->readers.count = kept;
}

/* Listing it may fail, or a program may add a file meanwhile. What is left after this, the next
 * recording removes. */
static void remove_own_folder(const struct channel_folder *folder)
{
    for (int tries = 0; tries < 3 && (!tries || !access(folder->path, F_OK)); tries++)
        remove_folder(AT_FDCWD, folder->path);
}

void channel_folder_close(struct channel_folder *folder)
{
    if (folder->control) {
        folder->control->stopped = true;
        munmap(folder->control, sizeof *folder->control);
    }
    vec_each (reader, &folder->readers)
        (*reader)->done = true;
    channel_folder_remove_done(folder);
    vec_free(&folder->readers);
    if (folder->path[0])
        remove_own_folder(folder);
    scope_close(&folder->fd);
    scope_close(&folder->lock);
}

static bool locate_preload(char path[PATH_MAX], int *err)
{
    /* Beside this library in a build directory, and in a folder next to it once installed. */
    Dl_info self;
    const char *own = dladdr((void *)channel_folder_open, &self) ? self.dli_fname : "";
    int length = (int)(basename(own) - own);
    for (int i = 0; i < 3; i++) {
        char candidate[PATH_MAX];
        snprintf(candidate, sizeof candidate, "%.*s%s" PRELOAD_NAME, i < 2 ? length : 0, own,
                 (const char *[]){"", "ownperf/", PRELOAD_DIR "/"}[i]);
        if (strchr(candidate, '/') &&
            try_lookup(err, realpath(candidate, path) && !access(path, R_OK)))
            return true;
    }
    return false;
}

/* Check that each wanted extension is beside the library, and link to it if `needs_links`. */
static int find_extensions(const struct channel_folder *folder, const char *library,
                           bool needs_links)
{
    for (unsigned i = 0; i < EXTENSIONS; i++) {
        if (!(folder->control->extensions & 1U << i))
            continue;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s%s", (int)(basename(library) - library), library,
                 extension_file(i));
        if (access(path, R_OK))
            return fail_errno("cannot read %s", path);
        if (needs_links && symlinkat(path, folder->fd, extension_file(i)))
            return fail_errno("cannot link to %s", path);
    }
    return 0;
}

int channel_folder_find_preload(const struct channel_folder *folder, char path[PATH_MAX])
{
    int err = 0;
    if (!locate_preload(path, &err)) {
        if (err)
            return fail_reading(err, PRELOAD_NAME);
        return fail(ENOENT, "cannot find " PRELOAD_NAME " beside libownperf or in " PRELOAD_DIR);
    }
    bool needs_links = strpbrk(path, " :$");
    err = find_extensions(folder, path, needs_links);
    if (err || !needs_links)
        return err;
    if (symlinkat(path, folder->fd, PRELOAD_NAME))
        return fail_errno("cannot link to %s", path);
    char platforms[PATH_MAX];
    snprintf(platforms, sizeof platforms, "%.*s" PLATFORMS_FOLDER, (int)(basename(path) - path),
             path);
    if (symlinkat(platforms, folder->fd, PLATFORMS_FOLDER))
        return fail_errno("cannot link to %s", platforms);
    snprintf(path, PATH_MAX, "%s/" PRELOAD_NAME, folder->path);
    return 0;
}
