/* Choosing the allocations to report, and reporting them to the host. */
#include <dlfcn.h>
#include <elf.h>
#include <link.h>

#include "agent/preload/heap/heap.h"
#include "os/clock.h"

enum {
    /* A growing interval gains one part in this many with each sample. That makes it the same part
     * of all the bytes that have been allocated. */
    GROWTH_DIVISOR = 1024,
    /* Past this fullness of the rings, a growing interval doubles with each further step. */
    CROWDED = RINGS_FULL * 3 / 8,
    CROWDING_STEP = RINGS_FULL / 25,
    FRACTION_BITS = 20, /* of a logarithm */
    LN_2 = 726817,      /* with as many */
};

HANDLER_TLS size_t heap_bytes_left;
_Atomic size_t heap_count_mask;

static const struct extension_host *_Atomic host;
static _Atomic uint64_t interval;

static HANDLER_TLS struct {
    uint64_t random;
    uint64_t interval; /* from which heap_bytes_left was drawn */
} thread;

/* SplitMix64. */
static uint64_t next_random(void)
{
    uint64_t z = thread.random += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

/* -log2(x / 2^64), with FRACTION_BITS. Squaring a mantissa brings out its logarithm bit by bit. */
static uint64_t negative_log2(uint64_t x)
{
    unsigned zeroes = __builtin_clzll(x | 1);
    uint64_t mantissa = (x | 1) << zeroes >> 32, fraction = 0; /* from 1 to 2, with 31 bits */
    for (int i = 0; i < FRACTION_BITS; i++) {
        mantissa = mantissa * mantissa >> 31;
        unsigned bit = mantissa >> 32;
        mantissa >>= bit;
        fraction = fraction << 1 | bit;
    }
    return ((uint64_t)(zeroes + 1) << FRACTION_BITS) - fraction;
}

/* From the exponential distribution with this mean, rounded up. */
static size_t random_distance(uint64_t mean)
{
    unsigned __int128 product = (unsigned __int128)negative_log2(next_random()) * LN_2;
    return 1 + (size_t)(product * mean >> 2 * FRACTION_BITS);
}

static void draw_distance(void)
{
    thread.interval = atomic_load_explicit(&interval, memory_order_relaxed);
    heap_bytes_left = random_distance(thread.interval);
}

static bool interval_grows(const struct extension_host *to)
{
    return to->setting == HEAP_INTERVAL_GROWING || to->setting == HEAP_INTERVAL_SERVING;
}

/* The count has run out within an allocation, which has `rest` more bytes. Returns the interval by
 * which it is sampled, or 0 if it is passed over to spare the rings.
 *
 * If only one in `factor` of the points at which counts run out is kept, the kept ones are as if
 * drawn with an interval `factor` times as long. So the allocation is sampled if this point is
 * kept, or the next kept one lies within it too. That leaves the sums unbiased. */
static uint64_t thin_out(unsigned fullness, size_t rest)
{
    if (fullness < CROWDED + CROWDING_STEP)
        return thread.interval;
    uint64_t factor = UINT64_C(1) << (fullness - CROWDED) / CROWDING_STEP;
    uint64_t longer = thread.interval * factor;
    return next_random() % factor == 0 || random_distance(longer) <= rest ? longer : 0;
}

/* For an allocation that heap_passes() has refused. Returns the interval by which it is sampled, or
 * 0 if it is not after all. */
static uint64_t choose(const struct extension_host *to, size_t size)
{
    if (to->setting == HEAP_INTERVAL_EXACT)
        return HEAP_INTERVAL_EXACT;
    /* The thread is new, or has just started the profile or forked. Any other keeps the distance
     * that it drew under an earlier profile: discarding a sample that is due would bias the sums.
     */
    if (!heap_bytes_left) {
        thread.random = next_random() ^ clock_now() ^ (uintptr_t)&thread;
        draw_distance();
    }
    if (size < heap_bytes_left) {
        heap_bytes_left -= size;
        return 0;
    }

    uint64_t used = thread.interval, now = atomic_load_explicit(&interval, memory_order_relaxed);
    if (interval_grows(to))
        used = thin_out(to->fullness(), size - heap_bytes_left);
    if (used && interval_grows(to) && now < HEAP_INTERVAL_LAST) {
        now += now / GROWTH_DIVISOR;
        atomic_store_explicit(&interval, now < HEAP_INTERVAL_LAST ? now : HEAP_INTERVAL_LAST,
                              memory_order_relaxed);
    }
    draw_distance();
    return used;
}

const struct extension_host *ownperf_private_heap_host(void)
{
    const struct extension_host *to = host;
    return to && !*to->stopped ? to : NULL;
}

static bool send(const struct extension_host *to, const struct message *message,
                 const struct call_site *site)
{
    return to->send(message, site, to->setting != HEAP_INTERVAL_SERVING);
}

bool heap_send(enum heap_message kind, uint64_t address, uint64_t size, uint64_t flags,
               const struct call_site *site)
{
    const struct extension_host *to = ownperf_private_heap_host();
    struct message message = {
        EXTENSION_HEAP, kind, {[HEAP_ADDRESS] = address, [HEAP_SIZE] = size, [HEAP_FLAGS] = flags}};
    return to && send(to, &message, site);
}

void heap_note_allocation(uintptr_t address, size_t size, const struct call_site *site)
{
    const struct extension_host *to = ownperf_private_heap_host();
    uint64_t used = to ? choose(to, size) : 0;
    if (!used || !address)
        return;
    struct message message = {
        EXTENSION_HEAP,
        HEAP_ALLOCATED,
        {[HEAP_ADDRESS] = address, [HEAP_SIZE] = size, [HEAP_INTERVAL] = used}};
    /* A pool that is reset may hand an address out again with no release between. */
    if (heap_may_be_sampled(address))
        heap_note_release(address);
    /* A block whose release we could not report must not look as if it had none. */
    if (send(to, &message, site) && !heap_blocks_add(address))
        heap_send(HEAP_FREED, address, 0, 0, NULL);
}

void heap_note_release(uintptr_t address)
{
    if (heap_blocks_remove(address))
        heap_send(HEAP_FREED, address, 0, 0, NULL);
}

SLOW_PATH void sample_pool(const void *block, size_t size)
{
    heap_note_allocation((uintptr_t)block | HEAP_POOL_BIT, size, &CALL_SITE());
}

void ownperf_private_heap_allocated(const void *block, size_t size)
{
    if (block && !heap_passes(size))
        sample_pool(block, size);
}

void ownperf_private_heap_freed(const void *block)
{
    if (heap_may_be_sampled((uintptr_t)block | HEAP_POOL_BIT))
        heap_note_release((uintptr_t)block | HEAP_POOL_BIT);
}

/* A program that is not position-independent may have an address for malloc() that is only a stub.
 * Its symbol is then undefined. */
static bool program_has_own_malloc(void)
{
    Dl_info first, ours;
    const ElfW(Sym) *symbol = NULL;
    return dladdr1(dlsym(RTLD_DEFAULT, "malloc"), &first, (void **)&symbol, RTLD_DL_SYMENT) &&
           dladdr((void *)program_has_own_malloc, &ours) && first.dli_fbase != ours.dli_fbase &&
           symbol && symbol->st_shndx != SHN_UNDEF;
}

static bool has_own_malloc;

/* The loader is not asked again later, when another thread may hold its lock. */
__attribute__((constructor)) static void prepare(void)
{
    KEEP_ERRNO;
    static bool is_prepared;
    if (is_prepared)
        return;
    is_prepared = true;
    has_own_malloc = program_has_own_malloc();
    heap_mappings_prepare();
    /* A search that fails allocates, and the program's own malloc() may not be ready for that. */
    if (!has_own_malloc)
        heap_operators_prepare();
}

/* Blocks from before stay in the set. The source ignores the release of one that it does not know.
 */
void ownperf_private_heap_start(const struct extension_host *to)
{
    prepare();
    heap_count_mask = 0;
    host = NULL;
    if (!to)
        return;
    heap_mappings_ignore_host((void *)to->send);
    interval = interval_grows(to) ? HEAP_INTERVAL_FIRST : to->setting;
    heap_bytes_left = 0;
    struct message message = {
        EXTENSION_HEAP, HEAP_STARTED, {[HEAP_FLAGS] = has_own_malloc ? HEAP_HAS_OWN_MALLOC : 0}};
    send(to, &message, NULL);
    host = to;
    heap_count_mask = to->setting == HEAP_INTERVAL_EXACT ? 0 : SIZE_MAX;
}

__attribute__((destructor)) static void report_exit(void)
{
    heap_send(HEAP_EXITING, 0, 0, 0, NULL);
}
