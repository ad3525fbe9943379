/* Apart from sys.c, so that a test which wraps sys_open() redirects these too. */
#include <stdbool.h>

#include "base/scope.h"
#include "os/sys.h"

ssize_t sys_read_file(const char *path, char *buffer, size_t size)
{
    scoped_fd int fd = sys_open(path);
    if (fd < 0)
        return fd;

    size_t used = 0;
    while (used < size - 1) {
        ssize_t got = read(fd, buffer + used, size - 1 - used);
        if (got < 0 && errno != EINTR)
            return -errno;
        if (got == 0)
            break;
        used += got > 0 ? got : 0;
    }
    buffer[used] = '\0';
    return (ssize_t)used;
}

int sys_read_long(const char *path, long *value)
{
    char text[19] = "";
    ssize_t length = sys_read_file(path, text, sizeof text);
    if (length < 0)
        return (int)length;

    bool negative = text[0] == '-';
    const char *digit = text + negative;
    if (*digit < '0' || *digit > '9')
        return -EINVAL;
    for (*value = 0; *digit >= '0' && *digit <= '9'; digit++)
        *value = *value * 10 + (negative ? '0' - *digit : *digit - '0');
    return 0;
}
