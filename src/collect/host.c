#include "collect/host.h"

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

/* What this user's killed recorders left behind takes up memory. */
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

static int make_folder(struct host *host)
{
    const char *bases[] = {"/dev/shm", getenv("XDG_RUNTIME_DIR"), getenv("TMPDIR"), "/tmp"};
    for (size_t i = 0; i < COUNT_OF(bases); i++) {
        if (!bases[i] || bases[i][0] != '/')
            continue;
        remove_abandoned(bases[i]);
        snprintf(host->path, sizeof host->path, "%s/" FOLDER_PREFIX "XXXXXX", bases[i]);
        if (mkdtemp(host->path))
            return 0;
    }
    host->path[0] = '\0';
    return fail_errno("cannot make a directory in /dev/shm, $XDG_RUNTIME_DIR, $TMPDIR or /tmp");
}

void *host_map_new(int fd, size_t size)
{
    if (!channel_file_may_reach(size))
        errno = EFBIG;
    else if (fd >= 0 && TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, (off_t)size)) == 0) {
        void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        return memory == MAP_FAILED ? NULL : memory;
    }
    return NULL;
}

int host_open(struct host *host)
{
    *host = (struct host){.folder = -1, .lock = -1};
    int err = make_folder(host);
    if (err)
        return err;

    host->folder = open(host->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (host->folder >= 0)
        host->lock =
            openat(host->folder, CHANNEL_CONTROL_FILE, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (host->lock >= 0 && flock(host->lock, LOCK_EX) == 0)
        host->session = host_map_new(host->lock, sizeof *host->session);
    if (!host->session)
        return fail_errno("cannot share memory through %s", host->path);
    host->session->magic = CHANNEL_MAGIC;
    return 0;
}

static void file_name(const struct guest *guest, char name[16])
{
    snprintf(name, 16, "%08x", guest->number);
}

/* False if the next segment is not there, not finished, or not to be believed. */
static bool map_segment(struct host *host, struct guest *guest)
{
    char name[16];
    file_name(guest, name);
    scoped_fd int fd = openat(host->folder, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct segment header;
    struct stat st;
    if (fd < 0 || pread(fd, &header, sizeof header, (off_t)guest->mapped) != sizeof header ||
        header.magic != CHANNEL_MAGIC || fstat(fd, &st))
        return false;

    uint64_t page = getpagesize(), size = header.ring_bytes;
    if (size < page || size & (size - 1) || guest->mapped + page + size > (uint64_t)st.st_size)
        return false;
    struct segment *segment =
        mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)guest->mapped);
    if (segment == MAP_FAILED)
        return false;

    guest->rings[guest->ring_count++] =
        (struct ring){&segment->control, (uint8_t *)segment + page, size};
    guest->first = guest->first ?: segment;
    guest->last = segment;
    guest->mapped += page + size;
    host->bytes += size;
    return true;
}

int host_admit(struct host *host)
{
    uint64_t now = clock_now();
    /* The bound is for a program that has scribbled on the count. */
    for (int room = 4096; room && host->numbers_seen < host->session->channels; room--) {
        scoped_free struct guest *guest = calloc(1, sizeof *guest);
        if (!guest || vec_push(&host->guests, guest))
            return fail_memory();
        guest->first_seen = now;
        take_ptr(guest)->number = host->numbers_seen++;
    }

    vec_each (entry, &host->guests) {
        struct guest *guest = *entry;
        while ((!guest->last || guest->last->has_next) && guest->ring_count < CHANNEL_RINGS_MAX &&
               map_segment(host, guest))
            ;
        guest->done |= !guest->last && now - guest->first_seen > CHANNEL_PATIENCE;
    }
    return 0;
}

void host_dismiss(struct host *host)
{
    size_t kept = 0;
    vec_each (entry, &host->guests) {
        struct guest *guest = *entry;
        if (!guest->done) {
            host->guests.at[kept++] = guest;
            continue;
        }
        for (struct ring *ring = guest->rings; ring < guest->rings + guest->ring_count; ring++) {
            munmap(ring->data - getpagesize(), getpagesize() + ring->size);
            host->bytes -= ring->size;
        }
        char name[16];
        file_name(guest, name);
        unlinkat(host->folder, name, 0);
        free(guest);
    }
    host->guests.count = kept;
}

/* Listing it may fail, or a program may add a file meanwhile. What is left after this, the next
 * session removes. */
static void remove_own_folder(const struct host *host)
{
    for (int tries = 0; tries < 3 && (!tries || !access(host->path, F_OK)); tries++)
        remove_folder(AT_FDCWD, host->path);
}

void host_close(struct host *host)
{
    if (host->session) {
        host->session->stopped = true;
        munmap(host->session, sizeof *host->session);
    }
    vec_each (guest, &host->guests)
        (*guest)->done = true;
    host_dismiss(host);
    vec_free(&host->guests);
    if (host->path[0])
        remove_own_folder(host);
    scope_close(&host->folder);
    scope_close(&host->lock);
}

static bool locate_preload(char path[PATH_MAX], int *err)
{
    /* Beside this library in a build directory, and in a folder next to it once installed. */
    Dl_info self;
    const char *own = dladdr((void *)host_open, &self) ? self.dli_fname : "";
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

int host_find_preload(const struct host *host, char path[PATH_MAX])
{
    int err = 0;
    if (!locate_preload(path, &err)) {
        if (err)
            return fail_reading(err, PRELOAD_NAME);
        return fail(ENOENT, "cannot find " PRELOAD_NAME " beside libownperf or in " PRELOAD_DIR);
    }
    if (!strpbrk(path, " :$"))
        return 0;
    if (symlinkat(path, host->folder, PRELOAD_NAME))
        return fail_errno("cannot link to %s", path);
    char platforms[PATH_MAX];
    snprintf(platforms, sizeof platforms, "%.*s" PLATFORMS_FOLDER, (int)(basename(path) - path),
             path);
    if (symlinkat(platforms, host->folder, PLATFORMS_FOLDER))
        return fail_errno("cannot link to %s", platforms);
    snprintf(path, PATH_MAX, "%s/" PRELOAD_NAME, host->path);
    return 0;
}
