/* Usage: encode EVENT
 * Prints a line per encoding for the tree at $SYSFS_PATH: type, the three configs, whether user and
 * kernel mode are left out, and the CPUs. */
#include <stdio.h>

#include "counters/vendor.h"

int main(int argc, char **argv)
{
    struct named_event event;
    if (argc != 2 || event_resolve(argv[1], &event)) {
        fprintf(stderr, "%s\n", ownperf_error());
        return 1;
    }
    for (const struct encoding *e = event.on; e < event.on + event.count; e++)
        printf("%u %llu %llu %llu %d %d %s\n", e->attr.type, e->attr.config, e->attr.config1,
               e->attr.config2, (int)e->attr.exclude_user, (int)e->attr.exclude_kernel,
               e->pmu.cpus);
    return 0;
}
