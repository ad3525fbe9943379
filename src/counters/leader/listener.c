#include "counters/leader/listener.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "agent/counters/shared_link.h"
#include "agent/counters/words.h"
#include "base/scope.h"

#define USUAL_GROUP "ownperf"
#define NO_GROUP ((gid_t)-1)
#define CANNOT_LISTEN "cannot listen at %s"

/* Returns an errno value if it cannot tell. */
static int find_group(const char *given, gid_t *group)
{
    enum {
        ENTRY_MAX = 1 << 20 /* it lists the members */
    };
    struct group entry, *found = NULL;
    uint64_t number;
    scoped_free char *copy = strdup(given), *buffer = malloc(ENTRY_MAX);
    if (!copy || !buffer)
        return ENOMEM;
    const char *name = words_trim(copy);
    if (words_number(name, 10, &number) && number < NO_GROUP) {
        *group = number;
        return 0;
    }
    int code = getgrnam_r(name, &entry, buffer, ENTRY_MAX, &found);
    *group = found ? found->gr_gid : NO_GROUP;
    return is_shortage(code) ? code : 0;
}

int listener_choose(struct listener *listener, const char *path,
                    const struct ownperf_leader_options *options)
{
    int code = find_group(options->group ?: USUAL_GROUP, &listener->group);
    if (code)
        return fail(code, "cannot look up the socket's group: %s", strerror(code));
    if (options->group && listener->group == NO_GROUP)
        return fail(ENOENT, "there is no group \"%.64s\". Make it with `groupadd --system`.",
                    options->group);
    if (options->mode > 0777)
        return fail(EINVAL, "the socket's mode is %#o, but can be at most 0777", options->mode);
    mode_t usual_mode = listener->group == NO_GROUP ? 0600 : 0660;
    listener->mode = options->mode ?: usual_mode;
    path = path ?: shared_default_path();
    int err = shared_address(path, &listener->address);
    if (err)
        return err;
    snprintf(listener->path, sizeof listener->path, "%s", path);
    snprintf(listener->lock_path, sizeof listener->lock_path, "%s.lock",
             listener->address.sun_path);
    return 0;
}

static int fail_taken(const char *path)
{
    return fail(EADDRINUSE,
                CANNOT_LISTEN ": another leader or program does. Stop it, or choose another path.",
                path);
}

/* A leader that stops removes the lock's file, so the one that we lock may no longer be there. */
static int take_lock(struct listener *listener)
{
    for (;;) {
        struct stat ours, named;
        scoped_fd int fd =
            open(listener->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (fd < 0)
            return fail_errno(CANNOT_LISTEN ", which needs a directory that this user can write to",
                              listener->address.sun_path);
        if (flock(fd, LOCK_EX | LOCK_NB) || fstat(fd, &ours))
            return errno == EWOULDBLOCK ? fail_taken(listener->address.sun_path)
                                        : fail_errno("cannot lock %s", listener->lock_path);
        if (ours.st_size)
            return fail(EEXIST, "%s is in the way of the leader's lock. Move it.",
                        listener->lock_path);
        if (!stat(listener->lock_path, &named) && named.st_ino == ours.st_ino) {
            listener->lock = take_fd(fd);
            return 0;
        }
    }
}

/* Only a socket that nobody listens at may be replaced. */
static int check_free(const struct sockaddr_un *address)
{
    struct stat status;
    if (lstat(address->sun_path, &status))
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return fail(EEXIST, CANNOT_LISTEN ": it exists, and is not a socket. Choose another path.",
                    address->sun_path);
    scoped_fd int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool refused =
        connect(fd, (const struct sockaddr *)address, sizeof *address) && errno == ECONNREFUSED;
    return refused ? 0 : fail_taken(address->sun_path);
}

int listener_claim(struct listener *listener)
{
    return take_lock(listener) ?: check_free(&listener->address);
}

int listener_open(struct listener *listener)
{
    const char *path = listener->address.sun_path;
    struct sockaddr_un draft = listener->address;
    strcat(draft.sun_path, ".new");
    int err = check_free(&draft);
    if (err)
        return err;
    unlink(draft.sun_path);

    scoped_fd int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&draft, sizeof draft))
        return fail_errno(CANNOT_LISTEN, path);
    if (lchown(draft.sun_path, -1, listener->group))
        err = fail_errno("cannot give %s to group %u, which takes CAP_CHOWN or being a member",
                         path, listener->group);
    else if (chmod(draft.sun_path, listener->mode) || listen(fd, SOMAXCONN) ||
             rename(draft.sun_path, path))
        err = fail_errno(CANNOT_LISTEN, path);
    if (err)
        unlink(draft.sun_path);
    else
        listener->fd = take_fd(fd);
    return err;
}

void listener_close(struct listener *listener)
{
    if (listener->fd >= 0)
        unlink(listener->address.sun_path);
    scope_close(&listener->fd);
    if (listener->lock >= 0)
        unlink(listener->lock_path);
    scope_close(&listener->lock);
}
