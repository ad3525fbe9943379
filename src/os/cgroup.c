#include "os/cgroup.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/procfs.h"
#include "os/sys.h"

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

bool cgroup_path(const struct cgroup_mount *mount, const char *name, const char *file,
                 char path[CGROUP_FILE_PATH_MAX])
{
    size_t length = strlen(mount->root);
    if (strncmp(name, mount->root, length) != 0 || (name[length] && name[length] != '/'))
        return false;
    snprintf(path, CGROUP_FILE_PATH_MAX, "%s%s/%s", mount->point, name + length, file);
    return true;
}

bool cgroup_read_file(const struct cgroup_mount *mount, const char *name, const char *file,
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
