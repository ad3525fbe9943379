/* Where each lock was initialized. A program may not initialize or destroy a lock while another
 * thread uses it, so only the claiming of an entry has to be atomic. */
#include "agent/preload/locks/locks.h"

enum {
    ORIGIN_BITS = 14,
    ORIGIN_PROBES = 8,
};

static struct origin {
    const void *_Atomic lock;
    uintptr_t return_address;
} origins[(1 << ORIGIN_BITS) + ORIGIN_PROBES];

static struct origin *find(const void *lock)
{
    struct origin *first = &origins[lock_hash(lock, ORIGIN_BITS)];
    for (struct origin *origin = first; origin < first + ORIGIN_PROBES; origin++)
        if (origin->lock == lock)
            return origin;
    return NULL;
}

void origins_add(const void *lock, uintptr_t return_address)
{
    struct origin *first = &origins[lock_hash(lock, ORIGIN_BITS)], *own = find(lock);
    for (struct origin *origin = first; !own && origin < first + ORIGIN_PROBES; origin++) {
        const void *none = NULL;
        if (!origin->lock && atomic_compare_exchange_strong(&origin->lock, &none, lock))
            own = origin;
    }
    if (own)
        own->return_address = return_address;
}

void origins_remove(const void *lock)
{
    struct origin *origin = find(lock);
    if (origin)
        atomic_store_explicit(&origin->lock, NULL, memory_order_release);
}

uintptr_t origins_find(const void *lock)
{
    const struct origin *origin = find(lock);
    return origin ? origin->return_address : 0;
}
