/* The leader of a build without libbpf. Readers work all the same. */
#include <ownperf/shared.h>

#include "base/error.h"
#include "counters/leader/check.h"

int leader_check(void)
{
    return fail(EOPNOTSUPP, "cannot share counters: ownperf was built without libbpf. Install "
                            "libbpf and clang, and build with -Dlibbpf=enabled.");
}

int ownperf_leader_start(const char *socket_path, const char *events,
                         const struct ownperf_leader_options *options,
                         struct ownperf_leader **leader)
{
    (void)socket_path, (void)events, (void)options;
    *leader = NULL;
    return leader_check();
}

const char *ownperf_leader_socket(const struct ownperf_leader *leader)
{
    (void)leader;
    return "";
}

void ownperf_leader_stop(struct ownperf_leader *leader)
{
    (void)leader;
}
