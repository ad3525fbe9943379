/* The system: all that the collector can find out about the observed processes, besides what the
 * sources report.
 *
 * The collector and the frame providers reach processes only through this interface, so something
 * other than the live machine can stand in for it, such as an imported file or a test. They open
 * files by path, but get every path that leads into a process from here.
 *
 * Each function returns 0 or false if it does not know, and may be NULL if it never does. A zeroed
 * system is thus one whose processes have all gone. Call the functions with SYSTEM_ASK(). */
#pragma once

#include <limits.h>

#include "os/procfs.h"

struct origin;

/* A result other than 0 ends the listing, which then returns that result. */
typedef int mapping_visit_fn(void *context, const struct proc_mapping *mapping);

struct system {
    /* The present, on the recording's clock. */
    uint64_t (*now)(const struct system *self);

    /* These two fail, without a message, for a shortage of memory or descriptors. Mappings of all
     * kinds are listed, in order of address. */
    int (*visit_mappings)(const struct system *self, uint32_t pid, mapping_visit_fn *visit,
                          void *context);
    int (*visit_threads)(const struct system *self, uint32_t pid, proc_visit_fn *visit,
                         void *context);

    bool (*thread_name)(const struct system *self, uint32_t pid, uint32_t tid,
                        char name[PROC_NAME_SIZE]);
    /* CPU time, in nanoseconds. */
    uint64_t (*thread_time)(const struct system *self, uint32_t pid, uint32_t tid);
    bool (*process_times)(const struct system *self, uint32_t pid, struct proc_times *times);
    /* Whether the process has ended and its parent has waited for it. */
    bool (*is_reaped)(const struct system *self, uint32_t pid);
    /* The ID that a process or thread has in its own PID namespace. */
    uint32_t (*inner_id)(const struct system *self, uint32_t id);
    /* Whom the process runs as, and for how many nanoseconds it has existed. */
    bool (*user_and_age)(const struct system *self, uint32_t pid, uid_t *user, uint64_t *age);

    /* Copies as much as is readable, and returns the number of bytes. `tid` is a live thread. */
    size_t (*read_memory)(const struct system *self, uint32_t tid, uint64_t address, void *out,
                          size_t size);
    /* The ELF image of the vDSO of 64-bit processes. */
    const void *(*vdso)(const struct system *self, size_t *size);

    /* Gives the path at which we can open a process's "root", "exe", "mem" or "map_files/A-B". */
    bool (*path)(const struct system *self, uint32_t pid, const char *name,
                 char path[PROC_PATH_MAX]);
    /* Gives the path of a descriptor that the process has open on the file that is or was at
     * `target`. `inode` may be 0 for any. Returns 1 if there is one, or a negative errno value if
     * we cannot look. */
    int (*find_descriptor)(const struct system *self, uint32_t pid, const char *target,
                           uint64_t inode, char path[PROC_PATH_MAX]);

    /* For a system that has no processes to lead to files. Gives the place to try for a mapped
     * file, for each `attempt` from 0 until it returns false. No other place is then tried, and
     * nothing is checked but the origin's build ID, if it has one. */
    bool (*locate_file)(const struct system *self, const struct origin *origin, unsigned attempt,
                        char path[PATH_MAX]);
};

#define SYSTEM_ASK(system, function, ...) \
    ((system)->function ? (system)->function(system, ##__VA_ARGS__) : 0)

/* The machine that we run on. A new collector uses it. */
extern const struct system live_system;
