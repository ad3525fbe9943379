#include "counters/leader/identity.h"

#include "os/procfs.h"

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
    char status[PROC_STATUS_MAX];
    proc_read_status(process, thread, status);
    const char *users = proc_status_field(status, "Uid");
    if (!*users)
        return (struct identity){.user = -1};
    struct identity identity;
    identity.inner = (pid_t)proc_status_inner_id(status, &identity.nested) ?: thread;
    proc_take_number(&users, 10); /* the real one comes before the effective one */
    identity.user = proc_take_number(&users, 10);
    return identity;
}

static bool is_thread(const struct ucred *peer, pid_t ours, pid_t theirs)
{
    struct identity identity = read_identity(peer->pid, ours);
    return identity.inner == theirs && identity.user == peer->uid;
}

static int learn_thread(void *context, uint32_t thread)
{
    struct identities *known = context;
    if (!map_get(&known->ours, map_pair(1, thread))) {
        map_put(&known->ours, map_pair(1, thread), true);
        map_put(&known->ours, read_identity(known->process, (pid_t)thread).inner, thread);
    }
    return 0;
}

/* Read the threads that are new since the last time, or all of them. */
static void learn(struct identities *known, pid_t process, bool all)
{
    if (all || known->process != process)
        map_clear(&known->ours);
    known->process = process;
    proc_visit_threads(process, learn_thread, known);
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
