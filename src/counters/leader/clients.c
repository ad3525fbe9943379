/* The leader's loop. No call in it waits for a client, and each gets one answer and no more.
 * Between events it does its upkeep: the checks that are due ten times a second.
 *
 * The user and the process come from the socket, also across PID namespaces, and only threads of
 * that process are registered. A client that sends rubbish, or says nothing for 5 s, is dropped.
 * One user may have 256 connections that have not yet asked. Each user's array is frozen so that it
 * cannot be mapped writable, and the list of events is in a sealed memfd. */
#include <sys/epoll.h>
#include <sys/param.h>

#include "agent/privileges.h"
#include "base/scope.h"
#include "counters/leader/leader.h"
#include "os/clock.h"

enum {
    UPKEEP_MS = 100,
    BATCH = 64,
    WAITING_MAX = 256, /* connections of one user that have yet to ask */
    SILENCE_MS = 5000  /* how long they may take */
};

struct client {
    int fd; /* -1 once dropped */
    struct ucred peer;
    struct user *user;
    uint64_t deadline;
    uint64_t key; /* of its thread; 0 until it has a slot */
    struct assignment assignment;
    LIST_ENTRY(client) link;
};

/* The client is freed at the next upkeep, since the present batch of events may still name it. */
static void drop(struct ownperf_leader *leader, struct client *client)
{
    if (client->fd < 0)
        return;
    if (client->key)
        slots_release(&leader->program, client->user, client->key, &client->assignment);
    client->user->connections--;
    epoll_ctl(leader->poller, EPOLL_CTL_DEL, client->fd, NULL);
    close(take_fd(client->fd));
}

static void refuse(int fd, int error)
{
    shared_link_answer(fd, (struct shared_reply){.error = error}, NULL, NULL, 0);
}

/* Drop a user's connections that have outlived their threads, as when a child has inherited one. */
static void reclaim(struct ownperf_leader *leader, struct user *user)
{
    struct client *client;
    uint64_t now = clock_now();
    if (now < user->next_reclaim)
        return;
    user->next_reclaim = now + UPKEEP_MS * NS_PER_MS;
    LIST_FOREACH (client, &leader->clients, link)
        if (client->fd >= 0 && client->user == user && client->key &&
            !slots_in_use(&leader->program, client->key, &client->assignment))
            drop(leader, client);
}

/* A search that fails can take long, so each user's failed searches get at most a tenth of our
 * time. */
static pid_t find_thread(struct ownperf_leader *leader, struct client *client, pid_t theirs)
{
    struct user *user = client->user;
    uint64_t start = clock_now(), spent = clock_read(CLOCK_THREAD_CPUTIME_ID);
    if (user->searched_until > start + UPKEEP_MS * NS_PER_MS)
        return 0;
    pid_t ours = identity_find(&leader->identities, &client->peer, theirs);
    if (!ours)
        user->searched_until =
            MAX(user->searched_until, start) + 10 * (clock_read(CLOCK_THREAD_CPUTIME_ID) - spent);
    return ours;
}

static int assign_slot(struct ownperf_leader *leader, struct client *client,
                       const struct shared_request *request)
{
    pid_t thread = find_thread(leader, client, request->thread);
    if (!thread)
        return -ESRCH;
    if (client->user->assigned == leader->program.slots_per_user)
        reclaim(leader, client->user);
    uint64_t key = map_pair(client->peer.pid, thread);
    int err =
        slots_assign(&leader->slots, &leader->program, client->user, key, &client->assignment);
    if (err)
        return err;
    client->key = key;
    /* A thread that keeps its CPU would otherwise never be seen. */
    if (request->cpu >= 0)
        program_run(&leader->program, request->cpu, COMMAND_SETTLE, 0, 0, 0);
    return 0;
}

/* Returns whether the client stays. */
static bool answer(struct ownperf_leader *leader, struct client *client,
                   const struct shared_request *request)
{
    int err = request->kind == ASK_SLOT ? assign_slot(leader, client, request) : 0;
    if (err) {
        refuse(client->fd, err);
        return false;
    }
    const struct shared_totals *totals =
        request->kind == ASK_TOTALS ? scopes_sum(&leader->scopes, &leader->program) : NULL;
    struct shared_reply reply = {.slot = client->assignment.slot,
                                 .ticket = client->assignment.ticket};
    int fds[] = {leader->header_fd, client->user->array};
    return shared_link_answer(client->fd, reply, totals, fds, client->key ? 2 : 1) && client->key;
}

static void read_request(struct ownperf_leader *leader, struct client *client)
{
    struct shared_request request;
    ssize_t size = recv(client->fd, &request, sizeof request, MSG_TRUNC);
    if (size < 0 && errno == EAGAIN)
        return;
    bool asks = size > 0 && !client->key;
    bool sound = size == sizeof request && request.magic == SHARED_MAGIC &&
                 request.version == SHARED_VERSION && request.kind >= ASK_EVENTS &&
                 request.kind <= ASK_TOTALS;
    if (asks && !sound)
        refuse(client->fd, -EPROTO);
    if (!asks || !sound || !answer(leader, client, &request))
        drop(leader, client);
}

static int watch(const struct ownperf_leader *leader, int how, int fd, uint32_t events, void *what)
{
    return epoll_ctl(leader->poller, how, fd, &(struct epoll_event){events, {.ptr = what}});
}

/* Takes the descriptor, unless it returns why not. */
static int admit(struct ownperf_leader *leader, int fd)
{
    scoped_free struct client *client = calloc(1, sizeof *client);
    socklen_t size = sizeof client->peer;
    if (!client || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &client->peer, &size))
        return -ENOMEM;
    struct user *user = client->user = slots_user(&leader->slots, client->peer.uid);
    if (!user || user->connections - user->assigned >= WAITING_MAX)
        return user ? -EDQUOT : -EUSERS;
    if (watch(leader, EPOLL_CTL_ADD, fd, EPOLLIN, client))
        return -ENOMEM;
    client->fd = fd;
    client->deadline = clock_now() + SILENCE_MS * NS_PER_MS;
    user->connections++;
    LIST_INSERT_HEAD(&leader->clients, client, link);
    read_request(leader, take_ptr(client));
    return 0;
}

static void accept_some(struct ownperf_leader *leader)
{
    for (int i = 0; i < BATCH; i++) {
        int fd = accept4(leader->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0) {
            /* Out of descriptors: rather than spin, leave them waiting until the next upkeep. */
            if (errno != EAGAIN)
                watch(leader, EPOLL_CTL_MOD, leader->listener.fd, 0, &leader->listener);
            return;
        }
        int err = admit(leader, fd);
        if (err) {
            /* Closing with the request unread would hide our answer behind ECONNRESET. */
            shutdown(fd, SHUT_RD);
            recv(fd, NULL, 0, 0);
            refuse(fd, err);
            close(fd);
        }
    }
}

static void sweep(struct ownperf_leader *leader, bool all)
{
    uint64_t now = clock_now();
    for (struct client *next, *client = LIST_FIRST(&leader->clients); client; client = next) {
        next = LIST_NEXT(client, link);
        if (all || (!client->key && now > client->deadline))
            drop(leader, client);
        if (client->fd < 0) {
            LIST_REMOVE(client, link);
            free(client);
        }
    }
}

static void do_upkeep(struct ownperf_leader *leader)
{
    sweep(leader, false);
    counters_reopen_stopped(&leader->counters, &leader->program);
    scopes_follow(&leader->scopes, &leader->program);
    watch(leader, EPOLL_CTL_MOD, leader->listener.fd, EPOLLIN, &leader->listener);
}

int clients_prepare(struct ownperf_leader *leader)
{
    if ((leader->poller = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        watch(leader, EPOLL_CTL_ADD, leader->listener.fd, EPOLLIN, &leader->listener))
        return fail_errno("cannot wait for readers");
    return 0;
}

void clients_serve(struct ownperf_leader *leader)
{
    for (uint64_t due = 0; !leader->is_stopping;) {
        ownperf_private_privileges_poll();
        struct epoll_event events[BATCH];
        int count = epoll_wait(leader->poller, events, BATCH, UPKEEP_MS);
        for (int i = 0; i < count; i++) {
            struct client *client = events[i].data.ptr;
            if (events[i].data.ptr == &leader->listener)
                accept_some(leader);
            else if (client->fd >= 0)
                read_request(leader, client);
        }
        if (clock_now() >= due) {
            due = clock_now() + UPKEEP_MS * NS_PER_MS * 9 / 10;
            do_upkeep(leader);
        }
    }
    __atomic_store_n(&leader->header->owner, 0, __ATOMIC_SEQ_CST);
    sweep(leader, true);
}
