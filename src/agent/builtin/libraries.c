/* Keeping the collector's code map true by polling the loader's list.
 *
 * The loader counts loads and unloads, and adds to the end of its list. If only one of the counts
 * has moved since the last poll, each library in the list has had its addresses to itself since
 * then, and is announced as of that poll. If both have, a library may have taken the place of one
 * that we never saw. It is then announced as of now, so that samples from between the two polls get
 * no name rather than a wrong one. */
#include "agent/builtin/state.h"
#include "os/clock.h"
#include "os/fork.h"

/* Shared by all the process's built-in samplers. Each keeps its own note of what it has announced.
 */
static struct library_table table;

static void before_fork(void)
{
    library_table_before_fork(&table);
}

static void after_fork(void)
{
    library_table_after_fork(&table);
}

static void restart_in_child(void)
{
    library_table_restart_in_child(&table);
}

__attribute__((constructor(FORK_ORDER_CORE))) static void follow_forks(void)
{
    table.loader_may_be_stuck = true; /* this library may have been loaded into a forked child */
    fork_follow(before_fork, after_fork, restart_in_child);
}

/* Needs the table's lock. False if the ring is too full to begin. */
static bool announce(struct library_poll *poll, bool has_sampled)
{
    bool is_first = !poll->counts.loads;
    bool has_loaded = table.counts.loads != poll->counts.loads;
    bool has_unloaded = table.counts.unloads != poll->counts.unloads;
    bool may_have_replaced = is_first ? has_sampled : has_loaded && has_unloaded;
    size_t unchanged = may_have_replaced ? table.permanent_count : table.count;

    /* We cannot tell which libraries came and went unseen, so an unload starts the map afresh. */
    if (is_first || has_unloaded) {
        const struct code_range everything = {.end = UINT64_MAX};
        if (!library_write_record(&poll->ring, RECORD_UNMAP, &everything, poll->time))
            return false;
        poll->entry_count = 0;
    }
    /* The collector finds in /proc those that the ring has no room for. */
    for (size_t i = poll->entry_count; i < table.count; i++)
        library_write_record(&poll->ring, RECORD_MAP, &table.entries[i].range,
                             i < unchanged ? poll->time : clock_now());
    poll->entry_count = table.count;
    poll->counts = table.counts;
    return true;
}

int libraries_poll(struct builtin_sampler *builtin, uint64_t now, bool has_sampled)
{
    struct library_poll *poll = &builtin->libraries;
    /* If a thread was in dlopen() or dlclose() at a fork, the child's loader says so for ever. */
    if (*(volatile __typeof__(_r_debug.r_state) *)&_r_debug.r_state == RT_CONSISTENT)
        table.loader_may_be_stuck = false;

    int result = library_table_scan(&table, SCAN_POLL, &poll->counts);
    if (result > 0) {
        pthread_mutex_lock(&table.lock);
        if (!announce(poll, has_sampled))
            result = -ENOBUFS;
        pthread_mutex_unlock(&table.lock);
    }
    if (result >= 0)
        poll->time = now;
    return result;
}
