/* Sets of CPUs, as sysfs lists them: "0-3,8". */
#pragma once

#include <sched.h>
#include <stdbool.h>

/* False if the text is not such a list. An empty one is. */
bool cpus_parse(const char *text, cpu_set_t *set);

void cpus_online(cpu_set_t *set);

/* The online CPUs that are neither isolated nor nohz_full, or all if that leaves none. */
void cpus_for_housekeeping(cpu_set_t *set);

/* Name the calling thread, and have it leave isolated cores and its creator's pinning and real-time
 * priority. `known` is NULL, or what cpus_for_housekeeping() gave. */
void cpus_do_housekeeping(const char *name, const cpu_set_t *known);
