#include "os/procfs.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/scope.h"
#include "base/shortage.h"
#include "os/clock.h"
#include "os/sys.h"

enum {
    STAT_MAX = 1024,
    PF_EXITING = 0x4, /* among a task's flags */
    PF_FORKNOEXEC = 0x40,
};

static int open_entry(uint32_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%u/%s", pid, name);
    return sys_open(path);
}

static ssize_t read_entry(uint32_t pid, const char *name, char *out, size_t size)
{
    char path[96];
    snprintf(path, sizeof path, "/proc/%u/%s", pid, name);
    return sys_read_file(path, out, size);
}

struct code_visit {
    int (*visit)(void *context, const struct code *code);
    void *context;
};

/* Returns 1 if the thread has any code, which ends the search. */
static int visit_code_of(void *context, uint32_t tid)
{
    const struct code_visit *v = context;
    scoped_file FILE *maps = file_from_fd(open_entry(tid, "maps"), "r");
    if (!maps)
        return 0;

    int err = 0, found = 0;
    for (char line[PATH_MAX + 128]; !err && fgets(line, sizeof line, maps);) {
        struct code code = {0};
        int path = 0;
        line[strcspn(line, "\n")] = '\0';
        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*2cx%*c %" SCNx64 " %*s %" SCNu64 " %n",
                   &code.start, &code.end, &code.offset, &code.inode, &path) != 4)
            continue;
        code.path = line + path;
        found = 1;
        err = v->visit(v->context, &code);
    }
    return err ?: found;
}

int proc_visit_code(uint32_t pid, int (*visit)(void *context, const struct code *code),
                    void *context)
{
    /* The first thread may have ended before the others. */
    int result = proc_visit_threads(pid, visit_code_of, &(struct code_visit){visit, context});
    return result < 0 ? result : 0;
}

bool proc_mapping_at(uint32_t tid, uint64_t address, uint64_t *start, uint64_t *end)
{
    scoped_file FILE *maps = file_from_fd(open_entry(tid, "maps"), "r");
    while (maps && fscanf(maps, "%" SCNx64 "-%" SCNx64 "%*[^\n]", start, end) == 2)
        if (address >= *start && address < *end)
            return true;
    return false;
}

int proc_visit_threads(uint32_t pid, int (*visit)(void *context, uint32_t tid), void *context)
{
    scoped_dir DIR *tasks = sought(dir_from_fd(open_entry(pid, "task")));
    if (!tasks)
        return 0;

    int err = 0;
    for (struct dirent *entry; !err && (entry = sought(readdir(tasks)));)
        if (entry->d_name[0] != '.')
            err = visit(context, strtoul(entry->d_name, NULL, 10));
    return err;
}

bool proc_thread_name(uint32_t pid, uint32_t tid, char name[16])
{
    char entry[32], text[32];
    snprintf(entry, sizeof entry, "task/%u/comm", tid);
    ssize_t length = read_entry(pid, entry, text, sizeof text);
    if (length < 1 || length > 16)
        return false;
    *(char *)mempcpy(name, text, length - 1) = '\0';
    return true;
}

ssize_t proc_command(uint32_t pid, char *out, size_t size)
{
    return read_entry(pid, "cmdline", out, size);
}

bool proc_status(uint32_t pid, const char *key, long *value)
{
    char text[4096], pattern[32];
    int length = snprintf(pattern, sizeof pattern, "\n%s:", key);
    const char *line =
        read_entry(pid, "status", text, sizeof text) > 0 ? strstr(text, pattern) : NULL;
    if (line)
        *value = strtol(line + length, NULL, 10);
    return line;
}

bool proc_own_time(uint32_t pid, uint64_t *nanoseconds)
{
    clockid_t clock;
    return clock_getcpuclockid((pid_t)pid, &clock) == 0 && (*nanoseconds = clock_read(clock));
}

bool proc_thread_time(uint32_t pid, uint32_t tid, uint64_t *nanoseconds)
{
    char entry[48], text[96];
    snprintf(entry, sizeof entry, "task/%u/schedstat", tid);
    return read_entry(pid, entry, text, sizeof text) > 0 &&
           sscanf(text, "%" SCNu64, nanoseconds) == 1;
}

/* The fields from the state on. The name before them, in parentheses, may hold anything. */
static const char *read_stat(uint32_t pid, const char *entry, char text[STAT_MAX])
{
    return read_entry(pid, entry, text, STAT_MAX) > 0 ? strrchr(text, ')') : NULL;
}

static bool read_flags(uint32_t pid, const char *entry, unsigned *flags)
{
    char text[STAT_MAX];
    const char *fields = read_stat(pid, entry, text);
    return fields && sscanf(fields, ") %*s %*s %*s %*s %*s %*s %u", flags) == 1;
}

bool proc_is_bare_fork(uint32_t pid)
{
    unsigned flags;
    return read_flags(pid, "stat", &flags) && flags & PF_FORKNOEXEC;
}

bool proc_thread_lives(uint32_t pid, uint32_t tid)
{
    char entry[32];
    unsigned flags;
    snprintf(entry, sizeof entry, "task/%u/stat", tid);
    return read_flags(pid, entry, &flags) && !(flags & PF_EXITING);
}

bool proc_times(uint32_t pid, struct proc_times *times)
{
    char text[STAT_MAX];
    uint64_t system, children_user, children_system, tick = NS_PER_S / sysconf(_SC_CLK_TCK);
    const char *fields = read_stat(pid, "stat", text);
    if (!fields || sscanf(fields,
                          ") %*s %" SCNu32 " %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %" SCNu64
                          " %" SCNu64 " %" SCNu64,
                          &times->parent, &system, &children_user, &children_system) != 4)
        return false;
    times->own.system = system * tick;
    times->children.total = (children_user + children_system) * tick;
    times->children.system = children_system * tick;
    return proc_own_time(pid, &times->own.total);
}
