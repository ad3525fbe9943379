/* The calls into the kernel that tests fail or fake, with the linker's --wrap. All return a
 * negative errno value on failure, set no message, and are safe in signal handlers. */
#pragma once

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <sys/types.h>

/* Returns a close-on-exec descriptor. */
int sys_perf_event_open(struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd);

/* The same for all that runs on a CPU in the cgroup whose folder is open, or with -1 in any. */
int sys_perf_event_open_on_cpu(struct perf_event_attr *attr, int cgroup_fd, int cpu, int group_fd);

/* Map an event's ring or AUX area. It is shared and writable, which tells the kernel never to
 * overwrite what is unread. */
int sys_perf_map(int fd, size_t size, off_t offset, void **memory);
void sys_perf_unmap(void *memory, size_t size);

/* `request` is PERF_EVENT_IOC_ENABLE or PERF_EVENT_IOC_DISABLE. */
int sys_perf_control(int fd, unsigned long request);

/* Open a file or directory of procfs or sysfs for reading, close-on-exec. */
int sys_open(const char *path);

/* Read up to size - 1 bytes of such a file and end them with a NUL. Returns their number. */
ssize_t sys_read_file(const char *path, char *buffer, size_t size);

/* Read such a file that starts with a decimal number. */
int sys_read_long(const char *path, long *value);

/* A system call without libc, for hot paths; tests cannot fake it. It leaves errno alone, is no
 * cancellation point, and adds no call frame: after a system call most CPUs mispredict one return
 * for each. */
static inline __attribute__((always_inline)) long direct_call(long number, long a, long b, long c)
{
#if defined(__x86_64__)
    long result = number;
    __asm__ volatile("syscall" : "+a"(result) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
#else
    register long result __asm__("x0") = a;
    register long x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c;
    register long x8 __asm__("x8") = number;
    __asm__ volatile("svc 0" : "+r"(result) : "r"(x1), "r"(x2), "r"(x8) : "memory");
#endif
    return result;
}

static inline __attribute__((always_inline)) long direct_read(int fd, void *buffer, size_t size)
{
    return direct_call(SYS_read, fd, (long)buffer, (long)size);
}

/* For a command that takes no argument. */
static inline __attribute__((always_inline)) long direct_fcntl(int fd, int command)
{
    return direct_call(SYS_fcntl, fd, command, 0);
}
