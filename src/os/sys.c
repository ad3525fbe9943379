#include "os/sys.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int sys_perf_event_open(struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd)
{
    long fd = syscall(SYS_perf_event_open, attr, pid, cpu, group_fd, PERF_FLAG_FD_CLOEXEC);
    return fd < 0 ? -errno : (int)fd;
}

int sys_perf_event_open_on_cpu(struct perf_event_attr *attr, int cgroup_fd, int cpu, int group_fd)
{
    unsigned long flags = PERF_FLAG_FD_CLOEXEC | (cgroup_fd < 0 ? 0 : PERF_FLAG_PID_CGROUP);
    long fd = syscall(SYS_perf_event_open, attr, cgroup_fd, cpu, group_fd, flags);
    return fd < 0 ? -errno : (int)fd;
}

int sys_open(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int sys_perf_map(int fd, size_t size, off_t offset, void **memory)
{
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
    if (mapped == MAP_FAILED)
        return -errno;
    *memory = mapped;
    return 0;
}

void sys_perf_unmap(void *memory, size_t size)
{
    munmap(memory, size);
}

int sys_perf_control(int fd, unsigned long request)
{
    return ioctl(fd, request, 0) ? -errno : 0;
}
