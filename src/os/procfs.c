/* The readers of /proc that also run inside the profiled program, even in its signal handlers.
 * They use no allocator and no stdio. */
#include "os/procfs.h"

#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/sys.h"

/* These two of sys.h are apart from sys.c, so that a test which wraps sys_open() redirects them. */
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

    bool is_negative = text[0] == '-';
    const char *digits = text + is_negative;
    if (*digits < '0' || *digits > '9')
        return -EINVAL;
    long magnitude = (long)proc_take_number(&digits, 10);
    *value = is_negative ? -magnitude : magnitude;
    return 0;
}

/* Returns the new end of the text. */
static char *append_number(char *end, uint32_t number)
{
    char digits[16] = "", *first = digits + sizeof digits - 1;
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    return stpcpy(end, first);
}

char *proc_path(char path[PROC_PATH_MAX], uint32_t pid, uint32_t tid, const char *name)
{
    char *end = stpcpy(path, "/proc/");
    if (pid == PROC_SELF)
        end = stpcpy(end, "self");
    else if (pid == PROC_THREAD_SELF)
        end = stpcpy(end, "thread-self");
    else
        end = append_number(end, pid);
    if (tid != PROC_WHOLE)
        end = append_number(stpcpy(end, "/task/"), tid);
    strcpy(stpcpy(end, "/"), name);
    return path;
}

char *proc_descriptor_path(char path[PROC_PATH_MAX], uint32_t pid, int fd)
{
    proc_path(path, pid, PROC_WHOLE, "fd/");
    append_number(path + strlen(path), fd);
    return path;
}

int proc_open(uint32_t pid, uint32_t tid, const char *name)
{
    char path[PROC_PATH_MAX];
    return sys_open(proc_path(path, pid, tid, name));
}

ssize_t proc_read(uint32_t pid, uint32_t tid, const char *name, char *text, size_t size)
{
    char path[PROC_PATH_MAX];
    return sys_read_file(proc_path(path, pid, tid, name), text, size);
}

uint64_t proc_take_number(const char **text, unsigned base)
{
    const char *at = *text;
    uint64_t number = 0;
    while (*at == ' ' || *at == '\t')
        at++;
    for (;; at++) {
        if (*at >= '0' && *at <= '9')
            number = number * base + (*at - '0');
        else if (base == 16 && *at >= 'a' && *at <= 'f')
            number = number * base + (*at - 'a' + 10);
        else
            break;
    }
    *text = at;
    return number;
}

/* The line of groups can take hundreds of kilobytes, and most of what we need comes after it. */
int proc_read_status(uint32_t pid, uint32_t tid, char text[PROC_STATUS_MAX])
{
    enum {
        COLUMNS_KEPT = 320 /* enough for an ID in each of 32 nested PID namespaces */
    };
    *text = '\0';
    scoped_fd int fd = proc_open(pid, tid, "status");
    if (fd < 0)
        return fd;

    char chunk[2048];
    size_t used = 0, column = 0;
    ssize_t got;
    while ((got = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk))) > 0)
        for (ssize_t i = 0; i < got && used < PROC_STATUS_MAX - 1; i++) {
            column = chunk[i] == '\n' ? 0 : column + 1;
            if (column <= COLUMNS_KEPT)
                text[used++] = chunk[i];
        }
    text[got < 0 ? 0 : used] = '\0';
    return got < 0 ? -errno : 0;
}

const char *proc_status_field(const char *status, const char *key)
{
    size_t length = strlen(key);
    for (const char *at = status; (at = strstr(at, key)); at++)
        if ((at == status || at[-1] == '\n') && at[length] == ':')
            return at + length + 1 + (at[length + 1] == '\t');
    return "";
}

uint64_t proc_status_number(const char *status, const char *key)
{
    const char *value = proc_status_field(status, key);
    return proc_take_number(&value, 10);
}

/* The line has an ID for each namespace, from that of /proc inwards. */
uint32_t proc_status_inner_id(const char *status, bool *is_nested)
{
    const char *ids = proc_status_field(status, "NSpid");
    uint32_t id = proc_take_number(&ids, 10);
    if (is_nested)
        *is_nested = *ids == '\t';
    while (*ids == '\t')
        id = proc_take_number(&ids, 10);
    return id;
}

bool proc_thread_name(uint32_t pid, uint32_t tid, char name[PROC_NAME_SIZE])
{
    char text[2 * PROC_NAME_SIZE];
    ssize_t length = proc_read(pid, tid, "comm", text, sizeof text);
    if (length < 1 || length > PROC_NAME_SIZE)
        return false;
    *(char *)mempcpy(name, text, length - 1) = '\0'; /* without the line break */
    return true;
}

int proc_visit_folder(int folder, proc_visit_fn *visit, void *context)
{
    _Alignas(struct dirent64) char entries[4096];
    ssize_t size;
    while ((size = getdents64(folder, (void *)entries, sizeof entries)) > 0)
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            const char *name = entry->d_name;
            int result = *name == '.' ? 0 : visit(context, proc_take_number(&name, 10));
            if (result)
                return result;
            at += entry->d_reclen;
        }
    return size < 0 && is_shortage(errno) ? -errno : 0;
}

int proc_visit_threads(uint32_t pid, proc_visit_fn *visit, void *context)
{
    scoped_fd int folder = proc_open(pid, PROC_WHOLE, "task");
    if (folder < 0)
        return is_shortage(-folder) ? folder : 0;
    return proc_visit_folder(folder, visit, context);
}

/* The folder has a link for each thread, and two more. */
int proc_count_threads(uint32_t pid)
{
    char path[PROC_PATH_MAX];
    struct stat st;
    if (stat(proc_path(path, pid, PROC_WHOLE, "task"), &st))
        return -errno;
    return st.st_nlink > 2 ? (int)st.st_nlink - 2 : 0;
}

uint64_t proc_own_pid_namespace(void)
{
    struct stat st;
    return stat("/proc/self/ns/pid", &st) ? 0 : st.st_ino;
}

/* The line is "monotonic SECONDS NANOSECONDS", and only the seconds may be negative. */
uint64_t proc_own_clock_offset(void)
{
    char text[256] = "";
    sys_read_file("/proc/self/timens_offsets", text, sizeof text);
    const char *at = strstr(text, "monotonic");
    if (!at)
        return 0;
    at += strlen("monotonic");
    at += strspn(at, " ");
    bool is_negative = *at == '-';
    at += is_negative;
    uint64_t seconds = proc_take_number(&at, 10);
    return (is_negative ? -seconds : seconds) * NS_PER_S + proc_take_number(&at, 10);
}
