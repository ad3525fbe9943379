/* Recording this process or others to a directory. <ownperf/profile.h> reads the result.
 *
 * A recording runs on threads of the calling process, which block all signals and have their own
 * descriptors. If the directory already holds a recording, that one is kept as DIRECTORY.old. A
 * directory that holds anything else is refused with -EEXIST. With a NULL directory nothing is
 * written: such a recording is for taking profiles from.
 *
 * A process of its own, ownperf-writer, writes the directory. So the caller may change its user or
 * root, become a daemon or crash, and the recording keeps what it had. */
#ifndef OWNPERF_RECORDING_H
#define OWNPERF_RECORDING_H

#include <ownperf/base.h>
#include <ownperf/target.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct ownperf_recording;

enum ownperf_engine {
    OWNPERF_ENGINE_AUTO,  /* perf where the kernel allows it, and else timer */
    OWNPERF_ENGINE_PERF,  /* perf events */
    OWNPERF_ENGINE_TIMER, /* CPU-time timers in the program, at most at the kernel's tick rate */
    /* A thread signals those that run, at any rate and without perf events. One that has just
     * begun or ended a sleep may see EINTR. */
    OWNPERF_ENGINE_PACED,
};

enum ownperf_kernel_trace {
    OWNPERF_KERNEL_TRACE_OFF,
    OWNPERF_KERNEL_TRACE_AUTO,    /* Intel PT where there is one, and else samples, with a notice */
    OWNPERF_KERNEL_TRACE_SAMPLES, /* the kernel's stack, at a rate and whenever it leaves the CPU */
    OWNPERF_KERNEL_TRACE_PT,      /* every instruction */
};

enum {
    OWNPERF_RATE_OFF = -1,
    OWNPERF_RATE_MAX = 25000,
    OWNPERF_STACK_BYTES_MIN = 1024,
    OWNPERF_STACK_BYTES_MAX = 65536,
    OWNPERF_BUFFER_BYTES_MIN = 4 << 10,
    OWNPERF_BUFFER_BYTES_MAX = 1 << 30,
    OWNPERF_KERNEL_TRACE_SHIFT_MIN = 1,
    OWNPERF_KERNEL_TRACE_SHIFT_MAX = 18,
    OWNPERF_DISK_BYTES_MIN = 1 << 20,
};

enum {
    /* Also sample where threads wait, without waking them. Not with `event`. This turns sampling on
     * for ownperf_recording_start(). */
    OWNPERF_RECORDING_WALL = 1,
    /* Keep the newest traced events in memory, and write them only at a snapshot and at the end.
     * Otherwise all are written as they come, and those that a buffer has no room for are dropped
     * and counted. */
    OWNPERF_RECORDING_FLIGHT_RECORDER = 2,
    /* Time traced events by clock_gettime(), as is done anyway where the cycle counter is unsteady.
     */
    OWNPERF_RECORDING_SYSTEM_CLOCK = 4,
    /* Take the user's stack at each system call. This turns `syscalls` on. */
    OWNPERF_RECORDING_SYSCALL_STACKS = 8,
    /* Keep the totals for ownperf_recording_metrics(). */
    OWNPERF_RECORDING_METRICS = 16,
    /* Have a thread of the caller write the directory, and start no ownperf-writer. The caller must
     * then keep its user and root, and not end before it has stopped the recording. */
    OWNPERF_RECORDING_NO_WRITER = 32,
    /* Sample allocations: see <ownperf/heap.h>. */
    OWNPERF_RECORDING_HEAP = 256,
    /* Record waits for contended locks, and who held them. Only for ownperf_recording_spawn(). */
    OWNPERF_RECORDING_LOCKS = 512,
};

struct ownperf_recording_options {
    size_t size;
    uint64_t flags;
    enum ownperf_engine engine;
    /* Samples a second of CPU time, or OWNPERF_RATE_OFF. Default: 999, but off for
     * ownperf_recording_start(). */
    int32_t rate;
    /* Sample on this event, named as for ownperf_counters_open(). Default: CPU time. */
    const char *event;
    /* End the recording after this many nanoseconds. Default: when the process ends. */
    uint64_t duration;
    /* How much of the stack a sample copies. Default: 32 KiB to 64 KiB, as the rings allow. */
    uint64_t stack_bytes;
    /* Called before the recording starts with each thing that its user should know, such as a
     * change of engine. */
    void (*notice)(void *context, const char *text);
    void *context;

    /* Sample only the threads with these names, given as for ownperf_trace_enable(), and only on
     * these CPUs, such as "0-3,8". The others are not interrupted. Default: all. */
    const char *threads, *cpus;

    /* The tracepoints to record, as for ownperf_trace_enable(). Default: all for
     * ownperf_recording_start(), and otherwise none, when the rest must be unset too. */
    const char *tracepoints;
    /* Each thread's buffer, and the most that all may take. Default: 4 MiB, less once many threads
     * have one, and 256 MiB or half of what is free in /dev/shm. */
    uint64_t buffer_bytes, memory_bytes;
    /* This signal, sent to the calling process, does as ownperf_trace_snapshot(). Default: none. */
    int32_t snapshot_signal;

    /* The system calls to record, by name, as for ownperf_trace_enable(); "*" is all. This needs
     * root, or CAP_PERFMON and a mounted tracefs. Default: none, but all if one of the next five is
     * set. */
    const char *syscalls;
    /* Leave out the calls that take less than this. */
    uint64_t syscall_min_duration;
    /* Record what the kernel does inside each call. Default: off. */
    enum ownperf_kernel_trace kernel_trace;
    /* Samples of the kernel a second. Default: 4999. */
    uint32_t kernel_trace_rate;
    /* Under Intel PT each thread has a buffer of 2^shift pages, and all together take at most this
     * many bytes. A thread that does not fit runs untraced. Either turns `kernel_trace` on.
     * Defaults: 8, lowered to fit the memory, the memlock limit and the threads; and 256 MiB. */
    uint64_t kernel_trace_shift, kernel_trace_memory;

    /* With either of these the directory holds pieces, each a recording of its own. The oldest are
     * removed to stay within `disk_bytes`, those of earlier runs too. A piece ends at an eighth of
     * that, or after `piece_duration` nanoseconds, 100 ms or more. Default: one whole recording. */
    uint64_t disk_bytes, piece_duration;

    /* What the metrics count for the process, named as for ownperf_stat_open(). Default:
     * task-clock, context-switches and page-faults. */
    const char *counters;

    /* The mean number of bytes between sampled allocations; 1 takes every one. This turns
     * OWNPERF_RECORDING_HEAP on. Default: from 16 KiB up to 512 KiB, as a process allocates more.
     */
    uint64_t heap_interval;
};

/* Record the calling process's tracepoints, and those of the children that it forks, until
 * ownperf_recording_stop() or until all of them have ended. Fails with -EBUSY while another
 * recording has the tracepoints. With a rate it samples the caller too, as ownperf_profile_start()
 * does. */
OWNPERF_API int ownperf_recording_start(const char *directory,
                                        const struct ownperf_recording_options *options,
                                        struct ownperf_recording **recording);

/* Start a command, searching PATH, and record it with all its threads and descendants. It is
 * the caller's child, to be waited for after ownperf_recording_stop(). On failure *pid is -1 if
 * the command could not be run, and 0 for any other cause. */
OWNPERF_API int ownperf_recording_spawn(const char *directory, char *const argv[],
                                        const struct ownperf_recording_options *options, pid_t *pid,
                                        struct ownperf_recording **recording);

/* Record what is running already, until the named processes have ended or the cgroup is removed.
 *
 * Processes take a descriptor for each of their threads on each CPU; the recording lists those that
 * were left out. Tracepoints, and sampling without perf events, reach only the running processes
 * that have the core library and OWNPERF_ATTACH=1.
 *
 * A cgroup or the machine takes a few descriptors for each CPU, and its samples have the labels
 * "cgroup", "unit" and "container". Waits, system calls, tracepoints and `threads` are refused. */
OWNPERF_API int ownperf_recording_attach_to(const char *directory,
                                            const struct ownperf_target *target,
                                            const struct ownperf_recording_options *options,
                                            struct ownperf_recording **recording);

/* The same for one process and its descendants. */
OWNPERF_API int ownperf_recording_attach(const char *directory, pid_t pid,
                                         const struct ownperf_recording_options *options,
                                         struct ownperf_recording **recording);

/* A descriptor, for poll() only, that becomes readable once the recording has ended by itself:
 * the process has ended, the duration has passed, or it has failed. -EBADF if the program has
 * closed it, and in a forked child. */
OWNPERF_API int ownperf_recording_fd(const struct ownperf_recording *recording);

/* End the recording, write what is pending and free it. The processes go on running. Returns
 * the failure that ended it early, if any; what was written until then can be read. In a forked
 * child it does nothing, unless the child's parent and the process that called
 * ownperf_recording_start() have gone, as for a daemon. */
OWNPERF_API int ownperf_recording_stop(struct ownperf_recording *recording);

/* Make a recording in `directory` out of a file that `perf record` wrote on this architecture. Each
 * event that has samples becomes a measure. A recording that is there already is kept as
 * DIRECTORY.old, or left as it is if the import fails. */
OWNPERF_API int ownperf_recording_import(const char *path, const char *directory);

struct ownperf_repair {
    size_t size;
    uint64_t bytes_kept;
    uint64_t bytes_trimmed; /* moved to the recording's folder "trimmed" */
    uint64_t metadata_rewritten;
};

/* Trim a cut or damaged recording to its last good packet, so that any CTF reader opens it.
 * `result` may be NULL. */
OWNPERF_API int ownperf_recording_repair(const char *directory, struct ownperf_repair *result);

#endif
