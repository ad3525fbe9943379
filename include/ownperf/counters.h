/* A thread reads its own hardware and software counters. In libownperf-core.
 *
 * Events are named as in perf, in any letter case, and joined by commas:
 *
 *     cycles, page-faults, L1-dcache-load-misses    generic names
 *     inst_retired, msr/tsc/                        what a PMU lists in sysfs
 *     r01c2, cpu/event=0x3c,umask=0/                raw encodings
 *     cycles:u, cpu/event=0x3c/k                    user or kernel mode alone
 *     mem_load_retired.l1_miss                      vendor names, if libownperf is linked too */
#ifndef OWNPERF_COUNTERS_H
#define OWNPERF_COUNTERS_H

#include <ownperf/base.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    OWNPERF_EVENTS_MAX = 32,  /* events in one list */
    OWNPERF_COUNTERS_MAX = 64 /* handles open at once in a process */
};

/* What a read that is not exact returns, as bits. */
enum {
    OWNPERF_SCALED = 1, /* the PMU was shared, and the time without it is estimated */
    OWNPERF_GAP = 2,    /* some time is neither counted nor estimated */
    OWNPERF_STALE = 4   /* shared counters: the total is as of an earlier moment */
};

/* How an event is read. */
enum ownperf_path {
    OWNPERF_PATH_INSTRUCTION = 1, /* rdpmc or mrs; read(2) only while it is off the PMU */
    OWNPERF_PATH_ON_CPU,          /* no system call while the thread stays on its CPU */
    OWNPERF_PATH_READ,            /* one read(2) for all such events */
    OWNPERF_PATH_ACCOUNTING,      /* the CPU clocks, getrusage(2) or /proc: no perf event */
    OWNPERF_PATH_SHARED           /* memory that a leader keeps up to date */
};

enum {
    /* Fail unless every event takes one of the first two paths. On a CPU with several kinds of
     * core, only this gives the instruction, to threads that are pinned to one kind and stay so. */
    OWNPERF_COUNTERS_NO_SYSTEM_CALLS = 1,
    /* Take neither of them. */
    OWNPERF_COUNTERS_SYSTEM_CALLS = 2,
};

struct ownperf_counters_options {
    size_t size;
    uint64_t flags;
};

/* The strings last as long as the handle. */
struct ownperf_event_info {
    size_t size;
    const char *name; /* as it was given */
    const char *unit; /* of a count times `scale`: "ns", or "" for plain occurrences */
    double scale;     /* 1, unless the PMU states another */
    const char *note; /* how the count differs from what the name suggests, or "" */
    enum ownperf_path path;
    bool user, kernel; /* the modes counted; with no modifier, all that the kernel allows */
};

struct ownperf_counters;

/* One handle serves every thread. Events that cannot be counted fail here, with -ENOENT (unknown
 * or absent), -EACCES (denied), -ENOSPC (too many for the PMU), -ENODATA (could only read 0),
 * -E2BIG (past a limit) or -EINVAL. May sleep for a moment. */
OWNPERF_API int ownperf_counters_open(const char *events,
                                      const struct ownperf_counters_options *options,
                                      struct ownperf_counters **counters);

/* Where a leader listens by default. An environment variable of the same name overrides it. */
#define OWNPERF_SOCKET "/run/ownperf.sock"

/* Like ownperf_counters_open(), but the counts come from the leader at `socket_path` (NULL for
 * OWNPERF_SOCKET): see shared.h. Needs no privilege. The events are any of the leader's, and
 * "run-queue-delay". With no leader yet, this succeeds. With one, it fails with -EACCES (the
 * socket's mode), -ENOENT (an event that it lacks) or -EPROTO (another version).
 *
 * Preparing a thread waits up to 250 ms for the leader's answer. After that no read waits for it.
 * Without a leader, reads give the last totals with OWNPERF_GAP | OWNPERF_STALE, and look for a new
 * one. Totals then carry on, and each event's first read has OWNPERF_GAP. */
OWNPERF_API int ownperf_counters_attach(const char *socket_path, const char *events,
                                        const struct ownperf_counters_options *options,
                                        struct ownperf_counters **counters);

/* Whether the calling thread is being counted. If not, ownperf_error() says why. Prepares the
 * thread and looks for a leader as a read does. Private counters need none. */
OWNPERF_API bool ownperf_counters_connected(struct ownperf_counters *counters);

/* Releases every thread's events. No thread may be using the handle. */
OWNPERF_API void ownperf_counters_close(struct ownperf_counters *counters);

/* Start the calling thread's counts from zero, unless they are running already. A thread's first
 * read does the same, and takes as long. They end with the thread; a forked child starts anew. */
OWNPERF_API int ownperf_counters_prepare(struct ownperf_counters *counters);

/* The number of events, and so of the values that a read stores. */
OWNPERF_API size_t ownperf_counters_count(const struct ownperf_counters *counters);

/* Describe an event as the calling thread reads it. Prepares the thread. */
OWNPERF_API int ownperf_counters_describe(struct ownperf_counters *counters, size_t event,
                                          struct ownperf_event_info *info);

/* Store the calling thread's totals, in the order of the list. Totals never go back.
 * Returns 0 if they are exact, the bits above if not, or a negative errno value.
 * Signals: safe once the thread is prepared. */
OWNPERF_API int ownperf_counters_read(struct ownperf_counters *counters, uint64_t *values);

/* The same for one event, by its place in the list. */
OWNPERF_API int ownperf_counters_read_one(struct ownperf_counters *counters, size_t event,
                                          uint64_t *value);

/* For very short regions: earlier instructions finish before these two read, and later ones start
 * after. */
OWNPERF_API int ownperf_counters_read_ordered(struct ownperf_counters *counters, uint64_t *values);
OWNPERF_API int ownperf_counters_read_one_ordered(struct ownperf_counters *counters, size_t event,
                                                  uint64_t *value);

#include <ownperf/counters_inline.h>

#endif
