#include "os/probe.h"

#include <string.h>
#include <sys/uio.h>

#include "base/scope.h"

enum {
    LINE_MAX_BYTES = 256
};

void probe_set_start(struct probe_set *probes, bool shares_table)
{
    char text[LINE_MAX_BYTES];
    probes->own_pid = getpid();
    probes->has_counts =
        proc_read(PROC_THREAD_SELF, PROC_WHOLE, "schedstat", text, sizeof text) > 0 &&
        strcmp(text, "0 0 0\n") != 0;
    probes->shares_table = shares_table;
    probes->descriptor_limit = getdtablesize() / 2;
}

void probe_set_close_in_child(const struct probe_set *probes)
{
    for (size_t i = 0; i < SHARED_TABLE_KEPT_MAX; i++)
        scope_close(&(int){probes->kept[i] - 1});
}

/* Replace a descriptor in the list of those kept open, where -1 is a free place. False if the list
 * is in use and lacks it. */
static bool replace_kept(struct probe_set *probes, int old, int new)
{
    for (size_t i = 0; probes->shares_table && i < SHARED_TABLE_KEPT_MAX; i++)
        if (probes->kept[i] == old + 1) {
            probes->kept[i] = new + 1;
            return true;
        }
    return !probes->shares_table;
}

static int read_line(int fd, char text[LINE_MAX_BYTES])
{
    if (fd < 0)
        return fd;
    ssize_t length = pread(fd, text, LINE_MAX_BYTES - 1, 0);
    if (length < 0)
        return -errno;
    text[length] = '\0';
    return 0;
}

/* Opening takes several times as long as reading, so the file stays open if it may. */
static int read_entry(struct probe_set *probes, struct probe *probe, enum probe_file file,
                      char text[LINE_MAX_BYTES])
{
    if (probe->fds[file] >= 0)
        return read_line(probe->fds[file], text);
    scoped_fd int fd =
        proc_open(probe->pid, probe->tid, file == PROBE_COUNTS ? "schedstat" : "syscall");
    int err = read_line(fd, text);
    if (!err && fd < probes->descriptor_limit && replace_kept(probes, -1, fd))
        probe->fds[file] = take_fd(fd);
    if (file == PROBE_CALL && (err == -EMFILE || err == -ENFILE))
        probes->failures++;
    return err;
}

void probe_close(struct probe_set *probes, struct probe *probe)
{
    for (int i = 0; i < PROBE_FILES; i++) {
        if (probe->fds[i] >= 0)
            replace_kept(probes, probe->fds[i], -1);
        scope_close(&probe->fds[i]);
        probe->fds[i] = -1;
    }
}

bool probe_counts(struct probe_set *probes, struct probe *probe, struct run_counts *counts)
{
    char text[LINE_MAX_BYTES];
    int err = probes->has_counts ? read_entry(probes, probe, PROBE_COUNTS, text) : -ENOSYS;
    if (err) {
        counts->turns++;
        return !proc_is_gone(err);
    }
    *counts = proc_parse_run_counts(text);
    return true;
}

/* The "syscall" file needs the right to trace the thread, but anyone may read its state. */
static enum probed_state public_state(const struct probe *probe)
{
    struct proc_stat stat;
    int err = proc_read_stat(probe->pid, probe->tid, &stat);
    if (err || stat.state == 'Z' || stat.state == 'X')
        return proc_is_gone(err) ? PROBED_GONE : PROBED_OTHER;
    return stat.state == 'R' ? PROBED_RUNNABLE : PROBED_ASLEEP;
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
enum probed_state probe_state(struct probe_set *probes, struct probe *probe,
                              struct sleep_point *point)
{
    char text[LINE_MAX_BYTES];
    *point = (struct sleep_point){0};
    int err = read_entry(probes, probe, PROBE_CALL, text);
    if (err)
        return public_state(probe);
    if (text[0] == 'r')
        return PROBED_RUNNABLE;
    point->pc = take_last_number(text);
    point->sp = take_last_number(text);
    return point->sp && point->pc ? PROBED_ASLEEP : PROBED_OTHER;
}

bool probe_is_unmoved(struct probe_set *probes, struct probe *probe,
                      const struct run_counts *counts, const struct sleep_point *point)
{
    struct run_counts now = *counts;
    struct sleep_point again;
    if (probes->has_counts)
        return probe_counts(probes, probe, &now) && now.turns == counts->turns;
    return probe_state(probes, probe, &again) == PROBED_ASLEEP && again.sp == point->sp &&
           again.pc == point->pc;
}

size_t probe_memory(uint32_t tid, uint64_t address, void *out, size_t size)
{
    struct iovec to = {out, size}, from = {(void *)address, size};
    ssize_t copied = process_vm_readv((pid_t)tid, &to, 1, &from, 1, 0);
    /* A seccomp filter may deny that call and leave this file. */
    if (copied < 0 && (errno == EPERM || errno == ENOSYS)) {
        scoped_fd int fd = proc_open(tid, tid, "mem");
        copied = fd < 0 ? 0 : pread(fd, out, size, (off_t)address);
    }
    return copied < 0 ? 0 : copied;
}
