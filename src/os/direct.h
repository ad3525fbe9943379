/* System calls without libc. They leave errno alone, are no cancellation points, and add no call
 * frame: after a system call most CPUs mispredict one return for each. Signals: safe. */
#pragma once

#include <stddef.h>
#include <sys/syscall.h>

/* Returns the call's result, or a negative errno value. */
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
