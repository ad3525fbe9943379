/* The code that the dynamic loader has mapped, from which a collector without perf events builds
 * its code map.
 *
 * A scan copies the loader's list into the table, with an entry for each executable segment. To
 * announce an entry is to write a record about it to a ring. The two steps are apart because a scan
 * takes the loader's lock, and a signal handler or a forked child can do only the second.
 *
 * Nothing here uses the heap, whose locks fork() may take before ours. */
#pragma once

#include <link.h>
#include <pthread.h>

#include "agent/channel/protocol.h"

struct library_entry {
    struct code_range range;
    uint64_t name_hash;
    bool is_loaded;
    bool is_announced; /* the collector believes that it is loaded */
    bool was_seen;     /* by the scan that is under way */
};

/* How many libraries the loader has ever loaded and unloaded. */
struct loader_counts {
    unsigned long long loads, unloads;
};

/* A zeroed one is empty. It must be a static variable, and lasts as long as the process. */
struct library_table {
    pthread_mutex_t lock;          /* for the next five; taken inside the loader's lock */
    struct library_entry *entries; /* in the order of loading, with unloaded ones among them */
    size_t count, room;
    size_t permanent_count;      /* after a poll: so many at the start can never be unloaded */
    struct loader_counts counts; /* at the latest scan */
    _Atomic bool has_changes;    /* that are yet to be announced */

    /* A child that is forked during a scan would find the loader's lock taken for ever. So each
     * scan holds this gate for reading, and fork() holds it for writing. */
    pthread_rwlock_t fork_gate;
    _Atomic pthread_t forking_thread; /* which holds it so, or 0 */

    /* Set in a forked child, where one of the parent's other threads may have held the loader's
     * lock. No scan is made until the table's owner has cleared it. */
    _Atomic bool loader_may_be_stuck;

    /* Enough for most programs, which are then spared a mapping. Unused pages cost nothing. */
    struct library_entry first_entries[64];
};

/* What a scan may assume about the libraries that it finds. */
enum library_scan {
    /* The new ones have only just been loaded, so their paths still lead to their files. */
    SCAN_AFTER_LOAD,
    /* The new ones were loaded unnoticed. The collector has found them in /proc by itself, and
     * needs to hear only when they go. */
    SCAN_LATE,
    /* Nothing: a library may even have been replaced by another at the same address. The table is
     * filled afresh, and so holds just what is loaded. */
    SCAN_POLL,
};

/* Bring the table up to date, unless the loader's counts are still the `known` ones. Returns 1 if
 * it did, 0 if not, and -ENOMEM if some libraries are missing from it. */
int library_table_scan(struct library_table *table, enum library_scan kind,
                       const struct loader_counts *known);

/* Write what has been loaded and unloaded since the last call. False if the table is busy or the
 * ring is full, so that a sample would now get wrong names. Signals: safe. */
bool library_table_announce(struct library_table *table, const struct ring *ring);

/* For the owner's pthread_atfork() handlers. In the child, no entry counts as announced. */
void library_table_before_fork(struct library_table *table);
void library_table_after_fork(struct library_table *table);
void library_table_restart_in_child(struct library_table *table);

/* Fill in the build ID and the path. The path is left empty if it is too long, and the collector
 * then asks /proc. */
void library_identify(const struct dl_phdr_info *info, struct code_range *range);

/* Write a RECORD_MAP or RECORD_UNMAP. False if the ring is too full. Signals: safe. */
bool library_write_record(const struct ring *ring, enum record_type type,
                          const struct code_range *range, uint64_t time);
