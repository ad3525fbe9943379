/* The system layer of a machine with Intel PT, for the linker's --wrap. Files that $FAKE_MACHINE
 * has replace those of /proc and /sys, and all other events are real. */
#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pt/driver.h"
#include "support/check.h"

enum {
    FDS = 8192,
    AREAS = 2 * FDS,
    /* cyc, mtc, tsc, noretcomp, mtc_period */
    CONFIG_KNOWN = 1 << 1 | 1 << 9 | 1 << 10 | 1 << 11 | 15 << 14,
    MTC_PERIODS = 0x249,
};

static uint32_t tid_by_fd[FDS], watermark_by_fd[FDS], mtc_period;

/* With $FAKE_CHARGES, each area holds a real ring of its size, so the real memlock limit applies.
 */
static struct area {
    void *memory, *charge;
    size_t size;
    uint32_t tid;
} areas[AREAS];

int __real_sys_open(const char *path);
int __real_sys_perf_event_open(struct perf_event_attr *attr, pid_t pid, int cpu, int leader);
int __wrap_sys_open(const char *path);
int __wrap_sys_perf_event_open(struct perf_event_attr *attr, pid_t pid, int cpu, int leader);
int __wrap_sys_perf_map(int fd, size_t size, off_t offset, void **memory);
void __wrap_sys_perf_unmap(void *memory, size_t size);
int __wrap_sys_perf_control(int fd, unsigned long request);

int __wrap_sys_open(const char *path)
{
    char moved[4096];
    snprintf(moved, sizeof moved, "%s%s", getenv("FAKE_MACHINE"), path);
    struct stat st;
    return __real_sys_open(!stat(moved, &st) && S_ISREG(st.st_mode) ? moved : path);
}

int __wrap_sys_perf_event_open(struct perf_event_attr *attr, pid_t pid, int cpu, int leader)
{
    if (attr->type != FAKE_TYPE)
        return __real_sys_perf_event_open(attr, pid, cpu, leader);
    if (attr->config & ~(uint64_t)CONFIG_KNOWN || attr->use_clockid || attr->inherit)
        return -EINVAL;
    /* What the stand-in's records and packets take for granted. */
    CHECK(cpu == -1 && leader == -1 && attr->disabled);
    CHECK(attr->aux_watermark % FAKE_PAGE == 0 &&
          !(attr->aux_watermark & (attr->aux_watermark - 1)));
    CHECK(attr->exclude_user && !attr->exclude_kernel && (attr->config | 15 << 14) == CONFIG_KNOWN);
    mtc_period = attr->config >> 14 & 15;
    CHECK(MTC_PERIODS >> mtc_period & 1);
    CHECK(attr->sample_id_all && attr->sample_type == PERF_SAMPLE_TIME);

    char path[4096];
    uint32_t tid = pid ?: gettid();
    CHECK(!mkfifo(fake_path(tid, ".wake", path), 0666) || errno == EEXIST);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    CHECK(fd < FDS);
    tid_by_fd[fd] = tid;
    watermark_by_fd[fd] = attr->aux_watermark;
    return fd;
}

static int charge(struct area *area)
{
    struct perf_event_attr attr = {PERF_TYPE_SOFTWARE, sizeof attr, PERF_COUNT_SW_DUMMY,
                                   .exclude_kernel = 1};
    int fd = __real_sys_perf_event_open(&attr, 0, -1, -1);
    if (fd == -EACCES || fd == -EPERM || fd == -ENOSYS)
        SKIP("perf events are denied");
    CHECK(fd >= 0);
    area->size += FAKE_PAGE * !(area->size & (area->size - 1));
    area->charge = mmap(NULL, area->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    int err = area->charge == MAP_FAILED ? -errno : 0;
    close(fd);
    return err;
}

/* perf_mmap(): the header and the records first, and then the area that the header describes. */
static int check_mapping(int file, size_t size, off_t offset)
{
    struct fake_event e = {0};
    struct perf_event_mmap_page page = {0};
    size_t pages = size / FAKE_PAGE - !offset;
    if (size % FAKE_PAGE || pages & (pages - 1))
        return -EINVAL;
    if (!offset)
        return 0;
    if (pread(file, &e, sizeof e, 0) <= 0 || pread(file, &page, sizeof page, FAKE_PAGE) <= 0)
        return -EINVAL;
    return pages < 2 || page.aux_size != size || page.aux_offset != (uint64_t)offset ||
                   page.aux_offset != FAKE_PAGE + e.data_size
               ? -EINVAL
               : 0;
}

static void set_up(struct fake_event *e, uint32_t tid, size_t data_size)
{
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&e->lock, &shared);
    e->tid = tid;
    e->data_size = data_size;
    *fake_page(e) = (struct perf_event_mmap_page){
        .cap_user_time_zero = 1, .time_mult = 1, .time_shift = 1, .time_zero = 123456789};
}

int __wrap_sys_perf_map(int fd, size_t size, off_t offset, void **memory)
{
    char path[4096];
    struct area area = {.size = size, .tid = tid_by_fd[fd]}, *slot = areas;
    if (!offset)
        unlink(fake_path(area.tid, "", path));
    int file = open(fake_path(area.tid, "", path), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0)
        return -errno;
    int err = check_mapping(file, size, offset) ?: getenv("FAKE_CHARGES") ? charge(&area) : 0;
    if (!err) {
        CHECK(!ftruncate(file, FAKE_PAGE + offset + (off_t)size));
        struct fake_event *e =
            mmap(NULL, 2 * FAKE_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        *memory = area.memory =
            mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, FAKE_PAGE + offset);
        CHECK(e != MAP_FAILED && *memory != MAP_FAILED);
        e->watermark = watermark_by_fd[fd] ?: size / 2;
        e->mtc_period = mtc_period;
        if (offset)
            e->aux_size = size;
        else
            set_up(e, area.tid, size - FAKE_PAGE);
        munmap(e, 2 * FAKE_PAGE);
        while (slot->memory)
            CHECK(++slot < areas + AREAS);
        *slot = area;
    }
    close(file);
    return err;
}

void __wrap_sys_perf_unmap(void *memory, size_t size)
{
    char path[4096];
    struct area *area = areas;
    while (area->memory != memory)
        CHECK(++area < areas + AREAS);
    unlink(fake_path(area->tid, "", path));
    munmap(memory, size);
    if (area->charge)
        munmap(area->charge, area->size);
    *area = (struct area){0};
}

int __wrap_sys_perf_control(int fd, unsigned long request)
{
    struct fake_event *e = fake_find(tid_by_fd[fd]);
    CHECK(e && (request == PERF_EVENT_IOC_ENABLE || request == PERF_EVENT_IOC_DISABLE));
    fake_lock(e);
    fake_enable(e, request == PERF_EVENT_IOC_ENABLE);
    fake_unlock(e);
    munmap(e, 2 * FAKE_PAGE + e->data_size + e->aux_size);
    return 0;
}
