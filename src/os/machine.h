/* What /proc and sysfs say about the kernel and the hardware, rather than about one process.
 * Failures are negative errno values without a message. Nothing here allocates. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The number in a sysctl such as kernel.perf_event_paranoid, named without "kernel.". Leaves *value
 * alone on failure. */
int machine_sysctl(const char *name, long *value);

enum machine_file {
    MACHINE_CLOCK_SOURCE,  /* the name of the one in use */
    MACHINE_CLOCK_SOURCES, /* the names of those that the kernel trusts */
    MACHINE_CPU_INFO,
    MACHINE_KERNEL_MEMORY,  /* kcore */
    MACHINE_KERNEL_NOTES,   /* its ELF notes, one of which is its build ID */
    MACHINE_KERNEL_SYMBOLS, /* kallsyms */
    MACHINE_KERNEL_TYPES,   /* BTF */
    MACHINE_PMUS,           /* the folder that has a folder for each PMU */
};

/* The same as sys_open() and sys_read_file(), on one of those. */
int machine_open(enum machine_file file);
ssize_t machine_read(enum machine_file file, char *text, size_t size);

/* The same on a file of one PMU (performance monitoring unit), such as "type" or "format/event". */
int machine_open_pmu(const char *pmu, const char *file);
ssize_t machine_read_pmu(const char *pmu, const char *file, char *text, size_t size);

/* The nanoseconds that a hypervisor has taken from all CPUs since boot, or 0 if that is unknown. */
uint64_t machine_stolen_time(void);

/* The nanoseconds since boot in which some thread was waiting for a CPU. */
bool machine_cpu_pressure(uint64_t *nanoseconds);
