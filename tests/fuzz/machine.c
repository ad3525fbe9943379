/* Inputs name files and processes. The linker's --wrap keeps those from reaching the real ones, and
 * makes each run of an input the same. Outside a target all calls pass, for libFuzzer's sake. */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "fuzz/fuzz.h"
#include "os/clock.h"

static char root[PATH_MAX];
static bool inside;
static _Atomic uint64_t now;

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *place)
{
    (void)st, (void)type, (void)place;
    return remove(path);
}

void remove_tree(const char *path)
{
    CHECK(!nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) || errno == ENOENT);
}

static void remove_root(void)
{
    remove_tree(root);
}

void machine_enter(void)
{
    if (!*root) {
        snprintf(root, sizeof root, "%s/ownperf-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        CHECK(mkdtemp(root) && !chdir(root) && !atexit(remove_root));
        unsetenv("DEBUGINFOD_URLS");
    }
    now = MACHINE_START;
    inside = true;
}

void machine_leave(void)
{
    inside = false;
}

void machine_pass_time(uint64_t nanoseconds)
{
    now += nanoseconds;
}

static const char *confine(const char *path)
{
    if (!inside)
        return path;
    return strstr(path, "..") ? "" : path[strspn(path, "/")] ? path + strspn(path, "/") : ".";
}

void write_file(const char *path, const void *bytes, size_t size)
{
    path = confine(path);
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        scoped_free char *folder = strndup(path, slash - path);
        mkdir(folder, 0700);
    }
    /* ext4 writes a file out at once if it is truncated and filled again. */
    unlink(path);
    scoped_fd int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    CHECK_EQ(write(fd, bytes, size), size);
}

// NOLINTBEGIN(bugprone-macro-parentheses): these are declarations
#define WRAP(type, name, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters;   \
    type __wrap_##name parameters
// NOLINTEND(bugprone-macro-parentheses)

WRAP(int, open64, (const char *path, int flags, mode_t mode))
{
    return __real_open64(confine(path), flags, mode);
}

WRAP(FILE *, fopen64, (const char *path, const char *mode))
{
    return __real_fopen64(confine(path), mode);
}

WRAP(DIR *, opendir, (const char *path))
{
    return __real_opendir(confine(path));
}

WRAP(int, stat64, (const char *path, struct stat *st))
{
    return __real_stat64(confine(path), st);
}

WRAP(int, lstat64, (const char *path, struct stat *st))
{
    return __real_lstat64(confine(path), st);
}

WRAP(int, access, (const char *path, int mode))
{
    return __real_access(confine(path), mode);
}

WRAP(char *, realpath, (const char *path, char *resolved))
{
    return __real_realpath(inside ? "" : path, resolved);
}

WRAP(int, kill, (pid_t pid, int signal))
{
    return inside ? (errno = ESRCH, -1) : __real_kill(pid, signal);
}

WRAP(int, clock_gettime, (clockid_t clock, struct timespec *time))
{
    if (!inside)
        return __real_clock_gettime(clock, time);
    *time = clock_timespec(atomic_fetch_add(&now, 1000));
    return 0;
}
