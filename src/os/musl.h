/* What the core uses of glibc and musl lacks. A build against musl includes this in every file. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define TEMP_FAILURE_RETRY(call)                           \
    ({                                                     \
        long result_;                                      \
        while ((result_ = (call)) == -1 && errno == EINTR) \
            ;                                              \
        result_;                                           \
    })

/* A mutex's first word is its type. */
#define PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP \
    {                                          \
        .__u.__i = { PTHREAD_MUTEX_RECURSIVE } \
    }

#define dirent64 dirent
#define getdents64 getdents
#define getcontext(context) (errno = ENOSYS, -1)
#define rawmemchr(bytes, wanted) memchr(bytes, wanted, __PTRDIFF_MAX__)
#define tgkill(pid, tid, signal) syscall(SYS_tgkill, pid, tid, signal)

static inline int scandirat(int folder, const char *name, struct dirent ***entries,
                            int (*keep)(const struct dirent *),
                            int (*compare)(const struct dirent **, const struct dirent **))
{
    char path[sizeof(struct dirent) + 32];
    snprintf(path, sizeof path, "/proc/self/fd/%d/%s", folder, name);
    return scandir(path, entries, keep, compare);
}
