/* Making the mirror, telling a recorder of it, and fork. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "agent/runtime/runtime.h"
#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/descriptors.h"
#include "os/fork.h"

#define FILE_BYTES_MAX (UINT64_C(16) << 30)
#define FILE_BYTES_MIN (UINT64_C(8) << 20)

struct runtime_file *_Atomic mirror;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, runtime_subscriber) own_list;
static _Atomic uint32_t own_watchers;
static _Atomic bool tried;           /* to make a mirror */
static bool followed;                /* a recorder in another process watched the parent */
static struct checked_fd descriptor; /* the program may close it, as daemons do */
static void *beacon;
static bool seen_from_outside; /* of the PID namespace */
static __thread bool has_signed;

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

bool runtime_may_be_watched(void)
{
    const struct runtime_file *m = mirror;
    return m ? m->readers || own_watchers : own_watchers || !tried;
}

void runtime_wake_watchers(void)
{
    struct runtime_subscriber *watcher;
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    LIST_FOREACH (watcher, &own_list, link)
        watcher->notify(watcher);
    pthread_setcancelstate(cancellation, NULL);
}

static void *map_part(int fd, uint64_t offset, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    return memory == MAP_FAILED ? NULL : memory;
}

void *mirror_map(uint64_t offset, size_t size)
{
    int fd = checked_fd_get(&descriptor);
    if (fd >= 0)
        return map_part(fd, offset, size);
    munlock(mirror,
            RUNTIME_FILE_HEADER_BYTES); /* after mlockall(), all before the part would be filled */
    /* An old size of 0 maps the same file once more. */
    char *again = mremap(mirror, 0, offset + size, MREMAP_MAYMOVE);
    if (again == MAP_FAILED)
        return NULL;
    if (offset)
        munmap(again, offset);
    return again + offset;
}

void *ownperf_private_runtime_map(uint64_t offset, size_t size)
{
    return mirror_map(offset, size);
}

void mirror_sign_thread(void)
{
    if (has_signed || !(seen_from_outside || mirror->wants_thread_markers) || !mirror->readers)
        return;
    int saved = errno, fd = checked_fd_get(&descriptor);
    off_t offset = (off_t)(THREAD_MARKER_OFFSET + gettid() * THREAD_MARKER_STEP);
    void *sign =
        fd < 0 ? MAP_FAILED : mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, offset);
    if (sign != MAP_FAILED)
        munmap(sign, 1);
    has_signed = true;
    errno = saved;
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

static int make(bool expected)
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
    if (!send_to_recorder(fd) && !expected)
        m->readers &= ~READER_EXPECTED;
    /* Only executable mappings are announced to a recorder that has attached. This one lies past
     * the end of the file, so nothing can run there. */
    beacon = mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, (off_t)size);
    checked_fd_take(&descriptor, take_fd(fd));
    mirror = m;
    runtime_wake_watchers();
    return 0;
}

int mirror_open(void)
{
    if (mirror)
        return 0;
    int cancellation, saved = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    int err = make(own_watchers || followed);
    tried = true;
    pthread_setcancelstate(cancellation, NULL);
    errno = saved;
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

/* A child may run the code without ever calling us, so it gets its mirror at once. */
static void replace_parents(struct runtime_file *parents)
{
    munmap(beacon, 1);
    checked_fd_close(&descriptor);
    if (journal_pass_to_child(labels_forget_in_child(), mirror_open) == 0)
        labels_resume_in_child();
    munmap(parents, RUNTIME_FILE_HEADER_BYTES);
}

static void in_child(void)
{
    struct runtime_file *parents = atomic_exchange(&mirror, NULL);
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    followed = parents && parents->readers > own_watchers;
    seen_from_outside |= parents && parents->wants_thread_markers;
    own_watchers = 0;
    tried = false;
    has_signed = false;
    LIST_INIT(&own_list);
    requests_forget_in_child();
    if (parents)
        replace_parents(parents);
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(cancellation, NULL);
}

__attribute__((constructor(FORK_ORDER_CORE))) static void follow_forks(void)
{
    fork_follow(before_fork, after_fork, in_child);
}

void ownperf_private_runtime_subscribe(struct runtime_subscriber *watcher)
{
    RUNTIME_LOCKED();
    LIST_INSERT_HEAD(&own_list, watcher, link);
    own_watchers++;
}

void ownperf_private_runtime_unsubscribe(struct runtime_subscriber *watcher)
{
    RUNTIME_LOCKED();
    LIST_REMOVE(watcher, link);
    own_watchers--;
}

/* For a thread with a table of its own. The file is checked before it is really opened, since
 * opening another, such as a terminal, could have effects. */
static int open_from_programs_table(void)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor.fd);
    scoped_fd int handle = open(path, O_PATH | O_CLOEXEC);
    if (handle < 0)
        return errno == ENOENT ? -EBADF : -errno;
    if (checked_fd_get(&(struct checked_fd){handle, descriptor.device, descriptor.inode}) < 0)
        return -EBADF;
    snprintf(path, sizeof path, "/proc/thread-self/fd/%d", handle);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    return fd >= 0 ? fd : errno == ENOENT ? -EBADF : -errno;
}

int ownperf_private_runtime_open(void)
{
    if (!mirror)
        return -ENOENT;
    if (checked_fd_get(&descriptor) < 0)
        return open_from_programs_table();
    int fd = fcntl(descriptor.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return fd >= 0 ? fd : -errno;
}
