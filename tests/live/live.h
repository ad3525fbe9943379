/* What the programs that profile themselves share. */
#pragma once

#include <dirent.h>
#include <ownperf/ownperf.h>

#include "programs/burn.h"
#include "support/check.h"

#define OK(call) ((call) ? FAIL("%s: %s", #call, ownperf_error()) : (void)0)

struct scenario {
    const char *name;
    void (*run)(void);
};

static enum ownperf_engine engine;
static uint64_t flags;
static const char *engine_name;
static char **arguments; /* after the scenario's name */

/* By default a perf ring lasts 64 ms. With small samples, it outlasts a stall of the collector. */
static inline uint64_t stack_bytes(void)
{
    return engine == OWNPERF_ENGINE_PERF ? 16 << 10 : 0;
}

static inline struct ownperf_profile *start_at(const char *title, int rate)
{
    struct ownperf_profile *profile;
    struct ownperf_profile_options options = {sizeof options, flags, engine, .rate = rate,
                                              .stack_bytes = stack_bytes()};
    OK(ownperf_profile_start(title, &options, &profile));
    return profile;
}

static inline struct ownperf_profile_info stats_of(const struct ownperf_profile *profile)
{
    struct ownperf_profile_info stats = {sizeof stats};
    OK(ownperf_profile_describe(profile, &stats));
    return stats;
}

struct search {
    const char *function;
    uint64_t total;
};

static inline int add_if_named(void *context, const struct ownperf_call *call)
{
    struct search *search = context;
    search->total += strcmp(call->function, search->function) ? 0 : call->total;
    return 0;
}

/* In and under a function that does not recurse. */
static inline double ms_in(const struct ownperf_profile *profile, const char *function)
{
    struct search search = {function};
    OK(ownperf_profile_visit(profile, add_if_named, &search));
    return (double)search.total / 1e6;
}

/* A busy machine loses some samples. Time that is counted twice must still fail. */
#define CHECK_ABOUT(actual, expected)                                   \
    do {                                                                \
        double actual_ = (actual), want_ = (expected);                  \
        if (actual_ < 0.4 * want_ || actual_ > 1.5 * want_)             \
            FAIL("%s is %.1f, far from %.1f", #actual, actual_, want_); \
    } while (0)

static inline int count_entries(const char *folder)
{
    DIR *dir = opendir(folder);
    int count = 0;
    CHECK(dir);
    for (struct dirent *entry; (entry = readdir(dir));)
        count += entry->d_name[0] != '.';
    closedir(dir);
    return count;
}

/* A thread stays in /proc for a moment after it has been joined. */
static inline void await_threads(int count)
{
#ifdef __SANITIZE_THREAD__ /* which starts one of its own with the first */
    count++;
#endif
    for (int waited = 0; count_entries("/proc/self/task") != count; waited++) {
        CHECK(waited < 30000);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

/* Usage: PROGRAM ENGINE[+wall] SCENARIO [ARGUMENT...] */
static inline __attribute__((always_inline)) int run_scenario(int argc, char **argv,
                                                              const struct scenario *scenarios)
{
    static const char *const names[] = {"auto", "perf", "timer", "paced"};
    CHECK(argc >= 3);
    while (engine < 3 && strncmp(names[engine], argv[1], 4) != 0)
        engine++;
    flags = strstr(argv[1], "+wall") ? OWNPERF_PROFILE_WALL : 0;
    engine_name = argv[1];
    arguments = argv + 3;
    while (scenarios->name && strcmp(scenarios->name, argv[2]) != 0)
        scenarios++;
    if (!scenarios->name)
        FAIL("there is no scenario %s", argv[2]);
    scenarios->run();
    return 0;
}
