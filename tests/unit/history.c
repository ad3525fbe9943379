/* A history keeps just enough periods to cover its length, within its memory, and saves them as one
 * recording with their own times. */
#include <errno.h>
#include <ftw.h>
#include <ownperf/profile.h>
#include <unistd.h>

#include "os/clock.h"
#include "session/live/history.h"
#include "support/check.h"

/* A second, in which one process uses half a second of CPU time. */
static void add_period(struct history *history, uint64_t second, int padding)
{
    static char text[1000];
    memset(text, 'x', sizeof text - 1);
    uint64_t begin = second * NS_PER_S, end = begin + NS_PER_S;
    const struct event events[] = {
        {EVENT_BEGIN, begin, .begin = {"perf", "task-clock", UNIT_NANOSECONDS}},
        {EVENT_FORK, begin, .fork = {100}},
        {EVENT_CPU_TIME, end, .cpu_time = {0, NS_PER_S / 2}},
    };
    struct event_log log = {0};
    for (size_t i = 0; i < sizeof events / sizeof *events; i++)
        CHECK_EQ(event_log_add(&log, &events[i]), 0);
    while (padding--)
        CHECK_EQ(event_log_add(&log, &(struct event){EVENT_TITLE, end, .title = {100, text}}), 0);
    CHECK_EQ(event_log_add(&log, &(struct event){EVENT_END, .time = end}), 0);
    CHECK_EQ(history_add(history, &log, begin), 0);
    event_log_free(&log);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int main(void)
{
    char folder[] = "/tmp/ownperf-history-XXXXXX", path[64];
    CHECK(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/saved", folder);
    struct history history = {60 * NS_PER_S, .lock = PTHREAD_MUTEX_INITIALIZER};
    CHECK_EQ(history_save(&history, path), -ENODATA);
    CHECK(access(path, F_OK) != 0);

    for (int second = 1; second <= 100; second++)
        add_period(&history, second, 0);
    CHECK_EQ(history_save(&history, path), 0);
    struct ownperf_profile *profile;
    struct ownperf_profile_info info = {.size = sizeof info};
    CHECK_EQ(ownperf_profile_load(path, NULL, &profile), 0);
    CHECK_EQ(ownperf_profile_describe(profile, &info), 0);
    CHECK_EQ(info.start, 41 * NS_PER_S);
    CHECK_EQ(info.end, 101 * NS_PER_S);
    CHECK_EQ(info.cpu_time, 30 * NS_PER_S);
    CHECK(!info.missing);
    ownperf_profile_free(profile);

    for (int second = 101; second <= 105; second++)
        add_period(&history, second, 10000);
    CHECK_EQ(history.periods.count, 3); /* of 10 MB each */
    history_free(&history);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
