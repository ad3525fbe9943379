/* The time that a process used after its threads' clocks were last read is shown as system time as
 * far as the kernel's count proves that, and no further. */
#include "support/stand_in.h"

#define MS(count) ((count)*NS_PER_MS)

/* The process runs for 200 ms in two threads, of which samples in user mode cover 20 ms. */
struct scene {
    uint64_t system_time;    /* by the kernel's count */
    uint64_t system_sampled; /* by a timer */
    bool is_reaped_first;    /* so that only its parent's wait tells of its time */
    bool has_lost_samples, samples_kernel;
};

static struct scene scene;

static bool process_times(const struct system *self, uint32_t pid, struct proc_times *times)
{
    (void)self, (void)pid;
    *times = (struct proc_times){.own = {MS(200), scene.system_time}};
    return !scene.is_reaped_first;
}

static void check(struct scene given, uint64_t system_time, uint64_t not_sampled)
{
    static const struct system system = {.process_times = process_times};
    struct collector *c = collector_new();
    struct tasks *tasks = &c->tasks;
    scene = given;
    begin_with_system(c, &system);
    coverage_start(c, &(struct coverage_options){.period = MS(1)});
    tasks->reported = REPORTS_THREADS | REPORTS_MAPPINGS;
    tasks->coverage.skips_system_time = !scene.samples_kernel;

    struct process *process = tasks_fork(tasks, 100, 0);
    tasks_thread(tasks, process, 100);
    coverage_count(tasks, tasks_thread(tasks, process, 101), MS(20) + scene.system_sampled);
    coverage_count_system_time(tasks, process, scene.system_sampled);
    collector_set_time(c, c->out.time + MS(200));
    if (scene.has_lost_samples)
        tasks->coverage.last_loss = c->out.time;

    tasks_exit(tasks, process, scene.is_reaped_first ? 0 : MS(200));
    tasks_report_last_time(tasks, 100, (struct cpu_times){MS(200), scene.system_time});
    coverage_settle(tasks, true);
    CHECK_EQ(weight_of("[system time]"), system_time);
    CHECK_EQ(weight_of("[not sampled]"), not_sampled);
    collector_free(c);
}

enum {
    CROWD = 100
};

static int clocks_read;

static uint64_t thread_time(const struct system *self, uint32_t pid, uint32_t tid)
{
    (void)self, (void)pid, (void)tid;
    clocks_read++;
    return MS(100);
}

static bool crowd_times(const struct system *self, uint32_t pid, struct proc_times *times)
{
    (void)self, (void)pid;
    *times = (struct proc_times){.own.total = CROWD * MS(100)};
    return true;
}

/* Many threads are read a few at a time, and the time of those yet to be read is no remainder. */
static void check_crowd(void)
{
    static const struct system system = {.thread_time = thread_time, .process_times = crowd_times};
    struct collector *c = collector_new();
    begin_with_system(c, &system);
    coverage_start(c, &(struct coverage_options){.period = MS(1)});
    struct process *process = tasks_fork(&c->tasks, 100, 0);
    for (uint32_t i = 0; i < CROWD; i++)
        tasks_thread(&c->tasks, process, 100 + i);

    for (int settling = 1; settling <= 4; settling++) {
        tasks_report_time(&c->tasks);
        coverage_settle(&c->tasks, false);
        CHECK_EQ(clocks_read, settling < 4 ? 32 * settling : CROWD);
        CHECK_EQ(weight_of("[not sampled]"), clocks_read * MS(100));
    }
    collector_free(c);
}

int main(void)
{
    check_crowd();
    for (int reaped = 0; reaped < 2; reaped++) {
        check((struct scene){MS(180), 0, reaped}, MS(180), 0);
        /* The kernel's count is rounded down to 10 ms. */
        check((struct scene){MS(120), 0, reaped}, MS(130), MS(50));
        check((struct scene){MS(20), 0, reaped}, 0, MS(180));
        check((struct scene){MS(120), MS(120), reaped}, 0, MS(60));
        check((struct scene){MS(180), 0, reaped, .has_lost_samples = true}, 0, MS(180));
        check((struct scene){MS(180), 0, reaped, .samples_kernel = true}, 0, MS(180));
    }
    return 0;
}
