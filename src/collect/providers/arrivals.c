/* The three ways to a process's mirror: it sends it, it is our own, or /proc shows it. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/scope.h"
#include "base/shortage.h"
#include "collect/providers/runtime.h"
#include "os/clock.h"

enum {
    WAITING_MAX = 4096 /* anyone can connect */
};

/* The timer engine may hear of a process only just after the process has made its mirror. */
#define PATIENCE NS_PER_S

static bool open_listener(struct runtimes *all, const char *name)
{
    struct sockaddr_un address = {AF_UNIX};
    socklen_t length = stpcpy(address.sun_path + 1, name) - (char *)&address;
    scoped_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    all->is_deaf = fd < 0 || bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN);
    if (all->is_deaf)
        return false;
    all->listener = take_fd(fd);
    return all->listens = true;
}

int runtimes_listen(struct runtimes *all, char ***envp)
{
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, GRND_NONBLOCK) < 0)
        unique = clock_now();
    snprintf(all->variable, sizeof all->variable, RUNTIME_SOCKET_VARIABLE "=ownperf-%016" PRIx64,
             unique);
    if (!open_listener(all, all->variable + sizeof RUNTIME_SOCKET_VARIABLE))
        return 0;
    size_t count = 0;
    for (char **entry = *envp; *entry; entry++)
        if (strncmp(*entry, RUNTIME_SOCKET_VARIABLE "=", sizeof RUNTIME_SOCKET_VARIABLE) != 0)
            (*envp)[count++] = *entry;
    char **larger = reallocarray(*envp, count + 2, sizeof *larger);
    if (!larger)
        return fail_memory();
    larger[count] = all->variable;
    larger[count + 1] = NULL;
    *envp = larger;
    return 0;
}

static struct mirror_reader *open_reader(struct collector *c, int fd)
{
    shortage_take();
    struct mirror_reader *reader = sought(mirror_reader_open(fd));
    output_failed(&c->out, shortage_check("a process's code and labels"));
    return reader;
}

static void add_reader(struct collector *c, uint32_t pid, struct mirror_reader *reader)
{
    struct arrival arrival = {pid, clock_now(), reader};
    if (arrival.reader && (c->runtimes.arrivals.count >= WAITING_MAX ||
                           output_failed(&c->out, vec_push(&c->runtimes.arrivals, arrival))))
        mirror_reader_close(arrival.reader);
}

static void add_arrival(struct collector *c, uint32_t pid, int fd)
{
    add_reader(c, pid, open_reader(c, fd));
}

/* Returns 0, or a negative errno value: -ENOENT if this process has no mirror yet. */
static int add_own(struct collector *c)
{
    int fd = ownperf_private_runtime_open();
    if (fd >= 0)
        add_arrival(c, getpid(), fd);
    if (fd != -EBADF)
        return MIN(fd, 0);
    struct mirror_reader *reader = mirror_reader_open_own();
    add_reader(c, getpid(), reader);
    return reader ? 0 : -EBADF;
}

/* False if it has yet to send. */
static bool receive(struct collector *c, int connection)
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
    add_arrival(c, peer.pid, fds[0]);
    return true;
}

static void poll_socket(struct collector *c)
{
    struct runtimes *all = &c->runtimes;
    size_t kept = 0;
    vec_each (connection, &all->connections)
        if (receive(c, *connection))
            close(*connection);
        else
            all->connections.at[kept++] = *connection;
    all->connections.count = kept;

    /* accept() makes a socket before it looks whether anyone is there. */
    if (poll(&(struct pollfd){all->listener, .events = POLLIN}, 1, 0) == 0)
        return;
    errno = 0;
    for (int room = WAITING_MAX, fd;
         room && (fd = accept4(all->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; room--)
        if (receive(c, fd) || all->connections.count >= WAITING_MAX / 128 ||
            output_failed(&c->out, vec_push(&all->connections, fd)))
            close(fd);
    /* It would stay readable, and keep the collector awake. */
    if (errno == EMFILE || errno == ENFILE) {
        close(all->listener);
        all->listens = false;
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {
                 0, 0, "too few descriptors were left to read code and labels: raise `ulimit -n`"});
    }
}

static void tell_unreadable(struct collector *c, uint32_t pid, int error)
{
    char reason[128];
    snprintf(reason, sizeof reason, "its code, frames and labels cannot be read: %s",
             error == EBADF ? "it has closed ownperf's descriptor" : strerror(error));
    EMIT(&c->out, EVENT_UNSAMPLED, .unsampled = {pid, 0, reason});
}

void arrivals_poll(struct collector *c)
{
    struct runtimes *all = &c->runtimes;
    if (all->listens)
        poll_socket(c);
    if (all->attach_error && tasks_process(&c->tasks, all->attached)) {
        tell_unreadable(c, all->attached, all->attach_error);
        all->attach_error = 0;
    }
    int err = all->watches_self && !all->found_own ? add_own(c) : -ENOENT;
    all->found_own |= err != -ENOENT;
    if (err && err != -ENOENT)
        tell_unreadable(c, getpid(), -err);
}

/* The timer engine numbers a process in another namespace after its own ID there. */
static struct process *process_for(struct collector *c, const struct arrival *arrival)
{
    struct process *found = tasks_process(&c->tasks, arrival->pid), *p;
    if (found || arrival->pid == arrival->reader->pid)
        return found;
    LIST_FOREACH (p, &c->tasks.processes, link) {
        if (p->pid < PID_LIMIT || p->pid % PID_LIMIT != arrival->reader->pid ||
            (p->runtime && p->runtime->reader))
            continue;
        if (found)
            return NULL;
        found = p;
    }
    return found;
}

static void give(struct collector *c, struct process *process, struct mirror_reader *reader)
{
    struct runtime *r = process ? runtime_of(c, process) : NULL;
    if (r && (!r->reader || r->reader->created < reader->created))
        told_replace(r, reader);
    else
        mirror_reader_close(reader);
}

uint64_t arrivals_deliver(struct collector *c, uint64_t time)
{
    struct runtimes *all = &c->runtimes;
    uint64_t due = UINT64_MAX;
    size_t kept = 0;
    vec_each (arrival, &all->arrivals) {
        uint64_t created = arrival->reader->created;
        struct process *process = created <= time ? process_for(c, arrival) : NULL;
        if (process || time > arrival->time + PATIENCE) {
            give(c, process, arrival->reader);
        } else {
            all->arrivals.at[kept++] = *arrival;
            due = MIN(due, created);
        }
    }
    all->arrivals.count = kept;
    return due;
}

/* Returns a descriptor or a negative errno value. */
static int open_through_proc(uint32_t pid, uint64_t inode)
{
    char path[32], target[sizeof RUNTIME_FILE_PATH];
    snprintf(path, sizeof path, "/proc/%u/fd", pid);
    scoped_dir DIR *dir = opendir(path);
    if (!dir)
        return -errno;
    for (struct dirent *entry; (entry = readdir(dir));) {
        struct stat st;
        if (readlinkat(dirfd(dir), entry->d_name, target, sizeof target) != sizeof target ||
            memcmp(target, RUNTIME_FILE_PATH " ", sizeof target) != 0 ||
            fstatat(dirfd(dir), entry->d_name, &st, 0) || (inode && st.st_ino != inode))
            continue;
        int fd = openat(dirfd(dir), entry->d_name, O_RDWR | O_CLOEXEC);
        return fd < 0 ? -errno : fd;
    }
    return -ENOENT;
}

static int find_beacon(void *found, const struct code *code)
{
    *(bool *)found |= !strncmp(code->path, RUNTIME_FILE_PATH, strlen(RUNTIME_FILE_PATH));
    return 0;
}

static struct collector *collector_of(struct runtimes *all)
{
    return (struct collector *)((char *)all - offsetof(struct collector, runtimes));
}

/* Listen first, so that a mirror made meanwhile comes one way or the other. */
void runtimes_attach(struct runtimes *all, uint32_t pid)
{
    char name[32];
    bool has_mirror = false;
    runtime_socket_name(name, inner_id(pid));
    if (!open_listener(all, name) && is_shortage(errno))
        all->attach_error = errno;
    proc_visit_code(pid, find_beacon, &has_mirror);

    int fd = open_through_proc(pid, 0);
    all->attached = pid;
    if (fd >= 0)
        add_arrival(collector_of(all), pid, fd);
    else if (fd != -ENOENT && fd != -ESRCH)
        all->attach_error = -fd;
    else if (has_mirror)
        all->attach_error = EBADF;
}

static void on_news_from_program(struct runtime_subscriber *self)
{
    struct runtimes *all = (struct runtimes *)((char *)self - offsetof(struct runtimes, own));
    runtimes_start_callback(all);
    all->wake(all->wake_context);
}

void runtimes_watch_self(struct runtimes *all, void (*wake)(void *context), void *context)
{
    all->wake = wake;
    all->wake_context = context;
    all->own.notify = on_news_from_program;
    ownperf_private_runtime_subscribe(&all->own);
    all->watches_self = true;
    all->due = 0;
    all->found_own = add_own(collector_of(all)) == 0;
}

static bool is_on_its_way(const struct collector *c, const struct process *process)
{
    vec_each (arrival, &c->runtimes.arrivals)
        if (arrival->pid == process->pid)
            return true;
    return (process->runtime && process->runtime->reader) ||
           (c->runtimes.watches_self && process->pid == (uint32_t)getpid());
}

static void fetch_mirror(struct collector *c, struct process *process, const struct origin *origin)
{
    if (is_on_its_way(c, process))
        return;
    int fd = open_through_proc(process->pid, origin->inode);
    struct mirror_reader *reader = fd < 0 ? NULL : open_reader(c, fd);
    if (reader)
        give(c, process, reader);
    else if (fd < 0 && (c->runtimes.is_deaf || (fd != -ENOENT && fd != -ESRCH)))
        tell_unreadable(c, process->pid, -fd);
}

void arrivals_search(struct collector *c, struct process *process)
{
    process->code.has_signs = false;
    vec_each (mapping, &process->code.mappings) {
        const struct origin *origin = mapping->origin;
        struct runtime *r;
        if (origin && !strcmp(origin->path, RUNTIME_FILE_PATH))
            fetch_mirror(c, process, origin);
        else if (origin && code_map_is_jitdump(origin->path) && (r = runtime_of(c, process)))
            code_files_use_jitdump(&r->files, process, origin, &c->runtimes.earliest);
    }
}

void arrivals_close(struct runtimes *all)
{
    vec_each (arrival, &all->arrivals)
        mirror_reader_close(arrival->reader);
    vec_each (connection, &all->connections)
        close(*connection);
    vec_free(&all->arrivals);
    vec_free(&all->connections);
    if (all->listens)
        close(all->listener);
    all->listens = false;
}
