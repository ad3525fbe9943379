/* Scope guards: `scoped_fd int fd = open(...)` is closed when the scope ends. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static inline void scope_free(void *pointer)
{
    free(*(void **)pointer);
}

static inline void scope_close(const int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    errno = saved;
}

static inline void scope_fclose(FILE **file)
{
    if (*file)
        fclose(*file);
}

static inline void scope_closedir(DIR **dir)
{
    if (*dir)
        closedir(*dir);
}

#define scoped(release) __attribute__((cleanup(release)))
#define scoped_free scoped(scope_free)
#define scoped_fd scoped(scope_close)
#define scoped_file scoped(scope_fclose)
#define scoped_dir scoped(scope_closedir)

/* Move a value out of its guard. */
#define take_ptr(p)                 \
    ({                              \
        __typeof__(p) taken_ = (p); \
        (p) = NULL;                 \
        taken_;                     \
    })
#define take_fd(fd)        \
    ({                     \
        int taken_ = (fd); \
        (fd) = -1;         \
        taken_;            \
    })

/* Each takes over a descriptor, which may be negative, and closes it if it fails. */
static inline FILE *file_from_fd(int fd, const char *mode)
{
    FILE *file = fd < 0 ? NULL : fdopen(fd, mode);
    if (!file)
        scope_close(&fd);
    return file;
}

static inline DIR *dir_from_fd(int fd)
{
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir)
        scope_close(&fd);
    return dir;
}

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
