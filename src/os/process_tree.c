#include "os/process_tree.h"

#include <ctype.h>
#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/procfs.h"
#include "os/sys.h"

#define SPACES " \t\r"

enum {
    PID_MAX = 1 << 22,
    CANDIDATES_SHOWN = 8,
    ANCESTORS_MAX = 4096, /* since IDs that were reused can make a circle */
    FORK_END_MICROSECONDS = 2000,
};

struct process_visitor {
    proc_visit_fn *visit;
    void *context;
};

/* The entries of /proc that are no processes come as 0. */
static int visit_if_process(void *context, uint32_t pid)
{
    const struct process_visitor *visitor = context;
    return pid ? visitor->visit(visitor->context, pid) : 0;
}

int process_visit_all(proc_visit_fn *visit, void *context)
{
    scoped_fd int folder = sys_open("/proc");
    if (folder < 0)
        return folder;
    return proc_visit_folder(folder, visit_if_process, &(struct process_visitor){visit, context});
}

static pid_t parent_of(const struct process_tree *tree, pid_t pid)
{
    uint64_t known = map_get(&tree->parents, pid);
    return known ? (pid_t)(known - 1) : 0;
}

pid_t process_tree_parent(const struct process_tree *tree, pid_t pid)
{
    pid_t parent = parent_of(tree, pid);
    return map_get(&tree->is_member, parent) ? parent : 0;
}

struct scan {
    struct process_tree *tree;
    VEC(pid_t) processes;
};

/* The first parent that was seen is kept, so an orphan stays in the tree. */
static int note_process(void *context, uint32_t pid)
{
    struct scan *scan = context;
    if (!map_get(&scan->tree->parents, pid)) {
        struct proc_stat stat;
        int err = proc_read_stat(pid, PROC_WHOLE, &stat);
        if (err)
            return is_shortage(-err) ? err : 0;
        err = map_put(&scan->tree->parents, pid, (uint64_t)stat.parent + 1);
        if (err)
            return err;
    }
    return vec_push(&scan->processes, (pid_t)pid);
}

static void free_scan(struct scan *scan)
{
    vec_free(&scan->processes);
}

static int add_member(struct process_tree *tree, pid_t pid)
{
    if (map_get(&tree->is_member, pid))
        return 0;
    int err = map_put(&tree->is_member, pid, 1);
    return err ?: vec_push(&tree->members, pid);
}

int process_tree_grow(struct process_tree *tree)
{
    scoped(free_scan) struct scan scan = {tree};
    int err = fail_reading(process_visit_all(note_process, &scan), "/proc");
    pid_t own = getpid();
    /* IDs wrap around, so a child may be listed before its parent. */
    for (size_t before = 0; !err && tree->members.count > before;) {
        before = tree->members.count;
        vec_each (pid, &scan.processes)
            if (!err && *pid != own && process_tree_parent(tree, *pid))
                err = add_member(tree, *pid);
    }
    return err;
}

/* Most of a fork is spent copying the memory map, under a lock that reading the arguments waits
 * for. The rest takes microseconds. */
void process_tree_await_forks(const struct process_tree *tree)
{
    char text[2];
    vec_each (pid, &tree->members)
        proc_command(*pid, text, sizeof text);
    usleep(FORK_END_MICROSECONDS);
}

/* The kernel keeps only the start of a long name, so the rest is checked against the program's. */
static bool has_name(pid_t pid, const char *name)
{
    char kept[PROC_NAME_SIZE], link[PROC_PATH_MAX], program[PATH_MAX];
    if (!proc_thread_name(pid, pid, kept) || strncasecmp(kept, name, sizeof kept - 1) != 0)
        return false;
    if (strlen(name) < sizeof kept)
        return true;
    ssize_t length = readlink(proc_path(link, pid, PROC_WHOLE, "exe"), program, sizeof program - 1);
    program[length < 0 ? 0 : length] = '\0';
    const char *file = basename(program);
    /* The program of a script is its interpreter, which says nothing. */
    return strncasecmp(file, name, sizeof kept - 1) != 0 || !strncasecmp(file, name, strlen(name));
}

static bool has_ancestor_named(const struct process_tree *tree, pid_t pid, const char *name)
{
    for (int i = 0; i < ANCESTORS_MAX && (pid = parent_of(tree, pid)); i++)
        if (has_name(pid, name))
            return true;
    return false;
}

static int refuse_candidates(const char *name, const pid_t *candidates, size_t count)
{
    error_set("%zu processes are named \"%.64s\". Give the ID of one, or of several with commas:",
              count, name);
    for (size_t i = 0; i < count && i < CANDIDATES_SHOWN; i++) {
        char line[72];
        ssize_t size = proc_command(candidates[i], line, sizeof line);
        while (size > 0 && !line[size - 1])
            size--;
        for (ssize_t at = 0; at < size; at++)
            line[at] = isprint((unsigned char)line[at]) ? line[at] : ' ';
        error_set("%s\n%9d  %s", ownperf_error(), candidates[i], size > 0 ? line : "");
    }
    if (count > CANDIDATES_SHOWN)
        error_set("%s\n  and %zu more", ownperf_error(), count - CANDIDATES_SHOWN);
    return -EINVAL;
}

/* A server's workers have the name of their master, which is then the one that is meant. */
static int add_by_name(struct process_tree *tree, const char *name)
{
    scoped(free_scan) struct scan scan = {tree};
    int err = process_visit_all(note_process, &scan);
    if (err)
        return fail_reading(err, "/proc");
    size_t count = 0;
    vec_each (pid, &scan.processes)
        if (*pid != getpid() && has_name(*pid, name) && !proc_has_ended(*pid) &&
            !has_ancestor_named(tree, *pid, name))
            scan.processes.at[count++] = *pid;
    if (!count)
        return fail(ESRCH, "there is no process named \"%.64s\"", name);
    if (count > 1)
        return refuse_candidates(name, scan.processes.at, count);
    return add_member(tree, scan.processes.at[0]);
}

static int add_by_id(struct process_tree *tree, const char *digits)
{
    long pid = strtol(digits, NULL, 10), leader;
    int shortage = 0;
    if (pid <= 0 || pid > PID_MAX || !try_lookup(&shortage, proc_status(pid, "Tgid", &leader)))
        return fail_reading(shortage, "/proc") ?: fail(ESRCH, "there is no process %.32s", digits);
    if (leader != pid)
        return fail(EINVAL, "%ld is a thread of process %ld. Give that, and use report --thread.",
                    pid, leader);
    return add_member(tree, (pid_t)pid);
}

/* An item is a name, which may have spaces, or IDs with spaces between, as pidof prints them. */
static int add_item(struct process_tree *tree, char *item)
{
    item += strspn(item, SPACES);
    for (char *end = strchr(item, '\0'); end > item && strchr(SPACES, end[-1]);)
        *--end = '\0';
    if (item[strspn(item, SPACES "+-0123456789")])
        return add_by_name(tree, item);
    int err = 0;
    for (char *digits; !err && (digits = strsep(&item, SPACES));)
        if (*digits)
            err = strpbrk(digits + 1, "+-") ? add_by_name(tree, digits) : add_by_id(tree, digits);
    return err;
}

int process_tree_name(struct process_tree *tree, const char *list)
{
    scoped_free char *copy = strdup(list);
    int err = copy ? 0 : fail_memory();
    for (char *rest = copy, *item; !err && (item = strsep(&rest, ",\n"));)
        err = add_item(tree, item);
    tree->named_count = tree->members.count;
    if (!err && !tree->named_count)
        return fail(EINVAL, "the list of processes is empty");
    return err;
}

void process_tree_free(struct process_tree *tree)
{
    vec_free(&tree->members);
    map_free(&tree->is_member);
    map_free(&tree->parents);
}
