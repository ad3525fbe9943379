#include "agent/channel/channel.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/scope.h"
#include "os/clock.h"
#include "os/procfs.h"

enum {
    FILE_PATH_MAX = CHANNEL_PATH_MAX + 16,
    /* So much of a ring is reserved page by page, and then the rest at once. */
    GRADUAL_BYTES = 64 << 10,
    SPARE_TRIES = 3,
};

static int open_control_file(const char *folder)
{
    char path[FILE_PATH_MAX];
    strcpy(stpcpy(path, folder), "/" CHANNEL_CONTROL_FILE);
    return open(path, O_RDWR | O_CLOEXEC);
}

static bool collector_holds_lock(int control_fd)
{
    return flock(control_fd, LOCK_SH | LOCK_NB) != 0;
}

bool channel_collector_is_alive(const char *folder)
{
    scoped_fd int fd = open_control_file(folder);
    return fd >= 0 && collector_holds_lock(fd);
}

bool channel_file_may_reach(uint64_t size)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) || size <= limit.rlim_cur;
}

bool channel_join(struct channel *channel, const char *folder)
{
    struct stat st;
    if (strlen(folder) >= sizeof channel->folder)
        return false;
    scoped_fd int fd = open_control_file(folder);
    if (fd < 0 || fstat(fd, &st) || st.st_size != sizeof(struct channel_control))
        return false;

    struct channel_control *control =
        mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (control == MAP_FAILED)
        return false;
    if (control->magic != CHANNEL_MAGIC) {
        munmap(control, sizeof *control);
        return false;
    }
    strcpy(channel->folder, folder);
    channel->owner = st.st_uid;
    channel->control = control;
    return true;
}

enum collector_state channel_collector_state(const struct channel *channel)
{
    if (!channel->control || channel->control->stopped)
        return COLLECTOR_ENDED;
    /* Capabilities that open the folder now would not outlast exec. */
    uid_t user = geteuid();
    if (getuid() != user || (user && user != channel->owner))
        return COLLECTOR_UNREACHABLE;
    scoped_fd int fd = open_control_file(channel->folder);
    if (fd < 0)
        return errno == EMFILE ? COLLECTOR_LISTENING : COLLECTOR_UNREACHABLE;
    return collector_holds_lock(fd) ? COLLECTOR_LISTENING : COLLECTOR_ENDED;
}

static void own_file_path(const struct channel *channel, char path[FILE_PATH_MAX])
{
    channel_format_number(stpcpy(stpcpy(path, channel->folder), "/"), channel->number);
}

/* Beside perf events most processes write next to nothing. So the file system is asked for only a
 * ring's first page, until more is needed. Returns the size of the rest. */
static size_t reserved_later(const struct channel *channel, size_t ring_bytes)
{
    return channel->control->system_time_only ? ring_bytes - getpagesize() : 0;
}

static void publish_segment(struct channel *channel, struct segment *segment, size_t ring_bytes)
{
    uint32_t count = channel->ring_count;
    size_t page = getpagesize();
    segment->ring_bytes = ring_bytes;
    segment->magic = CHANNEL_MAGIC;
    if (count)
        channel->rings[count - 1].segment->has_next = true;
    channel->rings[count] =
        (struct channel_ring){segment,
                              {&segment->control, (uint8_t *)segment + page, ring_bytes},
                              reserved_later(channel, ring_bytes),
                              .generation = segment->generation};
    channel->file_size += page + ring_bytes;
    channel->ring_count = count + 1;
}

/* Returns 0 or an errno value. */
static int create_file(struct channel *channel)
{
    size_t ring_bytes = channel->control->ring_bytes, size = getpagesize() + ring_bytes;
    if (!channel_file_may_reach(size))
        return EFBIG;

    char path[FILE_PATH_MAX];
    own_file_path(channel, path);
    scoped_fd int fd = open(path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;
    /* With the space reserved, a full file system cannot fault the program. */
    size_t reserved = size - reserved_later(channel, ring_bytes);
    if (ftruncate(fd, (off_t)size) || TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, (off_t)reserved)))
        return errno;
    struct segment *segment = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (segment == MAP_FAILED)
        return errno;
    segment->pid_namespace = proc_own_pid_namespace();
    publish_segment(channel, segment, ring_bytes);
    return 0;
}

/* The spare is mapped before it is taken, so that a failure leaves it to others. */
static bool take_spare(struct channel *channel, _Atomic uint32_t *slot, uint32_t offer)
{
    char path[FILE_PATH_MAX];
    struct stat st;
    channel->number = offer - 1;
    own_file_path(channel, path);
    scoped_fd int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &st) || st.st_size <= getpagesize())
        return false;
    struct segment *segment = mmap(NULL, st.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (segment == MAP_FAILED)
        return false;

    size_t ring_bytes = st.st_size - getpagesize();
    if (segment->ring_bytes != ring_bytes || !atomic_compare_exchange_strong(slot, &offer, 0)) {
        munmap(segment, st.st_size);
        return false;
    }
    segment->pid_namespace = proc_own_pid_namespace();
    publish_segment(channel, segment, ring_bytes);
    return true;
}

static bool find_spare(struct channel *channel)
{
    for (unsigned i = 0, tries = 0; i < CHANNEL_SPARES && tries < SPARE_TRIES; i++) {
        _Atomic uint32_t *slot = &channel->control->spares[i];
        uint32_t offer = *slot;
        if (offer && take_spare(channel, slot, offer))
            return true;
        tries += offer != 0;
    }
    return false;
}

void channel_report_failure(struct channel_control *control, uint32_t pid, uint32_t parent,
                            const char name[NAME_SIZE], int error)
{
    uint32_t index = control->failure_count++;
    struct channel_failure *failure = &control->failures[index % CHANNEL_FAILURES];
    failure->pid = pid;
    failure->parent = parent;
    failure->error = error;
    memcpy(failure->name, name, NAME_SIZE);
    failure->number = index + 1;
}

bool channel_open(struct channel *channel)
{
    for (uint32_t i = atomic_exchange(&channel->ring_count, 0); i--;)
        munmap(channel->rings[i].segment, getpagesize() + channel->rings[i].ring.size);
    channel->file_size = 0;
    if (!channel->control->stopped && find_spare(channel))
        return true;
    if (channel_collector_state(channel) == COLLECTOR_ENDED)
        return false;

    channel->number = channel->control->channels++;
    int error = create_file(channel);
    if (error) {
        char name[NAME_SIZE] = "";
        prctl(PR_GET_NAME, name);
        channel_report_failure(channel->control, getpid(), getppid(), name, error);
    }
    return !error;
}

/* With an old size of 0, mremap() makes a second mapping of the same file. */
void *map_file_again(void *mapped, size_t offset, size_t size)
{
    char *again = mremap(mapped, 0, offset + size, MREMAP_MAYMOVE);
    if (again == MAP_FAILED)
        return NULL;
    if (offset)
        munmap(again, offset);
    return again + offset;
}

/* Have the kernel write to each page. On a full file system that fails with EFAULT, where a write
 * of our own would raise SIGBUS. */
static bool reserve_pages(uint8_t *memory, size_t size)
{
    for (size_t at = 0; at < size; at += getpagesize())
        if (syscall(SYS_getcpu, memory + at, NULL, NULL)) {
            madvise(memory, at, MADV_REMOVE); /* the program may need that room */
            return false;
        }
    return true;
}

/* False once the collector has passed the file on to another process. */
static bool is_still_ours(const struct channel_ring *ring)
{
    return ring->segment->generation == ring->generation;
}

/* It uses no descriptor, which another thread could close and get back for a file of its own. */
bool channel_grow(struct channel *channel, size_t ring_bytes)
{
    size_t page = getpagesize(), size = page + ring_bytes;
    if (!channel->ring_count || channel->ring_count == CHANNEL_RINGS_MAX ||
        !channel_file_may_reach(channel->file_size + size))
        return false;
    /* To make the file a spare, the collector raises the generation and then reads this flag. We
     * go in the other order, so at least one of us sees what the other has done. */
    channel->rings[0].segment->may_grow = true;
    if (!is_still_ours(&channel->rings[0]))
        return false;

    char path[FILE_PATH_MAX];
    own_file_path(channel, path);
    if (truncate(path, (off_t)(channel->file_size + size)))
        return false;
    const struct ring *last = &channel->rings[channel->ring_count - 1].ring;
    uint8_t *memory = map_file_again(last->data + last->size - page, page, size);
    if (memory && reserve_pages(memory, size - reserved_later(channel, ring_bytes))) {
        publish_segment(channel, (struct segment *)memory, ring_bytes);
        return true;
    }
    if (memory)
        munmap(memory, size);
    (void)!truncate(path, (off_t)channel->file_size);
    return false;
}

/* Reserve more of the ring, if a record of this size would reach into it. */
static bool is_reserved(struct channel_ring *ring, size_t bytes, bool may_reserve)
{
    size_t reserved = ring->ring.size - ring->unreserved;
    uint64_t end = ring->ring.control->head + record_size(bytes);
    if (!ring->unreserved || end <= reserved)
        return true;
    if (!may_reserve)
        return false;

    size_t more = ring->unreserved;
    if (end <= GRADUAL_BYTES)
        more = MIN(more, roundup(end - reserved, (size_t)getpagesize()));
    int saved = errno;
    if (!ring->is_refused && reserve_pages(ring->ring.data + reserved, more))
        ring->unreserved -= more;
    else
        ring->is_refused = true;
    errno = saved;
    return !ring->is_refused;
}

static struct channel_ring *claim(struct channel *channel, unsigned hint, size_t bytes,
                                  bool may_reserve)
{
    uint32_t count = atomic_load_explicit(&channel->ring_count, memory_order_acquire);
    for (uint32_t i = 0; i < count; i++) {
        struct channel_ring *ring = &channel->rings[(hint + i) % count];
        if (atomic_exchange_explicit(&ring->segment->claimed, true, memory_order_acquire))
            continue;
        if (is_still_ours(ring) && is_reserved(ring, bytes, may_reserve) &&
            ring_reserve(&ring->ring, bytes))
            return ring;
        channel_release(ring);
    }
    return NULL;
}

struct channel_ring *channel_claim(struct channel *channel, unsigned hint, size_t bytes)
{
    return claim(channel, hint, bytes, true);
}

struct channel_ring *channel_claim_quietly(struct channel *channel, unsigned hint, size_t bytes)
{
    return claim(channel, hint, bytes, false);
}

void channel_release(struct channel_ring *ring)
{
    atomic_store_explicit(&ring->segment->claimed, false, memory_order_release);
}

void channel_drop(struct channel *channel)
{
    if (channel->ring_count && is_still_ours(&channel->rings[0]))
        atomic_fetch_add_explicit(&channel->rings[0].segment->dropped, 1, memory_order_relaxed);
}

void channel_drop_message(struct channel *channel, const struct message *message)
{
    if (channel->ring_count && is_still_ours(&channel->rings[0]))
        channel->rings[0].segment->dropped_messages[message->extension][message->kind]++;
}

void channel_send(struct channel *channel, enum record_type type, const struct task_record *task,
                  const char *command)
{
    size_t size = sizeof *task + task->command_size;
    struct channel_ring *ring = channel_claim(channel, task->tid, size);
    /* Samples leave room for these records, so mostly the rings are just claimed for a moment. */
    for (int tries = 0; !ring && channel->ring_count && tries < 8; tries++) {
        sched_yield();
        ring = channel_claim(channel, task->tid, size);
    }
    if (!ring) {
        channel_drop(channel);
        return;
    }

    struct task_record *record = ring_reserve(&ring->ring, size);
    *record = *task;
    if (command)
        memcpy(record + 1, command, task->command_size);
    ring_commit(&ring->ring, &record->header, type, clock_now(), size);
    channel_release(ring);
}
