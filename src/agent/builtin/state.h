/* What the parts of resident.h share. */
#pragma once

#include <pthread.h>
#include <signal.h>

#include "agent/builtin/sampler.h"
#include "agent/channel/channel.h"
#include "os/descriptors.h"

/* glibc keeps this signal for setuid() in threaded programs, and so lets no program block it, wait
 * for it, or replace its handler: just what the preloaded sampler has stand-ins for. Ours come only
 * from timers, whose pending signals the kernel discards at exec. */
#define BUILTIN_SIGNAL (__SIGRTMIN + 1)

struct timed_thread {
    uint32_t tid;
    int timer; /* the kernel's id, or -1 */
    bool seen, refused;
};

struct timers {
    pthread_mutex_t lock;         /* held to change the threads, which a poke reads */
    struct checked_fd folder;     /* /proc/self/task */
    struct timed_thread *threads; /* by ID */
    size_t count, room;
    uint32_t newest;
    uint64_t next_scan, next_review;
};

struct loader {
    bool known;
    unsigned long long loads, unloads;
    size_t count;
    uint64_t checked;
};

struct builtin_sampler {
    struct builtin_memory *memory;
    bool (*is_ours)(uint32_t tid);
    void *slot;      /* the value that its signals carry */
    uint32_t number; /* unlike any before it */
    uint32_t pid;

    /* Copied from the session, which another process may write to. */
    uint64_t period;
    uint32_t stack_bytes;
    bool paced, limits_cpus, system_time_only;
    cpu_set_t cpus;
    struct patterns *names; /* or NULL */

    struct channel samples;
    struct ring libraries, news;
    struct timers timers;
    struct loader loader;
};

/* handler.c */
int handler_enter(struct builtin_sampler *resident);
void handler_leave(struct builtin_sampler *resident);
void handler_restart_in_child(void);
/* Install it only for privileges_on_signal(), if the program is not built with TSan or MSan. */
void handler_wrap_set_id(void);
/* Whether the signal may be sent. It puts the handler back if the program has reset it. */
bool handler_ensure(void);

/* timers.c */
int timers_start(struct builtin_sampler *resident);
/* Returns whether any thread was new. */
bool timers_tend(struct builtin_sampler *resident);
void timers_stop(struct builtin_sampler *resident);

/* loader.c */

/* Tell of what has changed since the last call. `now` is from before this one. Returns 1 if
 * anything had, 0 if not, and -1 if the collector could not be told. */
int loader_tend(struct builtin_sampler *resident, uint64_t now);
void loader_before_fork(void);
void loader_after_fork(void);
void loader_restart_in_child(void);
