#include "counters/leader/identity.h"

#include <stdbool.h>
#include <string.h>

#include "base/scope.h"

enum {
    REMEMBERED_MAX = 1 << 17
};

struct identity {
    pid_t inner; /* in its own PID namespace; 0 if there is no such thread */
    uid_t user;
    bool nested; /* that namespace is not ours */
};

static struct identity read_identity(pid_t process, pid_t thread)
{
    char path[64], *end;
    snprintf(path, sizeof path, "/proc/%d/task/%d/status", process, thread);
    scoped_file FILE *status = fopen(path, "re");
    scoped_free char *line = NULL;
    struct identity identity = {.inner = status ? thread : 0, .user = -1};
    for (size_t size = 0; status && getline(&line, &size, status) > 0;) {
        if (!strncmp(line, "Uid:", 4)) {
            strtoul(line + 4, &end, 10);
            identity.user = strtoul(end, NULL, 10); /* the effective one */
        } else if (!strncmp(line, "NSpid:\t", 7)) {
            identity.inner = (pid_t)strtol(strrchr(line, '\t'), NULL, 10);
            identity.nested = strchr(line + 7, '\t');
            break;
        }
    }
    return identity;
}

static bool is_thread(const struct ucred *peer, pid_t ours, pid_t theirs)
{
    struct identity identity = read_identity(peer->pid, ours);
    return identity.inner == theirs && identity.user == peer->uid;
}

/* Read the threads that are new since the last time, or all of them. */
static void learn(struct identities *known, pid_t process, bool all)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", process);
    if (all || known->process != process)
        map_clear(&known->ours);
    known->process = process;
    scoped_dir DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (!thread || map_get(&known->ours, map_pair(1, thread)))
            continue;
        map_put(&known->ours, map_pair(1, thread), true);
        map_put(&known->ours, read_identity(process, thread).inner, thread);
    }
}

pid_t identity_find(struct identities *known, const struct ucred *peer, pid_t thread)
{
    if (peer->pid <= 0 || thread <= 0)
        return 0;
    if (is_thread(peer, thread, thread))
        return thread;
    if (!read_identity(peer->pid, peer->pid).nested)
        return 0;
    for (int tries = 0; tries < 3; tries++) {
        if (tries)
            learn(known, peer->pid, tries > 1 || known->ours.count > REMEMBERED_MAX);
        pid_t ours = (pid_t)map_get(&known->ours, thread);
        if (ours && is_thread(peer, ours, thread))
            return ours;
    }
    return 0;
}
