#include "os/probe.h"

#include <string.h>
#include <sys/uio.h>

#include "base/scope.h"
#include "os/sys.h"

enum {
    LINE_MAX_BYTES = 256
};

void probing_start(struct probing *probing, bool is_frugal)
{
    char text[LINE_MAX_BYTES];
    probing->own_pid = getpid();
    probing->has_counts = sys_read_file("/proc/thread-self/schedstat", text, sizeof text) > 0 &&
                          strcmp(text, "0 0 0\n") != 0;
    probing->is_frugal = is_frugal;
    probing->descriptor_limit = getdtablesize() / 2;
}

void probing_forsake(const struct probing *probing)
{
    for (size_t i = 0; i < FRUGAL_DESCRIPTORS; i++)
        scope_close(&(int){probing->kept[i] - 1});
}

/* In the list of those kept, where -1 is a free place. */
static bool replace_kept(struct probing *probing, int old, int new)
{
    for (size_t i = 0; probing->is_frugal && i < FRUGAL_DESCRIPTORS; i++)
        if (probing->kept[i] == old + 1) {
            probing->kept[i] = new + 1;
            return true;
        }
    return !probing->is_frugal;
}

static int open_entry(const struct probe *probe, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%u/task/%u/%s", probe->pid, probe->tid, name);
    return sys_open(path);
}

static int read_line(int fd, char text[LINE_MAX_BYTES])
{
    ssize_t length = fd < 0 ? 0 : pread(fd, text, LINE_MAX_BYTES - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    return fd < 0 ? fd : length < 0 ? -errno : 0;
}

/* Opening takes several times as long as reading, so the file stays open if it may. */
static int read_entry(struct probing *probing, struct probe *probe, enum probe_file file,
                      char text[LINE_MAX_BYTES])
{
    if (probe->fds[file] >= 0)
        return read_line(probe->fds[file], text);
    scoped_fd int fd = open_entry(probe, file == PROBE_COUNTS ? "schedstat" : "syscall");
    int err = read_line(fd, text);
    if (!err && fd < probing->descriptor_limit && replace_kept(probing, -1, fd))
        probe->fds[file] = take_fd(fd);
    if (file == PROBE_CALL && (err == -EMFILE || err == -ENFILE))
        probing->failures++;
    return err;
}

void probe_close(struct probing *probing, struct probe *probe)
{
    for (int i = 0; i < PROBE_FILES; i++) {
        if (probe->fds[i] >= 0)
            replace_kept(probing, probe->fds[i], -1);
        scope_close(&probe->fds[i]);
        probe->fds[i] = -1;
    }
}

static bool means_gone(int err)
{
    return err == -ENOENT || err == -ESRCH;
}

bool probe_counts(struct probing *probing, struct probe *probe, struct run_counts *counts)
{
    char text[LINE_MAX_BYTES], *at = text;
    int err = probing->has_counts ? read_entry(probing, probe, PROBE_COUNTS, text) : -ENOSYS;
    if (err) {
        counts->turns++;
        return !means_gone(err);
    }
    counts->cpu = strtoull(at, &at, 10);
    counts->queued = strtoull(at, &at, 10);
    counts->turns = strtoull(at, &at, 10);
    return true;
}

/* Anyone may read this much. The name, in parentheses, may hold anything. */
static enum sighting public_state(const struct probe *probe)
{
    char text[LINE_MAX_BYTES];
    scoped_fd int fd = open_entry(probe, "stat");
    int err = read_line(fd, text);
    const char *end = strrchr(text, ')');
    if (!end || !end[1] || strchr("ZX", end[2]))
        return means_gone(err) ? SEEN_GONE : SEEN_NOTHING;
    return end[2] == 'R' ? SEEN_RUNNABLE : SEEN_ASLEEP;
}

static uint64_t take_last_number(char *text)
{
    char *space = strrchr(text, ' ');
    if (!space)
        return 0;
    *space = '\0';
    return strtoull(space + 1, NULL, 16);
}

/* The line is "running", or else a system call's number and arguments, or -1, then SP and PC. */
enum sighting probe_state(struct probing *probing, struct probe *probe, struct sleep_point *point)
{
    char text[LINE_MAX_BYTES];
    *point = (struct sleep_point){0};
    int err = read_entry(probing, probe, PROBE_CALL, text);
    if (err)
        return public_state(probe);
    if (text[0] == 'r')
        return SEEN_RUNNABLE;
    point->pc = take_last_number(text);
    point->sp = take_last_number(text);
    return point->sp && point->pc ? SEEN_ASLEEP : SEEN_NOTHING;
}

bool probe_is_unmoved(struct probing *probing, struct probe *probe, const struct run_counts *counts,
                      const struct sleep_point *point)
{
    struct run_counts now = *counts;
    struct sleep_point again;
    if (probing->has_counts)
        return probe_counts(probing, probe, &now) && now.turns == counts->turns;
    return probe_state(probing, probe, &again) == SEEN_ASLEEP && again.sp == point->sp &&
           again.pc == point->pc;
}

size_t probe_memory(uint32_t tid, uint64_t address, void *out, size_t size)
{
    struct iovec to = {out, size}, from = {(void *)address, size};
    ssize_t copied = process_vm_readv((pid_t)tid, &to, 1, &from, 1, 0);
    /* A seccomp filter may deny that call and leave this file. */
    if (copied < 0 && (errno == EPERM || errno == ENOSYS)) {
        scoped_fd int fd = open_entry(&(struct probe){tid, tid}, "mem");
        copied = fd < 0 ? 0 : pread(fd, out, size, (off_t)address);
    }
    return copied < 0 ? 0 : copied;
}
