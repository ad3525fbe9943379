#include "counters/leader/counters.h"

#include <bpf/bpf.h>
#include <string.h>

#include "base/scope.h"
#include "counters/vendor.h"
#include "os/cpus.h"
#include "os/sys.h"

_Static_assert(SHARED_COUNTERS == (int)OWNPERF_SHARED_COUNTERS_MAX, "the public limit");

static int publish(struct counters *counters, const struct named_event *event,
                   struct shared_header *header)
{
    if (shared_event_find(header, event))
        return 0;
    unsigned value = shared_event_kind(event);
    if (value == VALUE_COUNTERS) {
        if (counters->count == SHARED_COUNTERS)
            return fail_event(event, E2BIG,
                              "a leader has at most %d events besides CPU time and switches.",
                              SHARED_COUNTERS);
        value += counters->count;
        counters->perf[counters->count++] = event;
    }
    struct shared_event *shared = &header->events[header->event_count++];
    *shared = (struct shared_event){.key = shared_event_key(event),
                                    .value = value,
                                    .some_cores = event->some_cores,
                                    .scale = event->scale};
    strcpy(shared->unit, event->unit);
    strcpy(shared->name, event->name);
    return 0;
}

/* On any kind of core. */
static bool is_top_down(const struct named_event *event)
{
    for (const struct encoding *on = event->on; on < event->on + event->count; on++)
        if (encoding_is_metric(on) || encoding_is_slots(on))
            return true;
    return false;
}

int counters_choose(struct counters *counters, const char *list, struct shared_header *header)
{
    int err = event_parse_list(list, &vendor_names, &counters->named, &counters->named_count);
    for (size_t i = 0; !err && i < counters->named_count; i++) {
        const struct named_event *event = &counters->named[i];
        if (is_top_down(event))
            return fail_event(event, EINVAL,
                              "top-down events cannot be shared, since the kernel derives them "
                              "for a whole group. Count them privately.");
        err = event_check_modes(event) ?: publish(counters, event, header);
    }
    return err;
}

/* NULL if that kind of core lacks the event. */
static const struct encoding *encoding_on(const struct named_event *event, size_t cpu)
{
    cpu_set_t cpus;
    for (const struct encoding *on = event->on; on < event->on + event->count; on++)
        if ((event->count == 1 && !event->some_cores) || !*on->pmu.cpus ||
            (cpus_parse(on->pmu.cpus, &cpus) && CPU_ISSET(cpu, &cpus)))
            return on;
    return NULL;
}

/* Let readers follow a hardware counter through the running slice. */
static void offer_register(const struct program *program, size_t cpu, size_t counter, int fd)
{
#ifdef __x86_64__
    if (program_run(program, ANY_CPU, COMMAND_FOLLOW, cpu, counter, fd) > 0)
        program->cpus[cpu].registers |= 1U << counter;
#else
    (void)program, (void)cpu, (void)counter, (void)fd;
#endif
}

/* Pinned, so that it never takes turns. The program's table keeps it open. Sets no message. */
static int open_one(const struct counters *counters, const struct program *program, size_t cpu,
                    size_t counter)
{
    const struct encoding *encoding = encoding_on(counters->perf[counter], cpu);
    if (!encoding)
        return 0;
    struct perf_event_attr attr = encoding->attr;
    attr.pinned = 1;
    scoped_fd int fd = sys_perf_event_open(&attr, -1, (int)cpu, -1);
    uint64_t count;
    if (fd < 0)
        return fd;
    if (read(fd, &count, sizeof count) != sizeof count)
        return -ENOSPC;
    if (encoding->pmu.core)
        offer_register(program, cpu, counter, fd);
    uint32_t index = cpu * counters->count + counter;
    return bpf_map_update_elem(program->counters, &index, &fd, BPF_ANY);
}

static int open_everywhere(const struct counters *counters, const struct program *program,
                           size_t counter)
{
    cpu_set_t online;
    cpus_online(&online);
    for (size_t cpu = 0; cpu < program->cpu_count; cpu++) {
        int err = CPU_ISSET(cpu, &online) ? open_one(counters, program, cpu, counter) : 0;
        if (err == -ENOSPC)
            return fail_event(counters->perf[counter], ENOSPC,
                              "with the events before it, that is too many for the PMU of CPU %zu, "
                              "and shared counters never take turns. Count fewer, or free one "
                              "with `sysctl kernel.nmi_watchdog=0`.",
                              cpu);
        if (err && err != -ENODEV) /* which says that it has just gone off line */
            return event_explain(counters->perf[counter], err);
    }
    return 0;
}

int counters_open(struct counters *counters, const struct program *program,
                  struct shared_header *header)
{
    struct named_event delay;
    int err = event_parse(DELAY_NAME, NULL, &delay);
    if (!err && program->kernel & KERNEL_HAS_DELAY)
        err = publish(counters, &delay, header);
    else if (!err && shared_event_find(header, &delay))
        err = fail_event(&delay, ENOENT, "this kernel was built without CONFIG_SCHED_INFO.");
    header->delay_lags = !(program->kernel & KERNEL_HAS_QUEUE_CLOCK);

    for (size_t i = 0; !err && i < counters->count; i++) {
        err = event_probe(&counters->named[counters->perf[i] - counters->named]);
        if (!err)
            err = open_everywhere(counters, program, i);
    }
    return err;
}

void counters_reopen_stopped(const struct counters *counters, const struct program *program)
{
    cpu_set_t online;
    uint32_t all = (1U << counters->count) - 1;
    bool listed = false;
    for (size_t cpu = 0; cpu < program->cpu_count; cpu++) {
        uint32_t stopped = all & ~__atomic_load_n(&program->cpus[cpu].working, __ATOMIC_RELAXED);
        if (stopped && !listed)
            cpus_online(&online);
        listed |= stopped;
        bool opened = false;
        for (size_t i = 0; i < counters->count; i++)
            if (stopped >> i & 1 && CPU_ISSET(cpu, &online) && encoding_on(counters->perf[i], cpu))
                opened |= !open_one(counters, program, cpu, i);
        /* The program must start from the new events before we look at `working` again. */
        if (opened)
            program_run(program, (int)cpu, COMMAND_SETTLE, 0, 0, 0);
    }
}
