/* Reading on the on-cpu path.
 *
 * CPU time on this path can lag the kernel's figure by a few microseconds. In a VM it includes
 * time that the hypervisor took, which the accounting path may not. PR_TASK_PERF_EVENTS_DISABLE
 * hides switches from it, and no read can flag that, since the kernel changes nothing on an
 * event's page when it disables a clock. */
#include "agent/counters/on_cpu.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "agent/counters/accounting.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/machine.h"

enum {
    ANCHOR_TRIES = 3,
    ANCHOR_SLACK_NS = 5000
};

const struct perf_event_mmap_page *event_page_map(int fd)
{
    const struct perf_event_mmap_page *page =
        mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return NULL;
    (void)*(const volatile uint32_t *)&page->lock; /* take the fault now */
    return page;
}

void event_page_unmap(const struct perf_event_mmap_page *page)
{
    if (page)
        munmap((void *)page, getpagesize());
}

static int open_clock(struct event_fd *fd)
{
    struct perf_event_attr attr = {.size = sizeof attr,
                                   .type = PERF_TYPE_SOFTWARE,
                                   .config = PERF_COUNT_SW_TASK_CLOCK,
                                   .read_format = PERF_FORMAT_ID,
                                   .exclude_kernel = 1,
                                   .exclude_hv = 1};
    return event_fd_open(fd, &attr, 0, -1);
}

int on_cpu_open(struct on_cpu *watch, struct tick_rate ticks)
{
    *watch = (struct on_cpu){.ticks = ticks};
    int err = open_clock(&watch->fd);
    if (!err)
        watch->page = event_page_map(watch->fd.number);
    return err;
}

void on_cpu_close(struct on_cpu *watch, bool mapped)
{
    if (mapped)
        event_page_unmap(watch->page);
    event_fd_close(&watch->fd);
}

static long sleeps(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_nvcsw;
}

bool on_cpu_works(void)
{
    struct on_cpu watch;
    if (on_cpu_open(&watch, (struct tick_rate){0}))
        return false;
    uint32_t lock = on_cpu_lock(&watch);
    long before = sleeps();
    for (long ns = 20000; watch.page && sleeps() == before && ns < 20000000; ns *= 2)
        nanosleep(&(struct timespec){.tv_nsec = ns}, NULL);
    bool moved = on_cpu_lock(&watch) != lock;
    on_cpu_close(&watch, true);
    return moved;
}

/* The counter may be read, and keeps one rate through idle states and changes of frequency. */
static bool ticks_are_steady(void)
{
#ifdef __x86_64__
    int mode = PR_TSC_ENABLE;
    prctl(PR_GET_TSC, &mode);
    unsigned unused, power = 0;
    __get_cpuid(0x80000007, &unused, &unused, &unused, &power);
    char source[64] = "";
    machine_read(MACHINE_CLOCK_SOURCE, source, sizeof source);
    return mode == PR_TSC_ENABLE &&
           (power >> 8 & 1 || strstr(source, "tsc") || strstr(source, "kvm-clock"));
#else
    return true;
#endif
}

struct instant {
    uint64_t tick, raw_ns;
};

/* Both clocks at once: the tightest of a few tries, since an interrupt can come between. */
static struct instant now(void)
{
    struct instant best = {0};
    uint64_t tightest = UINT64_MAX;
    for (int i = 0; i < 3; i++) {
        ownperf_inline_fence();
        uint64_t before = ownperf_inline_ticks(), raw_ns = clock_now();
        ownperf_inline_fence();
        uint64_t width = ownperf_inline_ticks() - before;
        if (width < tightest) {
            tightest = width;
            best = (struct instant){before + width / 2, raw_ns};
        }
    }
    return best;
}

/* The span is capped so that it fits a slot, and so that ticks times rate fits 64 bits. */
static struct tick_rate rate_of(uint64_t ns, uint64_t ticks)
{
    uint64_t rate = ticks ? ((unsigned __int128)ns << 32) / ticks : 0;
    return (struct tick_rate){rate,
                              rate ? MIN(MIN(ticks, UINT32_MAX), (NS_PER_S << 32) / rate) : 0};
}

struct tick_rate on_cpu_measure_ticks(void)
{
    if (!ticks_are_steady())
        return (struct tick_rate){0};
    /* Two CPUs' counters may differ, so a measurement counts only if it saw no switch. */
    for (int tries = 0; tries < 100; tries++) {
        struct rusage before, after;
        getrusage(RUSAGE_THREAD, &before);
        struct instant start = now(), end = start;
        while (end.raw_ns && end.raw_ns - start.raw_ns < NS_PER_MS / 10)
            end = now();
        getrusage(RUSAGE_THREAD, &after);
        if (before.ru_nivcsw == after.ru_nivcsw)
            return rate_of(end.raw_ns - start.raw_ns, end.tick - start.tick);
    }
    return (struct tick_rate){0};
}

/* Ordering: a handler that interrupts this finds the slot switched off. */
static void fill(const struct on_cpu *watch, struct ownperf_inline_slot *slot, uint32_t lock,
                 uint64_t value, struct tick_rate ticks, uint64_t since)
{
    slot->switches = NULL;
    OWNPERF_BARRIER();
    slot->seen = lock;
    slot->base = value;
    slot->since = since;
    slot->rate = ticks.rate;
    slot->span = ticks.span;
    OWNPERF_BARRIER();
    slot->switches = watch->page ? &watch->page->lock : NULL;
}

void on_cpu_hold(const struct on_cpu *watch, struct ownperf_inline_slot *slot, uint32_t lock,
                 uint64_t value)
{
    fill(watch, slot, lock, value, (struct tick_rate){0}, 0);
}

static int ask_kernel(const struct on_cpu *watch, uint64_t *clock)
{
    uint64_t value_and_id[2] = {0};
    int err = event_fd_read(&watch->fd, value_and_id, COUNT_OF(value_and_id), 1);
    *clock = watch->carried + value_and_id[0];
    return err;
}

/* The mapping has kept the first event counting. To add the new one, the kernel takes the thread's
 * clocks off and puts them on again, which writes the first one's count to its page. */
static __attribute__((cold)) int replace_clock(struct on_cpu *watch, uint64_t last)
{
    int saved = errno;
    struct event_fd fd;
    uint32_t lock = on_cpu_lock(watch);
    int err = open_clock(&fd);
    errno = saved;
    if (err)
        return err;
    bool is_current = on_cpu_lock(watch) != lock;
    watch->carried = is_current ? (uint64_t) * (const volatile __s64 *)&watch->page->offset : last;
    watch->flags = is_current ? 0 : OWNPERF_GAP;
    OWNPERF_BARRIER();
    watch->fd = fd;
    return 0;
}

/* With no switch since the anchor, move it up by the raw clock, which needs no system call. The
 * stretch that has passed also measures the rate better, so the next can be longer. */
static bool advance(struct on_cpu *watch)
{
    if (!watch->anchored || on_cpu_lock(watch) != watch->lock)
        return false;
    struct instant at = now();
    if (on_cpu_lock(watch) != watch->lock)
        return false;
    uint64_t ns = at.raw_ns - watch->raw_ns, ticks = at.tick - watch->tick;
    if (ticks >= watch->ticks.span && ns)
        watch->ticks = rate_of(ns, ticks);
    watch->clock += ns;
    watch->tick = at.tick;
    watch->raw_ns = at.raw_ns;
    return true;
}

/* Time that passes between the kernel's reading and ours is lost until the next switch, so a
 * reading that an interrupt drew out is taken again. */
static int anchor(struct on_cpu *watch)
{
    watch->anchored = false;
    for (int tries = 0; tries < ANCHOR_TRIES; tries++) {
        watch->lock = on_cpu_lock(watch);
        uint64_t before = clock_now();
        int err = ask_kernel(watch, &watch->clock);
        if (err)
            return err;
        struct instant at = now();
        watch->tick = at.tick;
        watch->raw_ns = at.raw_ns;
        if (at.raw_ns - before < ANCHOR_SLACK_NS)
            break;
    }
    watch->anchored = true;
    return 0;
}

static int read_clock(struct on_cpu *watch, bool refill, uint64_t *clock)
{
    if (!refill)
        return ask_kernel(watch, clock);
    int err = advance(watch) ? 0 : anchor(watch);
    *clock = watch->clock;
    return err;
}

int on_cpu_clock(struct on_cpu *watch, struct ownperf_inline_slot *slot, bool nested,
                 uint64_t *value)
{
    uint64_t clock = 0;
    bool refill = !nested && watch->page && watch->ticks.rate;
    int err = read_clock(watch, refill, &clock);
    if (err == -EBADF && nested) {
        *value = slot->last;
        return OWNPERF_GAP;
    }
    if (err == -EBADF && !(err = replace_clock(watch, slot->last)))
        err = read_clock(watch, refill, &clock);
    if (err)
        return err;
    clock = MAX(clock, slot->last);
    /* An inline read has no flags to return. */
    if (refill && !watch->flags)
        fill(watch, slot, watch->lock, clock, watch->ticks, watch->tick);
    *value = slot->last = clock;
    return watch->flags;
}
