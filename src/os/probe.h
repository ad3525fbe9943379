/* A probe looks at one thread through /proc, which neither wakes nor stops it. It keeps the
 * thread's files open between looks, as far as the limits of its probe set allow. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "os/procfs.h"

enum probed_state {
    PROBED_OTHER, /* a zombie, or one of the kernel's workers */
    PROBED_RUNNABLE,
    PROBED_ASLEEP,
    PROBED_GONE,
};

struct sleep_point {
    uint64_t sp, pc; /* both 0 if we may not know */
};

enum {
    SHARED_TABLE_KEPT_MAX = 32
};

/* What the probes of one caller share. */
struct probe_set {
    uint32_t own_pid;
    bool has_counts;      /* a kernel may be built without them */
    bool shares_table;    /* of descriptors with the program, so it keeps few open */
    int descriptor_limit; /* none this high is kept open */
    _Atomic int
        kept[SHARED_TABLE_KEPT_MAX]; /* if it shares the table: each descriptor plus one, or 0 */
    _Atomic uint64_t failures;       /* looks that there was no descriptor for */
};

enum probe_file {
    PROBE_COUNTS,
    PROBE_CALL,
    PROBE_FILES
};

struct probe {
    uint32_t pid, tid;
    int fds[PROBE_FILES];
};

/* `probes` must be zeroed. */
void probe_set_start(struct probe_set *probes, bool shares_table);

/* In a forked child, if the table was shared: close the descriptors, and touch nothing else. */
void probe_set_close_in_child(const struct probe_set *probes);

static inline struct probe probe_new(uint32_t pid, uint32_t tid)
{
    return (struct probe){pid, tid, {-1, -1}};
}

/* Give up the descriptors. The probe stays usable. */
void probe_close(struct probe_set *probes, struct probe *probe);

/* False if the thread is gone. Where the kernel keeps no counts, each call counts as a turn. */
bool probe_counts(struct probe_set *probes, struct probe *probe, struct run_counts *counts);

enum probed_state probe_state(struct probe_set *probes, struct probe *probe,
                              struct sleep_point *point);

/* Whether a thread that had these counts and then was seen at this point has not run since. */
bool probe_is_unmoved(struct probe_set *probes, struct probe *probe,
                      const struct run_counts *counts, const struct sleep_point *point);

/* Copy up to `size` bytes of a process's memory, as far as it is readable. Returns their number. */
size_t probe_memory(uint32_t tid, uint64_t address, void *out, size_t size);
