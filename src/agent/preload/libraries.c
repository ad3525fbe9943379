/* Keeping the collector's code map true without perf events.
 *
 * Standing in for dlopen() would break $ORIGIN, which follows the caller. But the start-up code
 * of every library calls __gmon_start__ if anyone defines it, before the library's constructors,
 * so that is where we hear of loads. A scan updates a table. The difference is written at most
 * every 10 ms and before each sample, so a tight loop of loading cannot flood the ring. */
#include <sys/mman.h>
#include <sys/stat.h>

#include "agent/channel/library.h"
#include "agent/preload/preload.h"
#include "os/clock.h"

struct entry {
    struct code_range range;
    uint64_t name_hash;
    bool loaded, announced, seen;
};

static struct {
    pthread_mutex_t lock; /* a handler only tries it */
    _Atomic bool changed;
    _Atomic bool asked_for; /* by ownperf_sample_now() */
    struct entry *entries;  /* in the loader's order, with unloaded ones among them */
    size_t count, room;
    unsigned long long loads, unloads;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

struct scan {
    bool locked;
    bool late; /* libraries found now were loaded without our hearing of it */
    size_t next;
};

/* A scan holds the loader's lock, which a child forked meanwhile would find taken for ever. So
 * scans share this gate, and fork() closes it. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static HANDLER_TLS bool gate_closed;

/* The program's own threads may have held that lock, until a new load shows otherwise. */
static bool loader_may_be_stuck;

void libraries_before_fork(void)
{
    /* The caller may be a handler that has interrupted a scan, or hold what a scan waits for. */
    struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + NS_PER_S);
    gate_closed = pthread_rwlock_timedwrlock(&gate, &deadline) == 0;
}

void libraries_after_fork(void)
{
    if (gate_closed)
        pthread_rwlock_unlock(&gate);
}

void libraries_restart_in_child(void)
{
    for (size_t i = 0; i < table.count; i++)
        table.entries[i].announced = false;
    table.changed = true;
    table.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    loader_may_be_stuck = true;
}

/* Not from the heap, whose locks fork() may take before ours. */
static struct entry *append(void)
{
    if (table.count == table.room) {
        size_t size = table.room * sizeof(struct entry), room = 2 * table.room + 64;
        void *larger =
            size ? mremap(table.entries, size, room * sizeof(struct entry), MREMAP_MAYMOVE)
                 : mmap(NULL, room * sizeof(struct entry), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (larger == MAP_FAILED)
            return NULL;
        table.entries = larger;
        table.room = room;
    }
    return memset(&table.entries[table.count++], 0, sizeof(struct entry));
}

static uint64_t hash(const char *text)
{
    uint64_t value = 0;
    while (*text)
        value = value * 1099511628211 + (uint8_t)*text++;
    return value;
}

static void note_segment(struct scan *scan, const struct dl_phdr_info *info, const ElfW(Phdr) * s)
{
    struct code_range place = {0};
    library_locate(info, s, &place);
    uint64_t name_hash = hash(info->dlpi_name);
    for (size_t i = scan->next; i < table.count; i++) {
        struct entry *entry = &table.entries[i];
        if (entry->loaded && entry->range.start == place.start && entry->range.end == place.end &&
            entry->name_hash == name_hash) {
            entry->seen = true;
            scan->next = i + 1;
            return;
        }
    }

    struct entry *entry = append();
    if (!entry)
        return;
    entry->range = place;
    entry->name_hash = name_hash;
    entry->loaded = entry->seen = true;
    /* The collector finds those in /proc, and needs only to hear when they go. */
    entry->announced = scan->late;
    library_identify(info, &entry->range);

    struct stat st;
    entry->range.loaded_at = clock_now();
    if (!entry->range.build_id_size && stat(entry->range.path, &st) == 0)
        entry->range.inode = st.st_ino;
}

/* Takes our lock inside the loader's, as a callback of the program's that loads a library would. */
static int note_library(struct dl_phdr_info *info, size_t size, void *argument)
{
    struct scan *scan = argument;
    (void)size;
    if (!scan->locked) {
        if (table.loads == info->dlpi_adds && table.unloads == info->dlpi_subs)
            return 1;
        pthread_mutex_lock(&table.lock);
        scan->locked = true;
        table.loads = info->dlpi_adds;
        table.unloads = info->dlpi_subs;
    }
    for (const ElfW(Phdr) *s = info->dlpi_phdr; s < info->dlpi_phdr + info->dlpi_phnum; s++)
        if (library_is_code(s))
            note_segment(scan, info, s);
    return 0;
}

/* Forget what was not seen, once the collector knows or never knew. */
static void sweep(void)
{
    size_t kept = 0;
    for (struct entry *entry = table.entries; entry < table.entries + table.count; entry++) {
        entry->loaded = entry->seen;
        entry->seen = false;
        if (!entry->loaded && !entry->announced)
            continue;
        if (entry != &table.entries[kept])
            table.entries[kept] = *entry;
        kept++;
    }
    table.count = kept;
}

/* Left to the handlers, which the tick starts on all CPUs at once, all but one would lose their
 * sample. */
static void announce_unless_within(uint64_t interval)
{
    static _Atomic uint64_t last;
    uint64_t now = clock_now();
    struct channel_ring *ring = now - last > interval
                                    ? channel_claim(&process.channel, 0, sizeof(struct map_record))
                                    : NULL;
    if (!ring)
        return;
    last = now;
    libraries_announce(&ring->ring);
    channel_release(ring);
}

void libraries_announce_now(void)
{
    if (table.changed && !seccomp_confines())
        announce_unless_within(0);
}

static void scan_loader(bool late)
{
    KEEP_ERRNO;
    struct scan scan = {.late = late};
    /* The gate refuses only this thread's own fork handlers. */
    if (!(process.sampling || table.asked_for) || process.channel.session->stopped ||
        process.channel.session->system_time_only || seccomp_confines() || loader_may_be_stuck ||
        pthread_rwlock_rdlock(&gate))
        return;
    dl_iterate_phdr(note_library, &scan);
    if (scan.locked) {
        sweep();
        table.changed = true;
        pthread_mutex_unlock(&table.lock);
        announce_unless_within(10 * NS_PER_MS);
    }
    pthread_rwlock_unlock(&gate);
}

void libraries_scan(void)
{
    scan_loader(false);
}

STAND_IN void __gmon_start__(void);
void __gmon_start__(void)
{
    process_start();
    loader_may_be_stuck = false;
    libraries_scan();
    library_copies_note_load(__builtin_return_address(0));
}

/* The core calls this before a sample that the program asks for, for which no handler runs. */
STAND_IN void ownperf_private_announce_libraries(void);
void ownperf_private_announce_libraries(void)
{
    if (process.channel.ring_count && !process.sampling && !atomic_exchange(&table.asked_for, true))
        libraries_scan();
    libraries_announce_now();
}

STAND_IN int dlclose(void *handle)
{
    scan_loader(true);
    int result = real()->dlclose(handle);
    libraries_scan();
    return result;
}

static bool announce(const struct ring *ring, struct entry *entry)
{
    if (!library_announce(ring, entry->loaded ? RECORD_MAP : RECORD_UNMAP, &entry->range,
                          clock_now()))
        return false;
    entry->announced = entry->loaded;
    return true;
}

/* In the table's order, an unload comes before any load that took its place. */
bool libraries_announce(const struct ring *ring)
{
    if (!table.changed)
        return true;
    if (pthread_mutex_trylock(&table.lock))
        return false;

    bool done = true;
    for (size_t i = 0; done && i < table.count; i++)
        if (table.entries[i].loaded != table.entries[i].announced)
            done = announce(ring, &table.entries[i]);
    table.changed = !done;
    pthread_mutex_unlock(&table.lock);
    return done;
}
