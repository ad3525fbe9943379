/* Looking at one thread through /proc, which neither wakes nor stops it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "os/procfs.h"

enum sighting {
    SEEN_NOTHING, /* of interest: a zombie, or one of the kernel's workers */
    SEEN_RUNNABLE,
    SEEN_ASLEEP,
    SEEN_GONE,
};

struct sleep_point {
    uint64_t sp, pc; /* both 0 if we may not know */
};

enum {
    FRUGAL_DESCRIPTORS = 32
};

/* What all probes share. */
struct probing {
    uint32_t own_pid;
    bool has_counts;                      /* a kernel may be built without them */
    bool is_frugal;                       /* the descriptors are the profiled program's own */
    int descriptor_limit;                 /* none this high is kept open */
    _Atomic int kept[FRUGAL_DESCRIPTORS]; /* if frugal: each plus one, or 0 */
    _Atomic uint64_t failures;            /* looks that there was no descriptor for */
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

/* `probing` must be zeroed. */
void probing_start(struct probing *probing, bool is_frugal);

/* In a forked child of a frugal one: close the descriptors, and touch nothing else. */
void probing_forsake(const struct probing *probing);

static inline struct probe probe_new(uint32_t pid, uint32_t tid)
{
    return (struct probe){pid, tid, {-1, -1}};
}

/* Give up the descriptors. The probe stays usable. */
void probe_close(struct probing *probing, struct probe *probe);

/* False if the thread is gone. Where the kernel keeps no counts, each call counts as a turn. */
bool probe_counts(struct probing *probing, struct probe *probe, struct run_counts *counts);

enum sighting probe_state(struct probing *probing, struct probe *probe, struct sleep_point *point);

/* Whether a thread that had these counts and then was seen at this point has not run since. */
bool probe_is_unmoved(struct probing *probing, struct probe *probe, const struct run_counts *counts,
                      const struct sleep_point *point);

/* Copy up to `size` bytes of a process's memory, as far as it is readable. Returns their number. */
size_t probe_memory(uint32_t tid, uint64_t address, void *out, size_t size);
