/* Writing the runtime file's journals. Threads: all of it needs the lock.
 *
 * A fresh journal is written by the call that finds more outdated bytes than current ones, and at
 * least OWNPERF_CODE_BUFFER. That takes time in proportion to the code that is left. A collector
 * that falls two journals behind counts the events that it missed as lost, and starts again from
 * the latest. Samples in between are named only if their code has not changed since. There is room
 * for 512 MiB of names. */
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "agent/runtime/runtime.h"
#include "base/error.h"
#include "os/clock.h"
#include "os/variables.h"

enum {
    DEFAULT_SLACK = 1 << 20,
    POPULATE_BYTES = 64 << 10,
    POPULATE_WRITE = 23, /* MADV_POPULATE_WRITE, since Linux 5.14 */
};

#define FORK_TIMEOUT NS_PER_S

static struct journal {
    struct runtime_file *file; /* NULL: closed */
    struct area {
        uint8_t *bytes;
        size_t mapped, populated;
    } areas[2];
    uint32_t generation, length;
    uint64_t area_bytes;
    uint64_t slack; /* outdated bytes that a generation may have in any case */
    uint64_t changes, forked_at;
    bool has_lost_changes; /* readers have been told to forget everything */
} journal;

static uint64_t snapshot_size;   /* if one were made now */
static const uint8_t *inherited; /* the parent's generation, while a child makes its runtime file */

static struct area *area_of(uint32_t generation)
{
    return &journal.areas[generation % 2];
}

static int grow(struct area *area, uint64_t size)
{
    if (size > journal.area_bytes)
        return fail(ENOSPC, "the names of code and functions take too much room: remove some");
    size = roundup(size, POPULATE_BYTES);
    if (size > area->mapped) {
        uint64_t doubled = MIN(journal.area_bytes, MAX(size, 2 * area->mapped));
        void *larger = mremap(area->bytes, area->mapped, doubled, MREMAP_MAYMOVE);
        if (larger == MAP_FAILED)
            return fail_errno("cannot grow the memory that shares code with a profiler");
        area->bytes = larger;
        area->mapped = doubled;
    }
    /* One call is much cheaper than a fault for each page. */
    if (size > POPULATE_BYTES)
        madvise(area->bytes + area->populated, size - area->populated, POPULATE_WRITE);
    area->populated = size;
    return 0;
}

static int make_room(struct area *area, uint64_t size)
{
    return size <= area->populated ? 0 : grow(area, size);
}

/* Give back what a larger state once needed. */
static void trim(struct area *area)
{
    uint64_t needed = roundup(4 * (snapshot_size + journal.slack), POPULATE_BYTES);
    if (needed >= area->mapped / 2)
        return;
    madvise(area->bytes + needed, area->mapped - needed, MADV_REMOVE);
    munmap(area->bytes + needed, area->mapped - needed);
    area->mapped = needed;
    area->populated = MIN(area->populated, needed);
}

void *journal_keep(const void *record, uint32_t size, uint32_t *offset)
{
    if (offset)
        *offset = journal.length;
    journal.length += size;
    return memcpy(area_of(journal.generation)->bytes + journal.length - size, record, size);
}

/* Ordering: release; pairs with the acquire in the collector's journal_next(). */
static void publish(void)
{
    atomic_store_explicit(&journal.file->published,
                          (uint64_t)journal.generation << 32 | journal.length,
                          memory_order_release);
}

/* A reader that is up to date skips the new snapshot. To make it read that, we leave a gap in the
 * generations' numbers. If there is no room for the snapshot, it is empty, and all code is
 * forgotten. */
static int begin_generation(const uint8_t *previous)
{
    struct runtime_file *m = journal.file;
    int err = make_room(area_of(journal.generation + 1), snapshot_size);
    m->journals[journal.generation % 2].length = journal.length;
    journal.generation += err || journal.has_lost_changes ? 3 : 1;
    m->begun = journal.generation;
    atomic_thread_fence(memory_order_seq_cst); /* pairs with the one in journal_next() */

    journal.length = 0;
    trim(area_of(journal.generation));
    if (err) {
        snapshot_size -= code_forget();
    } else {
        code_snapshot(previous);
        labels_snapshot();
    }
    m->journals[journal.generation % 2].snapshot_bytes = journal.length;
    m->journals[journal.generation % 2].changes = journal.changes;
    journal.has_lost_changes = err;
    publish();
    return err;
}

/* A forked child makes its own first snapshot out of our present generation. */
static bool wants_new_generation(void)
{
    if (journal.length <= snapshot_size + MAX(snapshot_size, journal.slack))
        return false;
    if (journal.file->forks && clock_now() - journal.forked_at > FORK_TIMEOUT)
        journal.file->forks = 0;
    return !journal.file->forks || journal.length > journal.area_bytes / 4 * 3;
}

int journal_reserve(uint32_t size, struct record **record, uint32_t *offset)
{
    int err = runtime_file_open();
    if (err)
        return err;
    if (snapshot_size + size > journal.area_bytes / 4)
        return fail(ENOSPC,
                    "the names of code and functions would take more than %u KiB: remove some",
                    (unsigned)(journal.area_bytes / 4 >> 10));
    if (journal.has_lost_changes && (err = begin_generation(area_of(journal.generation)->bytes)))
        return err;
    err = make_room(area_of(journal.generation), journal.length + size);
    if (err)
        return err;
    *offset = journal.length;
    *record = (struct record *)(area_of(journal.generation)->bytes + journal.length);
    return 0;
}

int journal_commit(uint32_t size, int64_t growth)
{
    snapshot_size += growth;
    journal.length += size;
    journal.changes++;
    publish();
    return wants_new_generation() ? begin_generation(area_of(journal.generation)->bytes) : 0;
}

int journal_add(const struct record *change, int64_t growth)
{
    if (!journal.file) {
        snapshot_size += growth;
        return runtime_file_open();
    }
    struct area *area = area_of(journal.generation);
    if (!journal.has_lost_changes && make_room(area, journal.length + change->size) == 0) {
        memcpy(area->bytes + journal.length, change, change->size);
        return journal_commit(change->size, growth);
    }
    snapshot_size += growth;
    journal.changes++;
    journal.has_lost_changes = true;
    return begin_generation(area->bytes);
}

static void unmap(const struct journal *j)
{
    for (int i = 0; i < 2; i++)
        if (j->areas[i].bytes)
            munmap(j->areas[i].bytes, j->areas[i].mapped);
}

int journal_open(struct runtime_file *made, void *first, void *second, size_t mapped)
{
    journal = (struct journal){made,
                               {{first, mapped}, {second, mapped}},
                               .area_bytes = made->journal_bytes,
                               DEFAULT_SLACK};
    int err = first && second
                  ? variable_bytes("OWNPERF_CODE_BUFFER", &journal.slack)
                  : fail_errno("cannot map the memory that shares code with a profiler");
    made->slack = journal.slack = MIN(journal.slack, journal.area_bytes / 4);
    if (err || (err = begin_generation(inherited))) {
        unmap(&journal);
        journal.file = NULL;
    }
    return err;
}

void journal_before_fork(void)
{
    /* A fork that fails is never counted down, so later ones must not extend the wait. */
    if (journal.file && journal.file->forks++ == 0)
        journal.forked_at = clock_now();
}

int journal_pass_to_child(int64_t growth, int (*make_file)(void))
{
    struct journal parents = journal;
    snapshot_size += growth;
    inherited = area_of(journal.generation)->bytes;
    journal.file = NULL;
    int err = make_file();
    inherited = NULL;

    atomic_thread_fence(memory_order_seq_cst);
    if (err || parents.file->begun - parents.generation > 1) {
        snapshot_size -= code_forget();
        journal.has_lost_changes = true;
        err = err ?: begin_generation(NULL);
    }
    for (uint32_t forks = parents.file->forks;
         forks && !atomic_compare_exchange_weak(&parents.file->forks, &forks, forks - 1);)
        ;
    unmap(&parents);
    return err;
}
