/* The system layer's calls for an event with an AUX area. As in sys.h, tests fake them, and they
 * return a negative errno value on failure and set no message. */
#pragma once

#include <sys/types.h>

/* Shared and writable, which tells the kernel never to overwrite what is unread. */
int sys_perf_map(int fd, size_t size, off_t offset, void **memory);
void sys_perf_unmap(void *memory, size_t size);

/* PERF_EVENT_IOC_ENABLE or PERF_EVENT_IOC_DISABLE. */
int sys_perf_control(int fd, unsigned long request);
