#include "os/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/procfs.h"
#include "os/sys.h"

enum {
    REMOVAL_TRIES = 8, /* of our own cgroup, whose processes may fork while they are moved out */
};

static bool has_controller(const char *list, const char *controller)
{
    size_t length = strlen(controller);
    for (const char *end;; list = end + 1) {
        end = strchrnul(list, ',');
        if ((size_t)(end - list) == length && !strncmp(list, controller, length))
            return true;
        if (!*end)
            return false;
    }
}

/* The kernel writes a space as \040. */
static void unescape(char *text)
{
    char *out = text;
    for (unsigned code; *text; text++, out++) {
        bool escaped = *text == '\\' && strspn(text + 1, "01234567") >= 3 &&
                       sscanf(text + 1, "%3o", &code) == 1;
        *out = (char)(escaped ? code : (unsigned char)*text);
        text += escaped ? 3 : 0;
    }
    *out = '\0';
}

/* The controller is in version 2 only if no version 1 hierarchy has it. */
void cgroup_find_mount(struct cgroup_mount *mount, const char *controller)
{
    scoped_file FILE *file = file_from_fd(proc_open(PROC_SELF, PROC_WHOLE, "mountinfo"), "r");
    scoped_free char *line = NULL;
    mount->version = 0;
    mount->controller = controller;
    for (size_t size; file && mount->version != 1 && getline(&line, &size, file) > 0;) {
        char type[16], options[256];
        const char *tail = strstr(line, " - ");
        if (!tail || sscanf(tail, " - %15s %*s %255s", type, options) != 2)
            continue;
        int version = !strcmp(type, "cgroup2")
                          ? 2
                          : !strcmp(type, "cgroup") && has_controller(options, controller);
        if (!version || version == mount->version ||
            sscanf(line, "%*s %*s %*s %1023s %1023s", mount->root, mount->point) != 2)
            continue;
        mount->version = version;
        /* The options begin with "rw" or "ro". */
        mount->is_shared = version == 1 && strlen(options) != strlen("rw,") + strlen(controller);
        unescape(mount->root);
        unescape(mount->point);
        if (!strcmp(mount->root, "/"))
            mount->root[0] = '\0';
    }
}

/* A process's cgroup in that hierarchy. False if it cannot be told. */
bool cgroup_of_process(const struct cgroup_mount *mount, pid_t pid, char name[CGROUP_PATH_MAX])
{
    char text[8192];
    if (!mount->version || proc_read(pid, PROC_WHOLE, "cgroup", text, sizeof text) <= 0)
        return false;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        const char *number = strsep(&line, ":"), *controllers = strsep(&line, ":");
        if (line && (mount->version == 1 ? has_controller(controllers, mount->controller)
                                         : !strcmp(number, "0")))
            return snprintf(name, CGROUP_PATH_MAX, "%s", line) < CGROUP_PATH_MAX &&
                   strncmp(name, "/..", 3) != 0;
    }
    return false;
}

/* Where a cgroup's file is, or with "" its directory. False if it is outside the mount. */
bool cgroup_path(const struct cgroup_mount *mount, const char *name, const char *file,
                 char path[CGROUP_FILE_PATH_MAX])
{
    size_t length = strlen(mount->root);
    if (strncmp(name, mount->root, length) != 0 || (name[length] && name[length] != '/'))
        return false;
    snprintf(path, CGROUP_FILE_PATH_MAX, "%s%s/%s", mount->point, name + length, file);
    return true;
}

/* False if the file is absent or empty. */
static bool cgroup_read_file(const struct cgroup_mount *mount, const char *name, const char *file,
                             char *text, size_t size)
{
    char path[CGROUP_FILE_PATH_MAX];
    return cgroup_path(mount, name, file, path) && sys_read_file(path, text, size) > 0;
}

static bool read_limit(const struct cgroup_mount *mount, struct cgroup_limit *limit)
{
    char text[64];
    long long quota = 0, period = 0;
    if (mount->version == 2 && cgroup_read_file(mount, limit->name, "cpu.max", text, sizeof text))
        sscanf(text, "%lld %lld", &quota, &period);
    if (mount->version == 1 &&
        cgroup_read_file(mount, limit->name, "cpu.cfs_quota_us", text, sizeof text))
        quota = strtoll(text, NULL, 10);
    if (mount->version == 1 && quota > 0 &&
        cgroup_read_file(mount, limit->name, "cpu.cfs_period_us", text, sizeof text))
        period = strtoll(text, NULL, 10);
    limit->quota = (uint64_t)quota * 1000;
    limit->period = (uint64_t)period * 1000;
    return quota > 0 && period > 0;
}

int cgroup_find_limits(const struct cgroup_mount *mount, pid_t pid,
                       struct cgroup_limit limits[CGROUP_LIMITS_MAX])
{
    char name[CGROUP_PATH_MAX];
    if (!cgroup_of_process(mount, pid, name))
        return -1;
    int count = 0;
    for (char *slash; count < CGROUP_LIMITS_MAX && (slash = strrchr(name, '/'));) {
        strcpy(limits[count].name, name);
        count += read_limit(mount, &limits[count]);
        if (!strcmp(name, "/"))
            break;
        slash[slash == name] = '\0';
    }
    return count;
}

static bool find_number(const char *text, const char *key, uint64_t *value)
{
    const char *found = strstr(text, key);
    return found && sscanf(found + strlen(key), "%" SCNu64, value) == 1;
}

bool cgroup_read_throttling(const struct cgroup_mount *mount, const char *name,
                            struct cgroup_throttling *t)
{
    char text[1024] = "\n";
    if (!cgroup_read_file(mount, name, "cpu.stat", text + 1, sizeof text - 1) ||
        !find_number(text, "\nnr_periods ", &t->periods) ||
        !find_number(text, "\nnr_throttled ", &t->throttled) ||
        !find_number(text, mount->version == 1 ? "\nthrottled_time " : "\nthrottled_usec ",
                     &t->time))
        return false;
    t->time *= mount->version == 1 ? 1 : 1000;
    return true;
}

uint64_t cgroup_id(const char *folder)
{
    struct statfs system;
    struct stat status;
    bool is_cgroup = !statfs(folder, &system) && system.f_type == CGROUP2_SUPER_MAGIC &&
                     !stat(folder, &status) && S_ISDIR(status.st_mode);
    return is_cgroup ? status.st_ino : 0;
}

int cgroup_find_folder(const char *name, char **folder)
{
    static const char *const roots[] = {"/sys/fs/cgroup/", "/sys/fs/cgroup/unified/", ""};
    int err = 0;
    *folder = NULL;
    for (size_t i = 0; !err && *name && i < COUNT_OF(roots); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s", roots[i], name);
        if (try_lookup(&err, cgroup_id(path))) {
            *folder = try_lookup(&err, realpath(path, NULL));
            break;
        }
    }
    return err;
}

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
