#include "symbols/cache.h"

#include <fcntl.h>
#include <libdeflate.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/scope.h"

/* An entry is its contents, and then a checksum for each block of them. The last block is short,
 * and may be empty. */
typedef uint32_t checksum;

enum {
    BLOCK = 16 << 10,
    BLOCKS_MAX = CACHE_ENTRY_MAX / BLOCK + 1,
};

static size_t checksum_bytes(size_t size)
{
    return (size / BLOCK + 1) * sizeof(checksum);
}

/* It starts from the size, so that no block of an entry that was cut short seems sound. */
static checksum sum_block(const void *contents, size_t size, size_t block)
{
    size_t start = block * BLOCK;
    return libdeflate_crc32(size + 1, (const char *)contents + start, MIN(BLOCK, size - start));
}

#define HUGE_PAGE ((size_t)2 << 20)

void prefer_huge_pages(void *memory, size_t size)
{
    uintptr_t start = roundup((uintptr_t)memory, HUGE_PAGE), end = (uintptr_t)memory + size;
    if (start + HUGE_PAGE <= end)
        madvise((void *)start, (end - start) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

void *large_allocate(size_t size)
{
    size_t rounded = roundup(size + 1, HUGE_PAGE);
    char *memory = size < HUGE_PAGE ? malloc(size + 1) : aligned_alloc(HUGE_PAGE, rounded);
    if (!memory)
        return NULL;
    if (size >= HUGE_PAGE)
        prefer_huge_pages(memory, rounded);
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

int cache_open(const char *name, size_t *size)
{
    scoped_fd int folder = open_folder(false);
    scoped_fd int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) || (size_t)st.st_size < sizeof(checksum))
        return -1;
    size_t whole_blocks = (st.st_size - sizeof(checksum)) / (BLOCK + sizeof(checksum));
    *size = st.st_size - (whole_blocks + 1) * sizeof(checksum);
    if (*size > CACHE_ENTRY_MAX)
        return -1;
    futimens(fd, NULL);
    return take_fd(fd);
}

static bool read_all(int fd, void *bytes, size_t size, size_t offset)
{
    return pread(fd, bytes, size, (off_t)offset) == (ssize_t)size;
}

bool cache_read_part(int entry, void *contents, size_t size, size_t offset, size_t count)
{
    checksum stored[BLOCKS_MAX];
    size_t first = offset / BLOCK, blocks = (offset + count) / BLOCK + 1 - first;
    size_t start = first * BLOCK;
    if (!read_all(entry, (char *)contents + start, MIN(blocks * BLOCK, size - start), start) ||
        !read_all(entry, stored, blocks * sizeof *stored, size + first * sizeof *stored))
        return false;
    for (size_t i = 0; i < blocks; i++)
        if (sum_block(contents, size, first + i) != stored[i])
            return false;
    return true;
}

void *cache_read(const char *name, size_t *size)
{
    scoped_fd int entry = cache_open(name, size);
    scoped_free void *bytes = entry < 0 ? NULL : large_allocate(*size);
    return bytes && cache_read_part(entry, bytes, *size, 0, *size) ? take_ptr(bytes) : NULL;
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
    size_t total = size + checksum_bytes(size);
    if (size > CACHE_ENTRY_MAX || getrlimit(RLIMIT_FSIZE, &limit) || total > limit.rlim_cur)
        return;
    scoped_fd int folder = open_folder(true);
    if (folder < 0 || !make_room(folder, total))
        return;

    /* To whoever reads it meanwhile, its checksums are wrong. */
    unlinkat(folder, name, 0);
    scoped_fd int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    checksum sums[BLOCKS_MAX];
    for (size_t block = 0; block <= size / BLOCK; block++)
        sums[block] = sum_block(bytes, size, block);
    if (fd >= 0 && (write(fd, bytes, size) != (ssize_t)size ||
                    write(fd, sums, checksum_bytes(size)) != (ssize_t)checksum_bytes(size)))
        unlinkat(folder, name, 0);
}
