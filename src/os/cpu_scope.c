#include "os/cpu_scope.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/machine.h"
#include "os/perf_access.h"
#include "os/process_tree.h"
#include "os/sys.h"

/* Whether `path` is `top` or lies below it. */
static bool is_within(const char *path, const char *top)
{
    size_t length = strcmp(top, "/") ? strlen(top) : 0;
    return !strncmp(path, top, length) && (!path[length] || path[length] == '/');
}

/* Opening */

/* Take `path` for the cgroup's folder, if it is a folder of the right hierarchy. */
static bool take_folder(struct cpu_scope *scope, const char *path)
{
    const struct cgroup_mount *mount = &scope->mount;
    char real[PATH_MAX];
    if (!realpath(path, real) || !is_within(real, mount->point))
        return false;
    int length =
        snprintf(scope->name, sizeof scope->name, "%s%s", mount->root, real + strlen(mount->point));
    if (!length)
        strcpy(scope->name, "/");
    if (length < CGROUP_PATH_MAX)
        scope->fd = open(real, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return scope->fd >= 0;
}

static int open_cgroup(struct cpu_scope *scope, const char *given)
{
    const struct cgroup_mount *mount = &scope->mount;
    if (!mount->version)
        return fail(ENOENT, "neither cgroup2 nor the perf_event hierarchy of cgroups is mounted");
    given += strspn(given, " \t");
    int length = (int)strlen(given);
    while (length && strchr(" \t\r\n", given[length - 1]))
        length--;
    if (!length || length >= CGROUP_PATH_MAX)
        return fail(EINVAL, "a cgroup's name must have from 1 to %d bytes", CGROUP_PATH_MAX - 1);

    char text[CGROUP_PATH_MAX], name[CGROUP_PATH_MAX + 1], path[CGROUP_FILE_PATH_MAX];
    snprintf(text, sizeof text, "%.*s", length, given);
    snprintf(name, sizeof name, "/%s", text + (*text == '/'));
    /* As a name, "." would be the top of the hierarchy, which is the whole machine. */
    bool is_name = *text != '.' && cgroup_path(mount, name, "", path);
    int shortage = 0;
    if ((is_name && try_lookup(&shortage, take_folder(scope, path))) ||
        (!shortage && try_lookup(&shortage, take_folder(scope, text))))
        return 0;
    if (shortage)
        return fail_reading(shortage, text);
    return fail(
        ENOENT,
        "there is no cgroup \"%.300s\" under %.300s, the hierarchy that perf events follow. "
        "/proc/PID/cgroup names that of a process, in the line with \"%s\".",
        text, mount->point, mount->version == 1 ? "perf_event" : "0::");
}

static int check_access(const struct cpu_scope *scope)
{
    const char *what = scope->kind == SCOPE_CGROUP ? "a cgroup" : "the whole machine";
    struct perf_event_attr attr = {PERF_TYPE_SOFTWARE, sizeof attr, PERF_COUNT_SW_DUMMY,
                                   .disabled = 1};
    int cpu = sched_getcpu();
    if (cpu < 0)
        return fail_errno("cannot measure %s: sched_getcpu", what);
    scoped_fd int fd = sys_perf_event_open_on_cpu(&attr, scope->fd, cpu, -1);
    if (fd >= 0)
        return 0;
    long level = 2;
    machine_sysctl("perf_event_paranoid", &level);
    if (fd == -EACCES && level > 0)
        return fail(EPERM,
                    "measuring %s needs root, CAP_PERFMON, or kernel.perf_event_paranoid at 0 or "
                    "less (it is %ld). Use sudo, or name processes of your own with -p.",
                    what, level);
    if (fd == -EACCES || fd == -EPERM || fd == -ENOSYS) {
        struct denial denial = perf_denial(fd);
        return fail(EPERM,
                    "measuring %s needs perf events, which are denied: %s.\nTo allow them: %s",
                    what, denial.cause, denial.remedy);
    }
    if (fd == -ENOENT && scope->kind == SCOPE_CGROUP && scope->mount.version == 2)
        return fail(ENOENT,
                    "perf events cannot follow cgroups until a controller has been enabled, as by: "
                    "echo +pids >%.300s/cgroup.subtree_control",
                    scope->mount.point);
    if (fd == -EINVAL && scope->kind == SCOPE_CGROUP)
        return fail(EOPNOTSUPP, "measuring a cgroup needs a kernel with CONFIG_CGROUP_PERF=y");
    return fail(-fd, "cannot measure %s: perf_event_open: %s", what, strerror(-fd));
}

int cpu_scope_open(struct cpu_scope *scope, const char *cgroup)
{
    *scope = (struct cpu_scope){cgroup ? SCOPE_CGROUP : SCOPE_MACHINE, .name = "/", .fd = -1};
    errno = 0;
    cgroup_find_mount(&scope->mount, "perf_event");
    if (!scope->mount.version && errno)
        return fail_errno("cannot read the list of mounts");
    int err = cgroup ? open_cgroup(scope, cgroup) : 0;
    return err ?: check_access(scope);
}

void cpu_scope_close(struct cpu_scope *scope)
{
    if (scope->kind == SCOPE_CGROUP)
        scope_close(&scope->fd);
    scope->kind = SCOPE_NONE;
}

/* Walking the cgroups */

/* A result other than 0 ends the walk, which then returns it. */
typedef int cgroup_visit_fn(void *context, int folder);

/* Visit the cgroup `name` and those below it. When a visit ends the walk, `name` is that cgroup's.
 * Takes over the descriptor, which may be negative. */
// NOLINTNEXTLINE(misc-no-recursion): the room in `name` bounds it
static int walk(int folder, char name[CGROUP_PATH_MAX], cgroup_visit_fn *visit, void *context)
{
    scoped_dir DIR *children = dir_from_fd(folder);
    if (!children)
        return is_shortage(errno) ? -errno : 0;
    int result = visit(context, folder);
    size_t length = strcmp(name, "/") ? strlen(name) : 0, room = CGROUP_PATH_MAX - length;
    for (struct dirent *entry; !result && (entry = readdir(children));) {
        const char *child = entry->d_name;
        if (entry->d_type == DT_DIR && strcmp(child, ".") != 0 && strcmp(child, "..") != 0 &&
            (size_t)snprintf(name + length, room, "/%s", child) < room)
            result = walk(openat(folder, child, O_RDONLY | O_CLOEXEC), name, visit, context);
    }
    return result;
}

static int walk_scope(const struct cpu_scope *scope, char name[CGROUP_PATH_MAX],
                      cgroup_visit_fn *visit, void *context)
{
    if (scope->kind == SCOPE_CGROUP) {
        strcpy(name, scope->name);
        return walk(openat(scope->fd, ".", O_RDONLY | O_CLOEXEC), name, visit, context);
    }
    strcpy(name, *scope->mount.root ? scope->mount.root : "/");
    return walk(open(scope->mount.point, O_RDONLY | O_CLOEXEC), name, visit, context);
}

struct member_visitor {
    proc_visit_fn *visit;
    void *context;
};

/* A process of another PID namespace is listed as 0. */
static int visit_members(void *context, int folder)
{
    const struct member_visitor *visitor = context;
    int err = 0;
    scoped_file FILE *list =
        try_lookup(&err, file_from_fd(openat(folder, "cgroup.procs", O_RDONLY | O_CLOEXEC), "r"));
    for (char line[16]; !err && list && fgets(line, sizeof line, list);) {
        uint32_t pid = strtoul(line, NULL, 10);
        err = pid ? visitor->visit(visitor->context, pid) : 0;
    }
    return err;
}

int cpu_scope_visit_processes(const struct cpu_scope *scope, proc_visit_fn *visit, void *context)
{
    char name[CGROUP_PATH_MAX];
    if (scope->kind == SCOPE_MACHINE)
        return process_visit_all(visit, context);
    return walk_scope(scope, name, visit_members, &(struct member_visitor){visit, context});
}

bool cpu_scope_holds(const struct cpu_scope *scope, pid_t pid)
{
    char name[CGROUP_PATH_MAX];
    return cgroup_of_process(&scope->mount, pid, name) && is_within(name, scope->name);
}

bool cpu_scope_is_removed(const struct cpu_scope *scope)
{
    struct stat st;
    return scope->kind == SCOPE_CGROUP && fstatat(scope->fd, "cgroup.procs", &st, 0) &&
           errno == ENOENT;
}

bool cpu_scope_cgroup_times(const struct cpu_scope *scope, struct cpu_times *times)
{
    char text[1024] = "";
    if (scope->kind != SCOPE_CGROUP || scope->mount.version != 2)
        return false;
    scoped_fd int fd = openat(scope->fd, "cpu.stat", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof text - 1) <= 0)
        return false;
    const char *total = strstr(text, "usage_usec "), *system = strstr(text, "system_usec ");
    if (!total || !system)
        return false;
    times->total = 1000 * strtoull(strchr(total, ' '), NULL, 10);
    times->system = 1000 * strtoull(strchr(system, ' '), NULL, 10);
    return true;
}

/* A cgroup's ID is the inode of its folder. */
static uint64_t find_cgroup_of(const struct cpu_scope *scope, pid_t pid, char name[CGROUP_PATH_MAX])
{
    char path[CGROUP_FILE_PATH_MAX];
    struct stat st;
    bool is_found = cgroup_of_process(&scope->mount, pid, name) &&
                    cgroup_path(&scope->mount, name, "", path) && stat(path, &st) == 0;
    return is_found ? st.st_ino : 0;
}

uint64_t cpu_scope_cgroup_of(const struct cpu_scope *scope, pid_t pid)
{
    char name[CGROUP_PATH_MAX];
    return find_cgroup_of(scope, pid, name);
}

static int has_id(void *id, int folder)
{
    struct stat st;
    return fstat(folder, &st) == 0 && st.st_ino == *(const uint64_t *)id;
}

bool cpu_scope_name_cgroup(const struct cpu_scope *scope, uint64_t id, pid_t likely_member,
                           char name[CGROUP_PATH_MAX])
{
    if (!scope->mount.version)
        return false;
    return find_cgroup_of(scope, likely_member, name) == id ||
           walk_scope(scope, name, has_id, &id) > 0;
}
