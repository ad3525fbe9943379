/* The things that the program `wary` can do. Each is given the rest of the command line. */
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include "programs/burn.h"
#include "support/check.h"

#define WARY_KINDS(X)          \
    X(raw_reset)               \
    X(reset_through_syscall)   \
    X(handles_urgent_data)     \
    X(urgent_data_by_signalfd) \
    X(handlers_on_own_stack)   \
    X(handler_on_small_stack)  \
    X(starts_with_signals_set) \
    X(mask_restored_unseen)    \
    X(blocks_a_list)           \
    X(threads_under_limit)     \
    X(thread_without_memory)   \
    X(recycles_descriptors)    \
    X(deep_stack)              \
    X(allowlist)               \
    X(strict_mode)             \
    X(denylist)                \
    X(filter_in_vfork_child)   \
    X(under_filter)            \
    X(waits_for_tracer)

#define DECLARE(name) void name(char **arguments);
WARY_KINDS(DECLARE)
#undef DECLARE

/* Uses some CPU time, under a name that tests look for. */
void work(double ms);

/* A system call that no stand-in can see. */
static inline long direct_call(long number, long a, long b, long c, long d)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
#else
    register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d, x8 __asm__("x8") = number;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x8) : "memory");
    return x0;
#endif
}

static inline void wait_for_success(pid_t child)
{
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}
