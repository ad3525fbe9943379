/* Reaching more of a mapped file without its descriptor, which the program could close, and without
 * its name, which the program may no longer be allowed to open. */
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "agent/channel/channel.h"
#include "agent/trace/tracer.h"

enum {
    STEP = 64 << 10 /* a multiple of every page size */
};

static char *sites, *pool; /* mapped from their starts */
static size_t sites_mapped;

static int map_start(const char *name, char **start, size_t mapped)
{
    if (*start)
        munmap(take_ptr(*start), mapped);
    scoped_fd int fd = tracer_open_file(name, 0);
    void *memory =
        fd < 0 ? MAP_FAILED : mmap(NULL, STEP, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return fail_errno("cannot share memory through %s", tracer.folder);
    *start = memory;
    return 0;
}

int sparse_files_open(void)
{
    int err = map_start(SITES_FILE, &sites, sites_mapped);
    sites_mapped = STEP;
    return err ?: map_start(POOL_FILE, &pool, STEP);
}

/* Writing to a hole raises SIGBUS if the file system is full. So the kernel writes first, and
 * reports that as an error: this futex operation ORs a word with 0. */
static bool reserve(char *start, size_t size)
{
    uintptr_t page = getpagesize();
    for (uintptr_t at = (uintptr_t)start & -page; at < (uintptr_t)start + size; at += page)
        if (syscall(SYS_futex, &(uint32_t){0}, FUTEX_WAKE_OP | FUTEX_PRIVATE_FLAG, 0, NULL, at,
                    FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0)) < 0)
            return false;
    return true;
}

void *sparse_site(uint64_t offset, size_t size)
{
    if (!sites || offset > SITES_BYTES_MAX || offset + size > tracer.control->sites_room)
        return NULL;
    if (offset + size > sites_mapped) {
        size_t wanted = roundup(offset + size, STEP);
        void *larger = mremap(sites, sites_mapped, wanted, MREMAP_MAYMOVE);
        if (larger == MAP_FAILED)
            return NULL;
        sites = larger;
        sites_mapped = wanted;
    }
    return reserve(sites + offset, size) ? sites + offset : NULL;
}

static void *map_from_pool(void *address, uint64_t offset, size_t size)
{
    munlock(pool, STEP); /* after mlockall(), all slots before this one would be filled */
    char *slot = map_file_again(pool, offset, size);
    if (!slot)
        return NULL;

    bool has_room = reserve(slot, size);
    void *placed = slot;
    if (has_room && address)
        placed = mremap(slot, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address);
    if (has_room && placed != MAP_FAILED)
        return placed;
    madvise(slot, size, MADV_REMOVE);
    munmap(slot, size);
    errno = has_room ? ENOMEM : ENOSPC;
    return NULL;
}

void *sparse_slot(void *address, size_t size, uint32_t *slot)
{
    struct trace_control *control = tracer.control;
    uint32_t count = pool ? MIN(control->slot_count, POOL_SLOTS_MAX) : 0;
    for (*slot = 0; *slot < count; ++*slot) {
        if (!atomic_compare_exchange_strong(&control->slots[*slot], &(uint8_t){SLOT_FREE},
                                            SLOT_TAKEN))
            continue;
        void *memory = map_from_pool(address, *slot * control->slot_bytes, size);
        if (!memory)
            control->slots[*slot] = SLOT_FREE;
        return memory;
    }
    errno = EUSERS;
    return NULL;
}
