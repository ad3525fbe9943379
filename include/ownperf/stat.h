/* Listing events, and counting them for a whole process. In libownperf. */
#ifndef OWNPERF_STAT_H
#define OWNPERF_STAT_H

#include <ownperf/counters.h>
#include <ownperf/target.h>
#include <sys/types.h>

struct ownperf_listed_event {
    size_t size;
    const char *name;
    const char *kind;        /* "software", "hardware", "cache", "vendor" or a PMU's name */
    const char *description; /* or "" */
    const char *problem;     /* the cause and the way out, or NULL if the event is usable */
    const struct ownperf_event_info *info; /* NULL unless it is usable */
};

/* Try each event whose name or kind holds `pattern` (a glob, in any letter case; NULL for all), and
 * visit it. */
OWNPERF_API int ownperf_events_visit(const char *pattern,
                                     int (*visit)(void *context,
                                                  const struct ownperf_listed_event *),
                                     void *context);

enum {
    OWNPERF_STAT_FROM_EXEC = 1, /* the process is waiting to exec: count from there */
};

struct ownperf_stat_options {
    size_t size;
    uint64_t flags;
};

struct ownperf_stat_value {
    size_t size;
    uint64_t total;
    uint64_t enabled, running; /* CPU time to be counted, and counted; 0 without perf */
    int flags;                 /* OWNPERF_SCALED, OWNPERF_GAP */
};

struct ownperf_stat;

/* Count a process's threads, and the threads and processes that they start from now on. NULL
 * `events` means the usual ones, less those that this machine lacks. Events take turns on the PMU
 * if they must; those in braces, as in "{cycles,instructions}", stay together. If the caller closes
 * their descriptors, the next reading opens new ones, and values have OWNPERF_GAP from then on. */
OWNPERF_API int ownperf_stat_open(pid_t process, const char *events,
                                  const struct ownperf_stat_options *options,
                                  struct ownperf_stat **stat);

/* The same for running processes with all their descendants, a cgroup or the machine. The machine's
 * task-clock and cpu-clock leave out idle time. */
OWNPERF_API int ownperf_stat_open_target(const struct ownperf_target *target, const char *events,
                                         const struct ownperf_stat_options *options,
                                         struct ownperf_stat **stat);

OWNPERF_API void ownperf_stat_close(struct ownperf_stat *stat);

OWNPERF_API size_t ownperf_stat_count(const struct ownperf_stat *stat);
OWNPERF_API int ownperf_stat_describe(const struct ownperf_stat *stat, size_t event,
                                      struct ownperf_event_info *info);

/* Take a reading. For a child of the caller, take the last one after it has ended and before it is
 * reaped (waitid with WNOWAIT). While an event's path is OWNPERF_PATH_ACCOUNTING, take one many
 * times a second: a descendant that nobody waits for counts only until its last reading. */
OWNPERF_API int ownperf_stat_update(struct ownperf_stat *stat);

/* 1 if the named processes have all ended, though they may not have been reaped, or if the cgroup
 * has been removed. Otherwise 0. */
OWNPERF_API int ownperf_stat_has_ended(const struct ownperf_stat *stat);

/* An event's total at the latest reading. */
OWNPERF_API int ownperf_stat_get(const struct ownperf_stat *stat, size_t event,
                                 struct ownperf_stat_value *value);

#endif
