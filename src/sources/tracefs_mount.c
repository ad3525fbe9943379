#include "sources/tracefs_mount.h"

#include <mntent.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/procfs.h"
#include "os/sys.h"

int tracefs_read_id(const struct tracefs_mount *mount, const char *tracepoint, uint64_t *id)
{
    char path[512];
    long value = 0;
    snprintf(path, sizeof path, "%s/events/%s/id", mount->path, tracepoint);
    int err = sys_read_long(path, &value);
    *id = value;
    return err;
}

/* Returns -ENODEV if it is mounted nowhere, and else how the most promising mount fared. */
static int search_mounts(struct tracefs_mount *mount, const char *tracepoint, uint64_t *id)
{
    scoped_file FILE *mounts = file_from_fd(proc_open(PROC_SELF, PROC_WHOLE, "mounts"), "r");
    struct mntent entry;
    char line[4096];
    if (!mounts)
        return is_shortage(errno) ? -errno : -ENODEV;
    int result = -ENODEV;
    while (result && getmntent_r(mounts, &entry, line, sizeof line)) {
        if (strcmp(entry.mnt_type, "tracefs") != 0)
            continue;
        struct tracefs_mount found = {0};
        snprintf(found.path, sizeof found.path, "%s", entry.mnt_dir);
        int err = tracefs_read_id(&found, tracepoint, id);
        if (!err || result != -EACCES) {
            *mount = found;
            result = err;
        }
    }
    return result && ferror(mounts) ? -errno : result;
}

/* A mount that is attached to no directory, and so shows in no process's list. It ends with its
 * descriptor. Returns -ENODEV if it cannot be had, which takes CAP_SYS_ADMIN and Linux 5.2. */
static int mount_privately(struct tracefs_mount *mount, const char *tracepoint, uint64_t *id)
{
    /* <linux/mount.h> has these, but clashes with the <sys/mount.h> of some libcs. */
    enum {
        CLOSE_ON_EXEC = 1,
        CREATE = 6,
        READ_ONLY = 1
    };
    scoped_fd int context = (int)syscall(SYS_fsopen, "tracefs", CLOSE_ON_EXEC);
    if (context < 0 || syscall(SYS_fsconfig, context, CREATE, NULL, NULL, 0))
        return is_shortage(errno) ? -errno : -ENODEV;
    mount->fd = (int)syscall(SYS_fsmount, context, CLOSE_ON_EXEC, READ_ONLY);
    if (mount->fd < 0)
        return is_shortage(errno) ? -errno : -ENODEV;
    mount->is_private = true;
    proc_descriptor_path(mount->path, PROC_THREAD_SELF, mount->fd);
    return tracefs_read_id(mount, tracepoint, id);
}

int tracefs_mount_open(struct tracefs_mount *mount, const char *tracepoint, uint64_t *id)
{
    *mount = (struct tracefs_mount){0};
    int err = search_mounts(mount, tracepoint, id);
    return err == -ENODEV ? mount_privately(mount, tracepoint, id) : err;
}

void tracefs_mount_close(struct tracefs_mount *mount)
{
    if (mount->is_private)
        close(mount->fd);
    mount->is_private = false;
}
