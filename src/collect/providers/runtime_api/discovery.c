/* Getting hold of a process's runtime file. There are three ways: the process sends its descriptor
 * to our socket, it is our own process, or we open the file through the process's descriptor.
 *
 * The descriptor is sent only to the same user or root. Where the socket is out of reach, as after
 * `env -i` or in another network namespace, the file is found through /proc a little later.
 * Requested samples are missed until then, and under the timer and paced engines only JIT code
 * leads to it. Only root can open that of a non-dumpable process. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/scope.h"
#include "collect/providers/runtime_api/runtime.h"

/* Anyone can connect, so there are limits. */
enum {
    PENDING_MAX = 4096,
    CONNECTIONS_MAX = 32,
};

/* The timer source may hear of a process only just after the process has made its file. */
#define PENDING_TIME_MAX NS_PER_S

static bool is_runtime_file(const char *path)
{
    return !strncmp(path, RUNTIME_FILE_PATH, strlen(RUNTIME_FILE_PATH));
}

static void report_unreadable(struct collector *c, uint32_t pid, int error)
{
    char reason[128];
    snprintf(reason, sizeof reason, "its code, frames and labels cannot be read: %s",
             error == EBADF ? "it has closed ownperf's descriptor" : strerror(error));
    EMIT(&c->out, EVENT_UNSAMPLED, .unsampled = {pid, 0, reason});
}

/* Takes over the descriptor. NULL if it is not that of a runtime file, or on failure. */
static struct runtime_reader *open_reader(struct collector *c, int fd)
{
    int err = 0;
    struct runtime_reader *reader = try_lookup(&err, runtime_reader_open(fd));
    if (err)
        output_failed(&c->out, fail_reading(err, "a process's code and labels"));
    return reader;
}

/* Takes over the reader, which may be NULL. */
static void add_pending(struct runtime_api *api, uint32_t pid, struct runtime_reader *reader)
{
    struct collector *c = api->provider.collector;
    struct pending_file pending = {pid, collector_now(c), reader};
    if (reader && (api->pending.count >= PENDING_MAX ||
                   output_failed(&c->out, vec_push(&api->pending, pending))))
        runtime_reader_close(reader);
}

/* Our own file. */

int discovery_open_own(struct runtime_api *api)
{
    int fd = ownperf_private_runtime_open();
    if (fd >= 0)
        add_pending(api, getpid(), open_reader(api->provider.collector, fd));
    if (fd != -EBADF)
        return MIN(fd, 0);
    /* The program has closed the descriptor. */
    struct runtime_reader *reader = runtime_reader_open_own();
    add_pending(api, getpid(), reader);
    return reader ? 0 : -EBADF;
}

/* The socket. */

static bool open_listener(struct runtime_api *api, const char *name)
{
    struct sockaddr_un address = {AF_UNIX};
    socklen_t length = stpcpy(address.sun_path + 1, name) - (char *)&address;
    scoped_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    api->cannot_listen =
        fd < 0 || bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN);
    if (!api->cannot_listen)
        api->provider.fd = take_fd(fd);
    return !api->cannot_listen;
}

static void close_listener(struct runtime_api *api)
{
    scope_close(&api->provider.fd);
    api->provider.fd = -1;
}

/* Without a socket the files are found a little later, by their mappings. */
int discovery_prepare_command(struct provider *self, char ***envp)
{
    struct runtime_api *api = (struct runtime_api *)self;
    const size_t prefix = sizeof RUNTIME_SOCKET_VARIABLE; /* with the "=" */
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, GRND_NONBLOCK) < 0)
        unique = clock_now();
    snprintf(api->variable, sizeof api->variable, RUNTIME_SOCKET_VARIABLE "=ownperf-%016" PRIx64,
             unique);
    if (!open_listener(api, api->variable + prefix))
        return 0;

    size_t count = 0;
    for (char **entry = *envp; *entry; entry++)
        if (strncmp(*entry, api->variable, prefix) != 0)
            (*envp)[count++] = *entry;
    char **larger = reallocarray(*envp, count + 2, sizeof *larger);
    if (!larger)
        return fail_memory();
    larger[count] = api->variable;
    larger[count + 1] = NULL;
    *envp = larger;
    return 0;
}

/* False if the other end has yet to send. */
static bool receive(struct runtime_api *api, int connection)
{
    int fds[2]; /* the padding has room for a second */
    struct ucred peer = {0};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fds)], byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t size = recvmsg(connection, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = size > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (!rights || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len < CMSG_LEN(sizeof *fds))
        return size >= 0 || errno != EAGAIN;

    memcpy(fds, CMSG_DATA(rights), sizeof fds);
    if (rights->cmsg_len >= CMSG_LEN(sizeof fds))
        close(fds[1]);
    getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    add_pending(api, peer.pid, open_reader(api->provider.collector, fds[0]));
    return true;
}

static void poll_socket(struct runtime_api *api)
{
    struct output *out = &api->provider.collector->out;
    const int listener = api->provider.fd;
    size_t kept = 0;
    vec_each (connection, &api->connections)
        if (receive(api, *connection))
            close(*connection);
        else
            api->connections.at[kept++] = *connection;
    api->connections.count = kept;

    /* accept() makes a socket before it looks whether anyone is there. */
    if (poll(&(struct pollfd){listener, .events = POLLIN}, 1, 0) == 0)
        return;
    errno = 0;
    for (int room = PENDING_MAX, fd;
         room && (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; room--)
        if (receive(api, fd) || api->connections.count >= CONNECTIONS_MAX ||
            output_failed(out, vec_push(&api->connections, fd)))
            close(fd);
    /* The listener would stay readable, and keep the collector awake. */
    if (errno == EMFILE || errno == ENFILE) {
        close_listener(api);
        EMIT(out, EVENT_UNSAMPLED,
             .unsampled = {
                 0, 0, "too few descriptors were left to read code and labels: raise `ulimit -n`"});
    }
}

void discovery_poll(struct runtime_api *api)
{
    struct collector *c = api->provider.collector;
    if (api->provider.fd >= 0)
        poll_socket(api);
    if (api->attach_error && tasks_process(&c->tasks, api->attached_pid)) {
        report_unreadable(c, api->attached_pid, api->attach_error);
        api->attach_error = 0;
    }
    if (api->observes_self && !api->has_own_file) {
        int err = discovery_open_own(api);
        api->has_own_file = err != -ENOENT;
        if (err && err != -ENOENT)
            report_unreadable(c, getpid(), -err);
    }
}

/* A process in another PID namespace may be known only by its ID there: see ID_LIMIT. */
static struct process *owner_of(struct runtime_api *api, const struct pending_file *pending)
{
    struct tasks *tasks = &api->provider.collector->tasks;
    struct process *found = tasks_process(tasks, pending->pid), *p;
    if (found || pending->pid == pending->reader->pid)
        return found;
    LIST_FOREACH (p, &tasks->processes, link) {
        if (p->pid < ID_LIMIT || p->pid % ID_LIMIT != pending->reader->pid ||
            provider_follower(&api->provider, p))
            continue;
        if (found)
            return NULL;
        found = p;
    }
    return found;
}

uint64_t discovery_deliver(struct runtime_api *api, uint64_t time)
{
    uint64_t due = UINT64_MAX;
    size_t kept = 0;
    vec_each (pending, &api->pending) {
        uint64_t created = pending->reader->created;
        struct process *process = created <= time ? owner_of(api, pending) : NULL;
        if (process || time > pending->received_at + PENDING_TIME_MAX) {
            runtime_adopt(&api->provider, process, pending->reader);
        } else {
            api->pending.at[kept++] = *pending;
            due = MIN(due, created);
        }
    }
    api->pending.count = kept;
    return due;
}

/* Through the process's own descriptor. */

/* Returns a descriptor or a negative errno value: -ENOENT if the process has no such file open. */
static int open_file_of(const struct collector *c, uint32_t pid, uint64_t inode)
{
    char path[PROC_PATH_MAX];
    int found = SYSTEM_ASK(c->system, find_descriptor, pid, RUNTIME_FILE_PATH, inode, path);
    if (found <= 0)
        return found ?: -ENOENT;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static int stop_at_runtime_file(void *unused, const struct proc_mapping *mapping)
{
    (void)unused;
    return mapping->is_executable && is_runtime_file(mapping->path);
}

/* Listen first, so that a file that is made meanwhile comes one way or the other. */
void discovery_attach(struct provider *self, uint32_t pid)
{
    struct runtime_api *api = (struct runtime_api *)self;
    struct collector *c = self->collector;
    char name[32];
    runtime_socket_name(name, tasks_inner_pid(&c->tasks, pid));
    if (!open_listener(api, name) && is_shortage(errno))
        api->attach_error = errno;
    api->attached_pid = pid;

    bool is_mapped = SYSTEM_ASK(c->system, visit_mappings, pid, stop_at_runtime_file, NULL) > 0;
    int fd = open_file_of(c, pid, 0);
    if (fd >= 0)
        add_pending(api, pid, open_reader(c, fd));
    else if (!proc_is_gone(fd))
        api->attach_error = -fd;
    else if (is_mapped)
        api->attach_error = EBADF;
}

static bool has_or_awaits_file(const struct runtime_api *api, const struct process *process)
{
    vec_each (pending, &api->pending)
        if (pending->pid == process->pid)
            return true;
    return provider_follower(&api->provider, process) ||
           (api->observes_self && process->pid == (uint32_t)getpid());
}

/* A program maps a page of its file as executable, only so that we hear of the file. Its threads
 * also map it for a moment at an offset that spells their inner ID: see THREAD_MARKER_OFFSET. */
bool discovery_see_mapping(struct provider *self, struct process *process, struct thread *thread,
                           const struct code *code)
{
    struct runtime_api *api = (struct runtime_api *)self;
    if (!is_runtime_file(code->path))
        return false;
    if (code->offset >= THREAD_MARKER_OFFSET) {
        if (thread)
            thread->inner_tid = (code->offset - THREAD_MARKER_OFFSET) / THREAD_MARKER_STEP;
        return true;
    }
    if (has_or_awaits_file(api, process))
        return false;

    int fd = open_file_of(self->collector, process->pid, code->inode);
    struct runtime_reader *reader = fd < 0 ? NULL : open_reader(self->collector, fd);
    if (reader)
        runtime_adopt(self, process, reader);
    else if (fd < 0 && (api->cannot_listen || !proc_is_gone(fd)))
        report_unreadable(self->collector, process->pid, -fd);
    return false;
}

void discovery_close(struct provider *self)
{
    struct runtime_api *api = (struct runtime_api *)self;
    vec_each (pending, &api->pending)
        runtime_reader_close(pending->reader);
    vec_each (connection, &api->connections)
        close(*connection);
    vec_free(&api->pending);
    vec_free(&api->connections);
    close_listener(api);
}
