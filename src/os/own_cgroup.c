#include "os/own_cgroup.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "os/procfs.h"
#include "os/sys.h"

enum {
    /* Its processes may fork while they are being moved out. */
    REMOVAL_TRIES = 8,
};

static bool has_limit(const struct own_cgroup *cgroup, const char *file)
{
    char text[64];
    return cgroup_read_file(&cgroup->mount, cgroup->parent, file, text, sizeof text) &&
           strncmp(text, "max", 3) != 0;
}

/* In version 2 a child shares its parent's controllers, unless the parent hands them down. Even so,
 * runtimes size their heaps and pools by the files of their very own cgroup, and the child has no
 * such files. In version 1 the hierarchy must serve perf events alone. */
static bool child_changes_nothing(const struct own_cgroup *cgroup)
{
    char handed_down[256];
    if (cgroup->mount.version == 1)
        return !cgroup->mount.is_shared;
    return !cgroup_read_file(&cgroup->mount, cgroup->parent, "cgroup.subtree_control", handed_down,
                             sizeof handed_down) &&
           !has_limit(cgroup, "cpu.max") && !has_limit(cgroup, "memory.max") &&
           !has_limit(cgroup, "memory.high");
}

/* Remove the cgroups of recorders that were killed. The kernel refuses to remove one that is in
 * use. */
static void remove_abandoned(const char *parent)
{
    scoped_dir DIR *children = dir_from_fd(sys_open(parent));
    for (struct dirent *entry; children && (entry = readdir(children));) {
        int recorder, end = 0;
        if (sscanf(entry->d_name, "ownperf-%9d-%*u%n", &recorder, &end) == 1 && end &&
            !entry->d_name[end] && recorder > 0 && kill(recorder, 0) && errno == ESRCH)
            unlinkat(dirfd(children), entry->d_name, AT_REMOVEDIR);
    }
}

bool own_cgroup_make(struct own_cgroup *cgroup, uint32_t number)
{
    char path[CGROUP_FILE_PATH_MAX];
    cgroup_find_mount(&cgroup->mount, "perf_event");
    if (!cgroup_of_process(&cgroup->mount, getpid(), cgroup->parent) ||
        !cgroup_path(&cgroup->mount, cgroup->parent, "", path) || !child_changes_nothing(cgroup))
        return false;
    remove_abandoned(path);

    const char *above = strcmp(cgroup->parent, "/") ? cgroup->parent : "";
    int length =
        snprintf(cgroup->name, sizeof cgroup->name, "%s/ownperf-%d-%u", above, getpid(), number);
    if (length >= CGROUP_PATH_MAX || !cgroup_path(&cgroup->mount, cgroup->name, "", path) ||
        mkdir(path, 0755))
        return false;
    cgroup->exists = true;
    cgroup->fd = sys_open(path);
    if (cgroup->fd < 0)
        own_cgroup_remove(cgroup);
    return cgroup->exists;
}

static bool move(const struct own_cgroup *cgroup, const char *to, uint32_t tid)
{
    char path[CGROUP_FILE_PATH_MAX], text[16];
    if (!cgroup_path(&cgroup->mount, to, "cgroup.procs", path))
        return false;
    scoped_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    int length = snprintf(text, sizeof text, "%u", tid);
    return fd >= 0 && write(fd, text, length) == length;
}

/* A process may be moving itself, which takes milliseconds, and its choice must stand. The kernel
 * makes one move at a time, so moving a process that cannot exist waits for any that is under way.
 */
static bool move_if_in(const struct own_cgroup *cgroup, const char *from, const char *to,
                       uint32_t tid)
{
    char name[CGROUP_PATH_MAX];
    move(cgroup, to, INT32_MAX);
    return cgroup_of_process(&cgroup->mount, (pid_t)tid, name) && !strcmp(name, from) &&
           move(cgroup, to, tid);
}

bool own_cgroup_take(const struct own_cgroup *cgroup, uint32_t tid)
{
    char name[CGROUP_PATH_MAX];
    size_t length = strlen(cgroup->name);
    if (!cgroup_of_process(&cgroup->mount, (pid_t)tid, name))
        return !proc_thread_lives(tid, tid);
    if (!strncmp(name, cgroup->name, length) && (!name[length] || name[length] == '/'))
        return true;
    if (!proc_thread_lives(tid, tid))
        return true;
    return (!strcmp(name, cgroup->parent) &&
            move_if_in(cgroup, cgroup->parent, cgroup->name, tid)) ||
           !proc_thread_lives(tid, tid);
}

static void move_all_back(const struct own_cgroup *cgroup)
{
    char path[CGROUP_FILE_PATH_MAX];
    if (!cgroup_path(&cgroup->mount, cgroup->name, "cgroup.procs", path))
        return;
    scoped_file FILE *list = file_from_fd(sys_open(path), "r");
    /* A process of another PID namespace is listed as 0, which would mean the caller. */
    for (uint32_t pid; list && fscanf(list, "%u", &pid) == 1;)
        if (pid)
            move_if_in(cgroup, cgroup->name, cgroup->parent, pid);
}

void own_cgroup_remove(struct own_cgroup *cgroup)
{
    char path[CGROUP_FILE_PATH_MAX];
    if (!cgroup->exists || !cgroup_path(&cgroup->mount, cgroup->name, "", path))
        return;
    scope_close(&cgroup->fd);
    cgroup->exists = false;
    for (int i = 0; i < REMOVAL_TRIES && unlinkat(AT_FDCWD, path, AT_REMOVEDIR); i++) {
        /* One that is exiting cannot be moved, and is soon gone. */
        if (i)
            usleep(1000 << i / 2);
        move_all_back(cgroup);
    }
}
