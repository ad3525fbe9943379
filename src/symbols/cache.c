#include "symbols/cache.h"

#include <fcntl.h>
#include <libdeflate.h>
#include <limits.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/scope.h"

/* An entry is the checksum of its contents, and then those. */
typedef uint32_t checksum;

void *large_allocate(size_t size)
{
    size_t huge = 2 << 20, rounded = (size + huge) & ~(huge - 1);
    char *memory = size < huge ? malloc(size + 1) : aligned_alloc(huge, rounded);
    if (!memory)
        return NULL;
    if (size >= huge)
        madvise(memory, rounded, MADV_HUGEPAGE);
    memory[size] = '\0';
    return memory;
}

/* Open a folder of this user's, making it if `makes`. Takes over `parent`, which is one too: under
 * sudo, nothing is made in the home of another. */
static int open_own(int parent, const char *name, bool makes, mode_t forbidden)
{
    scoped_fd int taken = parent;
    struct stat st;
    if (makes && parent >= 0)
        mkdirat(parent, name, 0700);
    scoped_fd int fd = openat(taken, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &st) || st.st_uid != geteuid() || st.st_mode & forbidden)
        return -1;
    return take_fd(fd);
}

static int open_folder(bool makes)
{
    const char *base = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    int caches;
    if (base && *base == '/')
        caches = open_own(AT_FDCWD, base, false, 0);
    else if (home && *home == '/')
        caches = open_own(open_own(AT_FDCWD, home, false, 0), ".cache", makes, 0);
    else
        return -1;
    return open_own(caches, "ownperf", makes, S_IRWXG | S_IRWXO);
}

void *cache_read(const char *name, size_t *size)
{
    scoped_fd int folder = open_folder(false);
    scoped_fd int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat st;
    checksum stored;
    if (fd < 0 || fstat(fd, &st) || (uint64_t)st.st_size - sizeof stored > CACHE_ENTRY_MAX)
        return NULL;

    *size = st.st_size - sizeof stored;
    scoped_free void *bytes = large_allocate(*size);
    if (!bytes || pread(fd, &stored, sizeof stored, 0) != sizeof stored ||
        pread(fd, bytes, *size, sizeof stored) != (ssize_t)*size ||
        libdeflate_crc32(0, bytes, *size) != stored)
        return NULL;
    futimens(fd, NULL);
    return take_ptr(bytes);
}

/* Delete the entries that were used longest ago, until there is room for so many more bytes. */
static bool make_room(int folder, uint64_t size)
{
    scoped_dir DIR *entries = dir_from_fd(openat(folder, ".", O_RDONLY | O_CLOEXEC));
    while (entries) {
        char oldest[NAME_MAX + 1] = "";
        time_t oldest_time = 0;
        uint64_t total = size;
        struct stat st;
        for (struct dirent *entry; (entry = readdir(entries));) {
            if (fstatat(folder, entry->d_name, &st, AT_SYMLINK_NOFOLLOW) || !S_ISREG(st.st_mode))
                continue;
            total += st.st_size;
            if (!*oldest || st.st_mtime < oldest_time) {
                oldest_time = st.st_mtime;
                strcpy(oldest, entry->d_name);
            }
        }
        if (total <= CACHE_BYTES_MAX)
            return true;
        if (unlinkat(folder, oldest, 0))
            break;
        rewinddir(entries);
    }
    return false;
}

void cache_write(const char *name, const void *bytes, size_t size)
{
    /* Writing past the process's limit would raise SIGXFSZ. */
    struct rlimit limit;
    size_t total = sizeof(checksum) + size;
    if (size > CACHE_ENTRY_MAX || getrlimit(RLIMIT_FSIZE, &limit) || total > limit.rlim_cur)
        return;
    scoped_fd int folder = open_folder(true);
    if (folder < 0 || !make_room(folder, total))
        return;

    /* To whoever reads it meanwhile, its checksum is wrong. */
    unlinkat(folder, name, 0);
    scoped_fd int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    checksum sum = libdeflate_crc32(0, bytes, size);
    if (fd >= 0 &&
        (write(fd, &sum, sizeof sum) != sizeof sum || write(fd, bytes, size) != (ssize_t)size))
        unlinkat(folder, name, 0);
}
