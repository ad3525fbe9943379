/* Work of a known size, and shorthand for the tests of counters. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <ownperf/ownperf.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.h"
#include "support/check.h"

#define OK(call) ((call) == 0 ? (void)0 : FAIL("%s: %s", #call, ownperf_error()))

#define CHECK_BETWEEN(actual, low, high)                                              \
    do {                                                                              \
        double actual_ = (double)(actual), low_ = (low), high_ = (high);              \
        if (actual_ < low_ || actual_ > high_)                                        \
            FAIL("%s is %.0f, not from %.0f to %.0f", #actual, actual_, low_, high_); \
    } while (0)

static inline struct ownperf_counters *open_with(const char *events, uint64_t flags)
{
    struct ownperf_counters *counters;
    struct ownperf_counters_options options = {.size = sizeof options, .flags = flags};
    OK(ownperf_counters_open(events, &options, &counters));
    OK(ownperf_counters_prepare(counters));
    return counters;
}

static inline struct ownperf_counters *open_counters(const char *events)
{
    return open_with(events, 0);
}

static inline void check_refused(const char *events, int code, const char *message)
{
    struct ownperf_counters *counters;
    int err = ownperf_counters_open(events, NULL, &counters);
    if (err != -code || counters || !strstr(ownperf_error(), message))
        FAIL("%.80s gave %d, \"%s\"; not %d, \"%s\"", events ?: "NULL", err, ownperf_error(), -code,
             message);
}

static inline struct ownperf_event_info info_of(struct ownperf_counters *counters, size_t event)
{
    struct ownperf_event_info info = {.size = sizeof info};
    OK(ownperf_counters_describe(counters, event, &info));
    return info;
}

static inline uint64_t value_of(struct ownperf_counters *counters, size_t event)
{
    uint64_t value;
    OK(ownperf_counters_read_one(counters, event, &value));
    return value;
}

static inline void spin(uint64_t cpu_ns)
{
    uint64_t end = clock_read(CLOCK_THREAD_CPUTIME_ID) + cpu_ns;
    while (clock_read(CLOCK_THREAD_CPUTIME_ID) < end)
        continue;
}

/* Unchecked, because a sanitizer's shadow of the pages would fault too. */
__attribute__((no_sanitize("address", "thread"))) static inline void fault_pages(size_t count)
{
    size_t page = getpagesize();
    char *memory =
        mmap(NULL, count * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    madvise(memory, count * page, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < count; i++)
        ((volatile char *)memory)[i * page] = 1;
    munmap(memory, count * page);
}

/* Exactly two instructions a turn. */
static inline __attribute__((always_inline)) void known_loop(uint64_t turns)
{
#ifdef __x86_64__
    __asm__ volatile("1: dec %0\n jnz 1b" : "+r"(turns) : : "cc", "memory");
#else
    __asm__ volatile("1: subs %0, %0, 1\n b.ne 1b" : "+r"(turns) : : "cc", "memory");
#endif
}

static inline void run_thread(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, body, argument) && !pthread_join(thread, NULL));
}

static inline void check_child(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK_EQ(status, 0);
}
