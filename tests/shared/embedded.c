/* Usage: embedded SOCKET
 * A program that is both the leader and a reader closes all descriptors, and opens its own. */
#include "counters/daemon.h"

static struct ownperf_counters *counters;

/* Returns the flags of all the reads that it took to get one without. */
static int read_exactly(uint64_t *value)
{
    int all = 0;
    for (int tries = 0, flags; (flags = ownperf_counters_read(counters, value)); usleep(1000)) {
        CHECK(flags > 0 && ++tries < 20000);
        all |= flags;
    }
    return all;
}

int main(int argc, char **argv)
{
    struct ownperf_leader *leader;
    uint64_t before, after;
    CHECK(argc == 2);
    OK(ownperf_leader_start(argv[1], "task-clock", NULL, &leader));
    OK(ownperf_counters_attach(argv[1], "task-clock", NULL, &counters));
    read_exactly(&before);

    replace_descriptors();
    for (int tries = 0; !(read_exactly(&after) & OWNPERF_GAP); usleep(1000))
        CHECK(++tries < 20000);
    CHECK(after >= before);
    spin(20 * NS_PER_MS);
    read_exactly(&before);
    CHECK(before - after >= 19 * NS_PER_MS);
    check_files_untouched();

    replace_descriptors();
    ownperf_counters_close(counters);
    ownperf_leader_stop(leader);
    check_files_untouched();
    return 0;
}
