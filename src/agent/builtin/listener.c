/* The thread that OWNPERF_ATTACH=1 starts. It sleeps until a recorder connects.
 *
 * With this thread the program is no longer single-threaded: unshare(CLONE_NEWUSER) fails, and
 * glibc's malloc() and stdio take their locks. It ends when the program's first thread calls
 * pthread_exit(). To trace, a recorder must be the program's user and see the same /dev/shm. */
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/param.h>

#include "agent/builtin/attach.h"
#include "agent/builtin/connection.h"
#include "agent/privileges.h"
#include "agent/signal_safety.h"
#include "os/clock.h"
#include "os/cpus.h"

enum {
    CONNECTIONS_MAX = 8,
};

static struct listener {
    struct checked_fd socket;
    bool has_copy;           /* see descriptors_start_thread() */
    bool shares_descriptors; /* it could not have a descriptor table of its own */
    _Atomic bool ending;
    pthread_t thread;
    sem_t ready;
    size_t count;
    struct connection connections[CONNECTIONS_MAX];
} listener;

static pthread_key_t first_thread_key;

/* How soon a socket in the program's table is opened again once the program has closed it. */
#define REOPEN_INTERVAL NS_PER_S

static bool open_socket(void)
{
    struct sockaddr_un address;
    socklen_t length = attach_address(getpid(), &address);
    scoped_fd int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) || listen(fd, CONNECTIONS_MAX))
        return false;
    return checked_fd_take(&listener.socket, take_fd(fd));
}

static void accept_connection(void)
{
    scoped_fd int fd = accept4(listener.socket.fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0) {
        poll(NULL, 0, 100); /* out of descriptors or memory, and still readable */
        return;
    }
    if (listener.count == CONNECTIONS_MAX || !connection_greet(fd))
        return;
    struct connection *connection = &listener.connections[listener.count];
    *connection = (struct connection){0};
    listener.count += checked_fd_take(&connection->socket, take_fd(fd));
}

static bool is_ours(const struct checked_fd *socket)
{
    return !listener.shares_descriptors || checked_fd_get(socket) >= 0;
}

static int wait_for_recorders(struct pollfd *polls)
{
    polls[0] = (struct pollfd){listener.socket.fd, .events = POLLIN};
    for (size_t i = 0; i < listener.count; i++)
        polls[1 + i] = (struct pollfd){listener.connections[i].socket.fd, .events = POLLIN};
    uint64_t wait = ownperf_private_privileges_poll();
    if (listener.shares_descriptors)
        wait = MIN(wait, REOPEN_INTERVAL);
    struct timespec timeout = clock_timespec(wait);
    return ppoll(polls, 1 + listener.count, wait == UINT64_MAX ? NULL : &timeout, NULL);
}

/* False once there is no more to do. */
static bool serve(void)
{
    struct pollfd polls[1 + CONNECTIONS_MAX];
    if ((wait_for_recorders(polls) < 0 && errno != EINTR) || listener.ending)
        return false;

    for (size_t i = listener.count; i--;) {
        struct connection *connection = &listener.connections[i];
        if (is_ours(&connection->socket) && (!polls[1 + i].revents || connection_serve(connection)))
            continue;
        struct connection closing = *connection;
        *connection = listener.connections[--listener.count];
        connection_close(&closing);
    }
    if (!is_ours(&listener.socket))
        return open_socket();
    if (polls[0].revents)
        accept_connection();
    return true;
}

static void *run(void *unused)
{
    pthread_setname_np(pthread_self(), "ownperf-attach"); /* recorders know it by that */
    ownperf_private_privileges_enter();
    listener.shares_descriptors = !descriptors_keep_apart(listener.has_copy, -1);
    if (!listener.shares_descriptors)
        ownperf_private_privileges_keep_file();
    bool listens = open_socket();
    sem_post(&listener.ready);
    cpus_do_housekeeping("ownperf-attach", NULL);
    while (listens && serve())
        ;
    while (listener.count)
        connection_close(&listener.connections[--listener.count]);
    checked_fd_close(&listener.socket);
    ownperf_private_privileges_leave();
    return unused;
}

/* After pthread_exit() in the first thread, the process ends with its last. That must not be ours,
 * which never ends and could not flush the program's files. */
static void end_with_first_thread(void *unused)
{
    (void)unused;
    struct sockaddr_un address;
    socklen_t length = attach_address(getpid(), &address);
    scoped_fd int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    listener.ending = true;
    struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + 10 * NS_PER_S);
    if (connect(fd, (struct sockaddr *)&address, length) == 0 || errno == EAGAIN)
        pthread_timedjoin_np(listener.thread, NULL, &deadline);
}

static bool start(void)
{
    listener = (struct listener){0};
    sem_init(&listener.ready, 0, 0);
    bool started = !descriptors_start_thread(&listener.thread, run, NULL, &listener.has_copy);
    pthread_setspecific(first_thread_key, started && gettid() == getpid() ? &listener : NULL);
    return started;
}

static void await_start(void)
{
    struct timespec deadline = clock_timespec(clock_read(CLOCK_MONOTONIC) + NS_PER_S);
    TEMP_FAILURE_RETRY(sem_clockwait(&listener.ready, CLOCK_MONOTONIC, &deadline));
}

/* The child gets a listener too, since a daemon does its work in one. */
static void restart_in_child(void)
{
    KEEP_ERRNO;
    if (listener.shares_descriptors) {
        checked_fd_close(&listener.socket);
        for (struct connection *c = listener.connections; c < listener.connections + listener.count;
             c++) {
            checked_fd_close(&c->socket);
            if (c->builtin)
                ownperf_private_builtin_close_in_child(c->builtin);
        }
    }
    /* The child may change its user or close all descriptors at once. */
    bool must_wait =
        listener.has_copy || listener.shares_descriptors || ownperf_private_privileges_held();
    if (start() && must_wait)
        await_start();
}

static bool is_asked_for(void)
{
    char word[8] = "";
    sscanf(secure_getenv(ATTACH_VARIABLE) ?: "", "%7s", word);
    return !strcmp(word, "1") || !strcasecmp(word, "yes") || !strcasecmp(word, "true") ||
           !strcasecmp(word, "on");
}

__attribute__((constructor)) static void listen_if_asked(void)
{
    KEEP_ERRNO;
    if (getenv(ATTACH_VARIABLE) && is_asked_for() &&
        pthread_key_create(&first_thread_key, end_with_first_thread) == 0 && start()) {
        /* After the core's, so that the child has malloc() and the sampler in order by then. */
        pthread_atfork(NULL, NULL, restart_in_child);
        await_start();
    }
}
