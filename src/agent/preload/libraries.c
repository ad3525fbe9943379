/* Hearing of libraries as they are loaded and unloaded.
 *
 * Intercepting dlopen() would break $ORIGIN, which depends on who calls it. But the start-up code
 * of every library calls __gmon_start__, if anyone defines that, before the library's constructors.
 * So that is where we scan. The changes are announced at most every 10 ms and before each sample,
 * so that a tight loop of loading cannot flood the ring. */
#include "agent/preload/preload.h"
#include "os/clock.h"

static struct library_table table;

/* Whether the program has called ownperf_sample_now(), which needs the table even without timers.
 */
static _Atomic bool takes_own_samples;

static void announce_unless_within(uint64_t interval)
{
    static _Atomic uint64_t last;
    uint64_t now = clock_now();
    if (now - last <= interval)
        return;
    struct channel_ring *ring = channel_claim(&sampler.channel, 0, sizeof(struct map_record));
    if (!ring)
        return;
    last = now;
    library_table_announce(&table, &ring->ring);
    channel_release(ring);
}

void libraries_announce_now(void)
{
    if (table.has_changes && !seccomp_confines())
        announce_unless_within(0);
}

static void scan(enum library_scan kind)
{
    KEEP_ERRNO;
    /* If we sample only system time, perf events follow the mappings. */
    bool is_needed = process.sampling || takes_own_samples || process.extensions;
    if (!is_needed || sampler.system_time_only || sampler.channel.control->stopped ||
        seccomp_confines())
        return;
    /* Announcing is not left to the handlers alone. The tick starts them on all CPUs at once, and
     * all but one would find the table locked and lose their sample. */
    if (library_table_scan(&table, kind, &table.counts))
        announce_unless_within(10 * NS_PER_MS);
}

void libraries_start(void)
{
    sampler.libraries = &table;
    scan(SCAN_AFTER_LOAD);
}

INTERPOSER void __gmon_start__(void);
void __gmon_start__(void)
{
    process_start();
    /* The loader works, since it has just loaded a library. A needless write would cost a page. */
    if (table.loader_may_be_stuck)
        table.loader_may_be_stuck = false;
    scan(SCAN_AFTER_LOAD);
    python_look_for_interpreter();
    library_copies_note_load(__builtin_return_address(0));
}

/* The core calls this before a sample that the program asks for, for which no handler runs. */
INTERPOSER void ownperf_private_announce_libraries(void);
void ownperf_private_announce_libraries(void)
{
    if (sampler.channel.ring_count && !process.sampling &&
        !atomic_exchange(&takes_own_samples, true))
        scan(SCAN_AFTER_LOAD);
    libraries_announce_now();
}

INTERPOSER int dlclose(void *handle)
{
    scan(SCAN_LATE);
    int result = real()->dlclose(handle);
    scan(SCAN_AFTER_LOAD);
    return result;
}
