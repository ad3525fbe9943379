/* The set of sampled blocks, without locks.
 *
 * It is a series of hash tables, each larger than the last, whose buckets are one cache line. A
 * block goes into the first table where its bucket has room, so nothing ever moves. Only a block's
 * owner adds or removes it, and the program's own synchronisation orders the two. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/preload/heap/heap.h"

enum {
    BUCKET_SLOTS = 8,
    FIRST_BITS = 8,  /* the first table has 2^8 buckets */
    GROWTH_BITS = 2, /* and each further one four times as many */
    TABLES_MAX = 12,
};

struct bucket {
    _Alignas(64) _Atomic uintptr_t slots[BUCKET_SLOTS]; /* 0: free */
};

_Atomic uint8_t heap_filter[HEAP_FILTER_SIZE];

static struct bucket first_table[1 << FIRST_BITS];
static struct bucket *_Atomic tables[TABLES_MAX] = {first_table};

static unsigned table_bits(unsigned level)
{
    return FIRST_BITS + GROWTH_BITS * level;
}

/* By raw system calls, since mmap() is one of our interposers. */
static bool add_table(unsigned level)
{
    KEEP_ERRNO;
    size_t size = sizeof(struct bucket) << table_bits(level);
    struct bucket *none = NULL;
    struct bucket *table = (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (table == MAP_FAILED)
        return false;
    if (!atomic_compare_exchange_strong(&tables[level], &none, table))
        syscall(SYS_munmap, table, size);
    return true;
}

/* Change a slot of the address's bucket from one value to another, if one has the first. */
static bool replace(unsigned level, uintptr_t address, uintptr_t from, uintptr_t to)
{
    uint64_t hash = address * UINT64_C(0x9e3779b97f4a7c15);
    struct bucket *bucket = &tables[level][hash >> (64 - table_bits(level))];
    for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
        uintptr_t seen = atomic_load_explicit(&bucket->slots[i], memory_order_relaxed);
        if (seen == from && atomic_compare_exchange_strong(&bucket->slots[i], &seen, to))
            return true;
    }
    return false;
}

static void count_in_filter(uintptr_t address, int change)
{
    _Atomic uint8_t *count = &heap_filter[heap_filter_index(address)];
    for (uint8_t seen = *count; seen != UINT8_MAX;)
        if (atomic_compare_exchange_weak(count, &seen, seen + change))
            break;
}

bool heap_blocks_add(uintptr_t address)
{
    for (unsigned level = 0; level < TABLES_MAX && (tables[level] || add_table(level)); level++)
        if (replace(level, address, 0, address)) {
            count_in_filter(address, 1);
            return true;
        }
    return false;
}

bool heap_blocks_remove(uintptr_t address)
{
    for (unsigned level = 0; address && level < TABLES_MAX && tables[level]; level++)
        if (replace(level, address, address, 0)) {
            count_in_filter(address, -1);
            return true;
        }
    return false;
}
