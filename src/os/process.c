/* The readers of /proc that only the full library needs. See procfs.h. */
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/procfs.h"

bool proc_status(uint32_t pid, const char *key, long *value)
{
    char status[PROC_STATUS_MAX];
    proc_read_status(pid, PROC_WHOLE, status);
    const char *field = proc_status_field(status, key);
    if (!*field)
        return false;
    *value = (long)proc_take_number(&field, 10);
    return true;
}

ssize_t proc_command(uint32_t pid, char *out, size_t size)
{
    return proc_read(pid, PROC_WHOLE, "cmdline", out, size);
}

bool proc_own_resident_bytes(uint64_t *bytes)
{
    char text[128];
    const char *at = text;
    if (proc_read(PROC_SELF, PROC_WHOLE, "statm", text, sizeof text) <= 0)
        return false;
    proc_take_number(&at, 10); /* the pages that are mapped */
    *bytes = proc_take_number(&at, 10) * getpagesize();
    return true;
}

int proc_read_stat(uint32_t pid, uint32_t tid, struct proc_stat *stat)
{
    /* As proc(5) numbers the fields. */
    enum {
        PARENT = 4,
        FLAGS = 9,
        MINOR_FAULTS,
        CHILDREN_MINOR_FAULTS,
        MAJOR_FAULTS,
        CHILDREN_MAJOR_FAULTS,
        SYSTEM_TIME = 15,
        CHILDREN_USER_TIME,
        CHILDREN_SYSTEM_TIME,
        THREADS = 20,
        START_TIME = 22,
        CODE_START = 26,
        CODE_END,
        STACK_START,
        IGNORED_SIGNALS = 33,
        DATA_END = 46,
    };
    const uint64_t pf_exiting = 0x4, pf_forknoexec = 0x40, pf_kthread = 0x200000;

    char text[1024];
    ssize_t length = proc_read(pid, tid, "stat", text, sizeof text);
    if (length < 0)
        return (int)length;
    /* The state follows the name, which is in parentheses and may hold anything. */
    char *at = strrchr(text, ')');
    if (!at || strlen(at) < strlen(") S "))
        return -ESRCH;
    char state = at[strlen(") ")];
    at += strlen(") S");

    uint64_t field[DATA_END + 1], tick = NS_PER_S / sysconf(_SC_CLK_TCK);
    for (int i = PARENT; i <= DATA_END; i++)
        field[i] = strtoull(at, &at, 10);
    *stat = (struct proc_stat){
        .state = state,
        .is_exiting = field[FLAGS] & pf_exiting,
        .is_bare_fork = field[FLAGS] & pf_forknoexec,
        .is_kernel_thread = field[FLAGS] & pf_kthread,
        .parent = field[PARENT],
        .threads = field[THREADS],
        .minor_faults = field[MINOR_FAULTS],
        .major_faults = field[MAJOR_FAULTS],
        .children_minor_faults = field[CHILDREN_MINOR_FAULTS],
        .children_major_faults = field[CHILDREN_MAJOR_FAULTS],
        .system_time = field[SYSTEM_TIME] * tick,
        .children_user_time = field[CHILDREN_USER_TIME] * tick,
        .children_system_time = field[CHILDREN_SYSTEM_TIME] * tick,
        .start_time = field[START_TIME] * tick,
        .ignored_signals = field[IGNORED_SIGNALS],
        .code_start = field[CODE_START],
        .code_end = field[CODE_END],
        .data_end = field[DATA_END],
        .stack_start = field[STACK_START],
    };
    return 0;
}

bool proc_thread_lives(uint32_t pid, uint32_t tid)
{
    struct proc_stat stat;
    return !proc_read_stat(pid, tid, &stat) && !stat.is_exiting;
}

/* A signal still finds a process that its parent has not waited for. And the first thread is a
 * zombie even if it has only ended before the others. */
bool proc_has_ended(uint32_t pid)
{
    struct proc_stat stat;
    if (kill((pid_t)pid, 0) && errno == ESRCH)
        return true;
    return !proc_read_stat(pid, PROC_WHOLE, &stat) && stat.state == 'Z' && stat.threads == 1;
}

bool proc_is_bare_fork(uint32_t pid)
{
    struct proc_stat stat;
    return !proc_read_stat(pid, PROC_WHOLE, &stat) && stat.is_bare_fork;
}

int proc_visit_children(uint32_t pid, uint32_t tid, proc_visit_fn *visit, void *context)
{
    int err = 0;
    scoped_file FILE *list = try_lookup(&err, file_from_fd(proc_open(pid, tid, "children"), "r"));
    for (char word[16]; !err && list && try_lookup(&err, fscanf(list, "%15s", word) == 1);)
        err = visit(context, strtoul(word, NULL, 10));
    return err;
}

bool proc_own_time(uint32_t pid, uint64_t *nanoseconds)
{
    clockid_t clock;
    return clock_getcpuclockid((pid_t)pid, &clock) == 0 && (*nanoseconds = clock_read(clock));
}

bool proc_times(uint32_t pid, struct proc_times *times)
{
    struct proc_stat stat;
    if (proc_read_stat(pid, PROC_WHOLE, &stat))
        return false;
    times->parent = stat.parent;
    times->own.system = stat.system_time;
    times->children.total = stat.children_user_time + stat.children_system_time;
    times->children.system = stat.children_system_time;
    return proc_own_time(pid, &times->own.total);
}

struct run_counts proc_parse_run_counts(const char *schedstat)
{
    struct run_counts counts;
    counts.cpu = proc_take_number(&schedstat, 10);
    counts.queued = proc_take_number(&schedstat, 10);
    counts.turns = proc_take_number(&schedstat, 10);
    return counts;
}

bool proc_run_counts(uint32_t pid, uint32_t tid, struct run_counts *counts)
{
    char text[96];
    if (proc_read(pid, tid, "schedstat", text, sizeof text) <= 0)
        return false;
    *counts = proc_parse_run_counts(text);
    return true;
}

bool proc_thread_time(uint32_t pid, uint32_t tid, uint64_t *nanoseconds)
{
    struct run_counts counts;
    if (!proc_run_counts(pid, tid, &counts))
        return false;
    *nanoseconds = counts.cpu;
    return true;
}

/* Returns whether the search is over: the thread's file lists something, or there is a shortage. */
static int open_maps_of_thread(void *context, uint32_t tid)
{
    struct proc_maps *maps = context;
    int first = EOF; /* reading a byte is the only way to see whether it is empty */
    maps->file = try_lookup(&maps->error, file_from_fd(proc_open(tid, PROC_WHOLE, "maps"), "r"));
    if (!maps->file)
        return maps->error || errno == EACCES;
    if (try_lookup(&maps->error, (first = getc(maps->file)) != EOF))
        ungetc(first, maps->file);
    else
        proc_maps_close(maps);
    return maps->file || maps->error;
}

/* The first thread may have ended before the others, and then its file is empty. */
struct proc_maps proc_maps_open(uint32_t pid)
{
    struct proc_maps maps = {0};
    if (!open_maps_of_thread(&maps, pid))
        keep_shortage(&maps.error, -proc_visit_threads(pid, open_maps_of_thread, &maps));
    return maps;
}

/* A line is "START-END rwxp OFFSET MAJOR:MINOR INODE PATH". */
bool proc_maps_next(struct proc_maps *maps, struct proc_mapping *mapping)
{
    char line[PATH_MAX + 128];
    while (maps->file && try_lookup(&maps->error, fgets(line, sizeof line, maps->file))) {
        const char *at = line;
        mapping->start = proc_take_number(&at, 16);
        if (*at++ != '-') /* the rest of a line that was too long */
            continue;
        mapping->end = proc_take_number(&at, 16);
        if (strnlen(at, strlen(" rwxp ")) < strlen(" rwxp "))
            continue;
        mapping->is_executable = at[strlen(" rw")] == 'x';
        at += strlen(" rwxp");
        mapping->offset = proc_take_number(&at, 16);
        at = strchrnul(at + (*at == ' '), ' ');
        mapping->inode = proc_take_number(&at, 10);
        at += strspn(at, " ");
        size_t length = MIN(strcspn(at, "\n"), sizeof mapping->path - 1);
        *(char *)mempcpy(mapping->path, at, length) = '\0';
        return true;
    }
    return false;
}

void proc_maps_close(struct proc_maps *maps)
{
    scope_fclose(&maps->file);
    maps->file = NULL;
}

bool proc_mapping_at(uint32_t pid, uint64_t address, uint64_t *start, uint64_t *end)
{
    scoped(proc_maps_close) struct proc_maps maps = proc_maps_open(pid);
    for (struct proc_mapping mapping; proc_maps_next(&maps, &mapping) && mapping.start <= address;)
        if (address < mapping.end) {
            *start = mapping.start;
            *end = mapping.end;
            return true;
        }
    return false;
}

struct descriptor_search {
    uint32_t pid;
    const char *target;
    uint64_t inode;
    char *path;
};

/* The link is read first, since stat() may hang on a file of some other file system. */
static int is_wanted_descriptor(void *context, uint32_t fd)
{
    const struct descriptor_search *search = context;
    char link[PATH_MAX + 16];
    ssize_t length =
        readlink(proc_descriptor_path(search->path, search->pid, (int)fd), link, sizeof link - 1);
    if (length < 0)
        return is_shortage(errno) ? -errno : 0;
    link[length] = '\0';

    size_t wanted = strlen(search->target);
    if (strncmp(link, search->target, wanted) != 0 ||
        (link[wanted] && strcmp(link + wanted, " (deleted)") != 0))
        return 0;
    struct stat st;
    if (stat(search->path, &st))
        return is_shortage(errno) ? -errno : 0;
    return !search->inode || st.st_ino == search->inode;
}

int proc_find_descriptor(uint32_t pid, const char *target, uint64_t inode, char path[PROC_PATH_MAX])
{
    scoped_fd int folder = proc_open(pid, PROC_WHOLE, "fd");
    if (folder < 0)
        return folder;
    struct descriptor_search search = {pid, target, inode, path};
    int found = proc_visit_folder(folder, is_wanted_descriptor, &search);
    if (found < 0)
        return found;
    return found ? 0 : -ENOENT;
}
