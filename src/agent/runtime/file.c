/* Making the runtime file, sending it to a recorder, and replacing it after fork(). */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "agent/channel/channel.h"
#include "agent/runtime/runtime.h"
#include "agent/signal_safety.h"
#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/descriptors.h"
#include "os/fork.h"
#include "os/procfs.h"

#define FILE_BYTES_MAX (UINT64_C(16) << 30)
#define FILE_BYTES_MIN (UINT64_C(8) << 20)

struct runtime_file *_Atomic runtime_file;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, runtime_subscriber) subscribers;
static _Atomic uint32_t subscriber_count;
static _Atomic bool has_tried;       /* to make the file */
static bool parent_had_recorder;     /* in another process, which will want ours too */
static struct checked_fd descriptor; /* the program may close it, as daemons do */
static void *file_marker;            /* see make() */
static bool seen_from_outside;       /* by a recorder outside the PID namespace */
static __thread bool has_marked_thread;

int runtime_lock(void)
{
    pthread_mutex_lock(&lock);
    return 0;
}

void runtime_unlock(const int *guard)
{
    (void)guard;
    pthread_mutex_unlock(&lock);
}

bool runtime_may_have_readers(void)
{
    const struct runtime_file *m = runtime_file;
    return m ? m->readers || subscriber_count : subscriber_count || !has_tried;
}

void runtime_notify_subscribers(void)
{
    struct runtime_subscriber *subscriber;
    DEFER_CANCELLATION;
    LIST_FOREACH (subscriber, &subscribers, link)
        subscriber->notify(subscriber);
}

static void *map_part(int fd, uint64_t offset, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    return memory == MAP_FAILED ? NULL : memory;
}

void *runtime_file_map(uint64_t offset, size_t size)
{
    int fd = checked_fd_get(&descriptor);
    if (fd >= 0)
        return map_part(fd, offset, size);
    /* After mlockall(), all that lies before the part would be filled with pages. */
    munlock(runtime_file, RUNTIME_FILE_HEADER_BYTES);
    return map_file_again(runtime_file, offset, size);
}

void *ownperf_private_runtime_map(uint64_t offset, size_t size)
{
    return runtime_file_map(offset, size);
}

void runtime_mark_thread(void)
{
    if (has_marked_thread || !(seen_from_outside || runtime_file->wants_thread_markers) ||
        !runtime_file->readers)
        return;
    KEEP_ERRNO;
    int fd = checked_fd_get(&descriptor);
    off_t offset = (off_t)(THREAD_MARKER_OFFSET + gettid() * THREAD_MARKER_STEP);
    void *marker =
        fd < 0 ? MAP_FAILED : mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, offset);
    if (marker != MAP_FAILED)
        munmap(marker, 1);
    has_marked_thread = true;
}

/* Anyone can take the socket's name once the recorder has gone. */
static bool is_trusted(int connection)
{
    struct ucred peer;
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) ||
        (peer.uid != 0 && peer.uid != geteuid()))
        return false;
    seen_from_outside |= !peer.pid;
    return true;
}

static bool send_to(const char *name, int fd)
{
    struct sockaddr_un address = {AF_UNIX};
    if (!name || strlen(name) + 1 >= sizeof address.sun_path)
        return false;
    socklen_t length = stpcpy(address.sun_path + 1, name) - (char *)&address;
    scoped_fd int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (connect(connection, (struct sockaddr *)&address, length) || !is_trusted(connection))
        return false;

    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    return sendmsg(connection, &message, MSG_NOSIGNAL) == 1;
}

static bool send_to_recorder(int fd)
{
    char own[32], parents[32];
    runtime_socket_name(own, getpid());
    runtime_socket_name(parents, getppid());
    return send_to(secure_getenv(RUNTIME_SOCKET_VARIABLE), fd) || send_to(own, fd) ||
           send_to(parents, fd);
}

/* Growing a file past the process's limit would raise SIGXFSZ. */
static uint64_t choose_size(void)
{
    struct rlimit limit = {.rlim_cur = FILE_BYTES_MAX};
    getrlimit(RLIMIT_FSIZE, &limit);
    return MIN(limit.rlim_cur, FILE_BYTES_MAX) / FILE_BYTES_MIN * FILE_BYTES_MIN;
}

/* Sealed, so that a reader's mapping cannot fault. */
static int make_file(uint64_t size)
{
    scoped_fd int fd = memfd_create(RUNTIME_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK))
        return -1;
    return fd > STDERR_FILENO ? take_fd(fd) : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

static int fill(struct runtime_file *m, int fd, uint64_t size)
{
    m->created = clock_now();
    m->journal_bytes = size / 8;
    m->journals_offset = size - 2 * m->journal_bytes;
    m->pid = getpid();
    m->magic = RUNTIME_FILE_MAGIC;
    return journal_open(m, map_part(fd, m->journals_offset, RUNTIME_FILE_HEADER_BYTES),
                        map_part(fd, size - m->journal_bytes, RUNTIME_FILE_HEADER_BYTES),
                        RUNTIME_FILE_HEADER_BYTES);
}

static int make(bool expects_reader)
{
    uint64_t size = choose_size();
    if (!size)
        return fail(EFBIG, "cannot share code and labels with a profiler: raise `ulimit -f` to 8M");
    scoped_fd int fd = make_file(size);
    struct runtime_file *m = fd < 0 ? NULL : map_part(fd, 0, RUNTIME_FILE_HEADER_BYTES);
    if (!m)
        return fail_errno("cannot make the memory that shares code and labels with a profiler");
    int err = fill(m, fd, size);
    if (err) {
        munmap(m, RUNTIME_FILE_HEADER_BYTES);
        return err;
    }

    /* Set first, since the recorder may clear it at once. */
    m->readers = READER_EXPECTED;
    if (!send_to_recorder(fd) && !expects_reader)
        m->readers &= ~READER_EXPECTED;
    /* A recorder that has attached hears only of executable mappings, so we make one for it to find
     * the file by. It lies past the end of the file, so nothing can run there. */
    file_marker = mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, (off_t)size);
    checked_fd_take(&descriptor, take_fd(fd));
    runtime_file = m;
    runtime_notify_subscribers();
    return 0;
}

int runtime_file_open(void)
{
    if (runtime_file)
        return 0;
    KEEP_ERRNO;
    DEFER_CANCELLATION;
    int err = make(subscriber_count || parent_had_recorder);
    has_tried = true;
    return err;
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    journal_before_fork();
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
}

/* A child may run the code without ever calling us, so it gets its runtime file at once. */
static void replace_parents_file(struct runtime_file *parents)
{
    munmap(file_marker, 1);
    checked_fd_close(&descriptor);
    if (journal_pass_to_child(labels_forget_in_child(), runtime_file_open) == 0)
        labels_resume_in_child();
    munmap(parents, RUNTIME_FILE_HEADER_BYTES);
}

static void in_child(void)
{
    struct runtime_file *parents = atomic_exchange(&runtime_file, NULL);
    DEFER_CANCELLATION;
    parent_had_recorder = parents && parents->readers > subscriber_count;
    seen_from_outside |= parents && parents->wants_thread_markers;
    subscriber_count = 0;
    has_tried = false;
    has_marked_thread = false;
    LIST_INIT(&subscribers);
    requests_forget_in_child();
    if (parents)
        replace_parents_file(parents);
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor(FORK_ORDER_CORE))) static void follow_forks(void)
{
    fork_follow(before_fork, after_fork, in_child);
}

void ownperf_private_runtime_subscribe(struct runtime_subscriber *subscriber)
{
    RUNTIME_LOCKED();
    LIST_INSERT_HEAD(&subscribers, subscriber, link);
    subscriber_count++;
}

void ownperf_private_runtime_unsubscribe(struct runtime_subscriber *subscriber)
{
    RUNTIME_LOCKED();
    LIST_REMOVE(subscriber, link);
    subscriber_count--;
}

/* For a thread with a descriptor table of its own. The file is checked before it is really opened,
 * since opening another, such as a terminal, could have effects. */
static int open_from_programs_table(void)
{
    char path[PROC_PATH_MAX];
    scoped_fd int handle =
        open(proc_descriptor_path(path, PROC_SELF, descriptor.fd), O_PATH | O_CLOEXEC);
    if (handle < 0)
        return errno == ENOENT ? -EBADF : -errno;
    if (checked_fd_get(&(struct checked_fd){handle, descriptor.device, descriptor.inode}) < 0)
        return -EBADF;
    int fd = open(proc_descriptor_path(path, PROC_THREAD_SELF, handle), O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? -EBADF : -errno;
    return fd;
}

int ownperf_private_runtime_open(void)
{
    if (!runtime_file)
        return -ENOENT;
    if (checked_fd_get(&descriptor) < 0)
        return open_from_programs_table();
    int fd = fcntl(descriptor.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return fd >= 0 ? fd : -errno;
}
