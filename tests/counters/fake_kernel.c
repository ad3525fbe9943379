#include "counters/fake_kernel.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "counters/work.h"

enum {
    FDS = 64,
    READS = 64
};

bool fake_refuses_pmu_in_config, fake_needs_exclude_guest;
uint32_t fake_running_type;
static struct fake_event events[FDS];

int __real_sys_open(const char *path);
int __wrap_sys_open(const char *path);
int __wrap_sys_perf_event_open(struct perf_event_attr *attr, pid_t pid, int cpu, int leader);

int __wrap_sys_open(const char *path)
{
    char moved[PATH_MAX];
    snprintf(moved, sizeof moved, "%s%s", getenv("SYSFS_PATH"), path + strlen("/sys"));
    return __real_sys_open(strncmp(path, "/sys/", 5) ? path : moved);
}

static bool is_open(int fd)
{
    return events[fd].page && fcntl(fd, F_GET_SEALS) >= 0;
}

struct fake_event *fake_find(uint32_t type, uint64_t config)
{
    for (int fd = 0; fd < FDS; fd++)
        if (is_open(fd) && events[fd].attr.type == type && events[fd].attr.config == config)
            return &events[fd];
    FAIL("no event %u:%#llx is open", type, (unsigned long long)config);
}

static size_t publish_group(int leader)
{
    const struct fake_event *first = &events[leader];
    bool as_group = first->attr.read_format & PERF_FORMAT_GROUP;
    uint64_t words[3 + 2 * FDS] = {as_group ? 0 : first->count}, *at = words + 1;
    if (first->attr.read_format & PERF_FORMAT_TOTAL_TIME_ENABLED) {
        *at++ = first->enabled;
        *at++ = first->running;
    }
    for (int fd = leader; fd < FDS; fd++) {
        if (!is_open(fd) || events[fd].leader != leader)
            continue;
        if (as_group) {
            words[0]++;
            *at++ = events[fd].count;
        }
        *at++ = events[fd].id;
    }
    size_t size = (at - words) * sizeof *words;
    size_t reads = (lseek(leader, 0, SEEK_CUR) - getpagesize()) / size;
    for (size_t i = 0; i < READS; i++)
        CHECK(pwrite(leader, words, size, getpagesize() + i * size) == (ssize_t)size);
    lseek(leader, getpagesize(), SEEK_SET);
    return reads;
}

size_t fake_publish(void)
{
    size_t reads = 0;
    for (int fd = 0; fd < FDS; fd++)
        if (is_open(fd) && events[fd].leader == fd)
            reads += publish_group(fd);
    return reads;
}

static uint32_t pmu_of(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_HARDWARE ? attr->config >> 32 ?: PERF_TYPE_RAW : attr->type;
}

static bool is_metric(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_RAW && (attr->config & 0xf0ff) == 0x8000;
}

/* The rules of the real kernel for groups. */
static int check_open(const struct perf_event_attr *attr, int leader)
{
    bool hardware = attr->type != PERF_TYPE_SOFTWARE;
    if (fake_refuses_pmu_in_config && attr->type == PERF_TYPE_HARDWARE && attr->config >> 32)
        return -ENOENT;
    if (fake_needs_exclude_guest && hardware && !attr->exclude_guest)
        return -EOPNOTSUPP;
    if (is_metric(attr) && (leader < 0 || events[leader].attr.config != 0x400))
        return -EINVAL;
    if (leader >= 0 && hardware &&
        (pmu_of(attr) != pmu_of(&events[leader].attr) || events[leader].members == FAKE_COUNTERS))
        return -EINVAL;
    return 0;
}

int __wrap_sys_perf_event_open(struct perf_event_attr *attr, pid_t pid, int cpu, int leader)
{
    CHECK(pid == 0 && cpu == -1);
    int err = check_open(attr, leader);
    if (err)
        return err;
    int fd = memfd_create("event", 0);
    CHECK(fd >= 0 && fd < FDS && !ftruncate(fd, getpagesize()));
    bool core = attr->type != PERF_TYPE_SOFTWARE;
    bool running = !core || !fake_running_type || pmu_of(attr) == fake_running_type;
    struct fake_event *event = &events[fd];
    *event = (struct fake_event){*attr, NULL, leader < 0 ? fd : leader, 0, 0, 100, running * 100L};
    static uint64_t last_id;
    event->id = ++last_id;
    events[event->leader].members++;
    event->page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    *event->page = (struct perf_event_mmap_page){.index = core && running ? FAKE_INDEX + 1 : 0,
                                                 .time_enabled = event->enabled,
                                                 .time_running = event->running,
                                                 .cap_user_rdpmc = core,
                                                 .pmc_width = 48};
    /* As x86_pmu_event_idx(): a metric's page names PERF_METRICS, which packs four ratios. */
    if (is_metric(attr) && running)
        event->page->index = FAKE_METRICS_INDEX + 1;
    lseek(fd, getpagesize(), SEEK_SET);
    fake_publish();
    return fd;
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    uint64_t *id = va_arg(arguments, uint64_t *);
    va_end(arguments);
    if (request == PERF_EVENT_IOC_ID)
        *id = events[fd].id;
    else
        CHECK(request == PERF_EVENT_IOC_ENABLE && events[fd].leader == fd);
    return 0;
}
