/* Whether a process has ended, where there is no pidfd to ask. All here, since the command needs it
 * too. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A signal still finds one that its parent has not waited for. Its first thread is a zombie too if
 * it has only ended before the others. */
static inline bool process_has_ended(pid_t pid)
{
    char path[32], text[1024] = "";
    if (kill(pid, 0) && errno == ESRCH)
        return true;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    const char *field = read(fd, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(fd);
    if (!field || strncmp(field, ") Z", 3) != 0)
        return false;
    for (int i = 0; field && i < 18; i++) /* to the number of threads */
        field = strchr(field + 1, ' ');
    return field && !strncmp(field, " 1 ", 3);
}
