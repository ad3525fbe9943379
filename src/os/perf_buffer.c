#include "os/perf_buffer.h"

#include <errno.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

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
