/* What /proc says about processes and threads.
 *
 * A function that returns an int or an ssize_t gives a negative errno value on failure, and sets no
 * message. proc_is_gone() tells the failures that mean that the process or thread has ended. A
 * function that returns a bool is for callers that do without the answer, whatever the cause. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

/* In place of a process ID: the calling process, and the calling thread. They are right even where
 * /proc is that of another PID namespace. */
#define PROC_SELF (UINT32_MAX - 1)
#define PROC_THREAD_SELF (UINT32_MAX - 2)
/* In place of a thread ID: the file of the whole process. */
#define PROC_WHOLE (UINT32_MAX - 3)

enum {
    PROC_PATH_MAX = 96,
    PROC_STATUS_MAX = 4096,
    PROC_NAME_SIZE = 16,
};

static inline bool proc_is_gone(long err)
{
    return err == -ENOENT || err == -ESRCH;
}

/* This first part, in procfs.c, is in every library. It never allocates. Signals: safe. */

/* Each writes a path and returns it. `name`, such as "exe" or "root", has at most 48 bytes. */
char *proc_path(char path[PROC_PATH_MAX], uint32_t pid, uint32_t tid, const char *name);
char *proc_descriptor_path(char path[PROC_PATH_MAX], uint32_t pid, int fd);

/* The same as sys_open() and sys_read_file(), on proc_path(). */
int proc_open(uint32_t pid, uint32_t tid, const char *name);
ssize_t proc_read(uint32_t pid, uint32_t tid, const char *name, char *text, size_t size);

/* Skip blanks, and take the digits in base 10 or 16 off the front of *text. 0 if there are none. */
uint64_t proc_take_number(const char **text, unsigned base);

/* Read the status file, with very long lines cut. `text` is empty on failure. */
int proc_read_status(uint32_t pid, uint32_t tid, char text[PROC_STATUS_MAX]);

/* The value of a line such as "Uid", up to the end of the file. "" if there is no such line. */
const char *proc_status_field(const char *status, const char *key);

/* The first number in that value, or 0. */
uint64_t proc_status_number(const char *status, const char *key);

/* The thread's ID in its own PID namespace, or 0 if the kernel has no such namespaces. Unless
 * `is_nested` is NULL, it is set to whether that namespace lies below the one of /proc. */
uint32_t proc_status_inner_id(const char *status, bool *is_nested);

bool proc_thread_name(uint32_t pid, uint32_t tid, char name[PROC_NAME_SIZE]);

/* A result other than 0 ends a listing, which then returns that result. */
typedef int proc_visit_fn(void *context, uint32_t number);

/* Call `visit` for each number in an open "task" or "fd" folder, from its present offset on. */
int proc_visit_folder(int folder, proc_visit_fn *visit, void *context);

/* Call `visit` for each thread, oldest first. A process that has gone or is hidden from this user
 * has none, so the listing itself fails only for a shortage of memory or descriptors. */
int proc_visit_threads(uint32_t pid, proc_visit_fn *visit, void *context);

/* The number of threads. It needs no descriptor, and costs far less than a listing. */
int proc_count_threads(uint32_t pid);

/* The inode that identifies the caller's PID namespace, or 0 if that is unknown. */
uint64_t proc_own_pid_namespace(void);

/* How far the caller's time namespace shifts the monotonic clocks, in nanoseconds modulo 2^64. */
uint64_t proc_own_clock_offset(void);

/* The rest, in process.c, is only in the full library. */

/* The first number of one line of the status file. */
bool proc_status(uint32_t pid, const char *key, long *value);

/* The arguments, each ending with a NUL. Empty while the process is inside exec. */
ssize_t proc_command(uint32_t pid, char *out, size_t size);

bool proc_own_resident_bytes(uint64_t *bytes);

/* The stat file. Times are in nanoseconds, but the kernel rounds them to clock ticks. "Children"
 * are those that the process has waited for. */
struct proc_stat {
    char state; /* such as R for runnable, or Z for a zombie */
    bool is_exiting, is_bare_fork, is_kernel_thread;
    uint32_t parent, threads;
    uint64_t minor_faults, major_faults, children_minor_faults, children_major_faults;
    uint64_t system_time, children_user_time, children_system_time;
    uint64_t start_time;                                  /* on CLOCK_BOOTTIME */
    uint64_t ignored_signals;                             /* bit N - 1 is for signal N */
    uint64_t code_start, code_end, data_end, stack_start; /* addresses in its program */
};

int proc_read_stat(uint32_t pid, uint32_t tid, struct proc_stat *stat);

/* False from the moment that it begins to exit, though /proc lists it for longer. */
bool proc_thread_lives(uint32_t pid, uint32_t tid);

/* Whether all its threads have ended, for use where there is no pidfd to ask. */
bool proc_has_ended(uint32_t pid);

/* Whether it has been forked, and not yet begun a program of its own. */
bool proc_is_bare_fork(uint32_t pid);

/* Call `visit` for each child of one thread. It fails as proc_visit_threads() does. */
int proc_visit_children(uint32_t pid, uint32_t tid, proc_visit_fn *visit, void *context);

struct cpu_times {
    uint64_t total, system; /* the second is a part of the first */
};

/* Its own total is exact, and the others are in whole clock ticks. */
struct proc_times {
    struct cpu_times own, children; /* of those waited for */
    uint32_t parent;
};

bool proc_own_time(uint32_t pid, uint64_t *nanoseconds);
bool proc_times(uint32_t pid, struct proc_times *times);

/* The schedstat file. For a thread that is on a CPU, `cpu` lags by up to a kernel tick. */
struct run_counts {
    uint64_t cpu, queued; /* nanoseconds on a CPU, and waiting for one */
    uint64_t turns;       /* how often it has been put on a CPU */
};

struct run_counts proc_parse_run_counts(const char *schedstat);
bool proc_run_counts(uint32_t pid, uint32_t tid, struct run_counts *counts);

/* Only `cpu` of those. */
bool proc_thread_time(uint32_t pid, uint32_t tid, uint64_t *nanoseconds);

/* A line of the maps file. */
struct proc_mapping {
    uint64_t start, end, offset, inode;
    bool is_executable;
    char path[PATH_MAX + 16]; /* "" if anonymous; ends in " (deleted)" if the file was */
};

/* Reads a process's mappings in order of address:
 *
 *     scoped(proc_maps_close) struct proc_maps maps = proc_maps_open(pid);
 *     for (struct proc_mapping mapping; proc_maps_next(&maps, &mapping);)
 *
 * A process that has gone or is hidden from this user has none. */
struct proc_maps {
    FILE *file;
    int error; /* the negative errno value of a shortage that ended the reading, or 0 */
};

struct proc_maps proc_maps_open(uint32_t pid);
bool proc_maps_next(struct proc_maps *maps, struct proc_mapping *mapping);
void proc_maps_close(struct proc_maps *maps);

/* The bounds of the mapping, of any kind, that holds an address. */
bool proc_mapping_at(uint32_t pid, uint64_t address, uint64_t *start, uint64_t *end);

/* Find a descriptor that the process has open on the file that is or was at `target`, and give the
 * path through which we can open it. `inode` is the file's, or 0 for any. -ENOENT if it has none.
 */
int proc_find_descriptor(uint32_t pid, const char *target, uint64_t inode,
                         char path[PROC_PATH_MAX]);
