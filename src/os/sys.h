/* The calls into the kernel that tests fail or fake, with the linker's --wrap. All return a
 * negative errno value on failure, set no message, and are safe in signal handlers. */
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

/* Returns a close-on-exec descriptor. */
int sys_perf_event_open(struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd);

/* Open a file or directory of procfs or sysfs for reading, close-on-exec. */
int sys_open(const char *path);

/* Read up to size - 1 bytes of such a file and end them with a NUL. Returns their number. */
ssize_t sys_read_file(const char *path, char *buffer, size_t size);

/* Read such a file that starts with a decimal number. */
int sys_read_long(const char *path, long *value);
