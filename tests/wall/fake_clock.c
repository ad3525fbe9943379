/* The sampler thread itself, on a clock that moves only when it sleeps or its job works. */
#include <linux/futex.h>
#include <semaphore.h>
#include <stdarg.h>
#include <sys/syscall.h>

#include "collect/sampler.h"
#include "os/clock.h"
#include "support/check.h"

enum {
    RATE = 1000,
    PERIOD = 1000000,
    TICKS = 100000,
};

static const uint64_t start = 1234567890123;

static struct {
    uint64_t now, wake_latency, readings, sleeps;
    uint64_t (*work)(size_t tick);
    size_t count;
    struct {
        uint64_t time, missed, sleeps;
    } ticks[TICKS];
    sem_t done;
} fake;

int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
long __real_syscall(long number, ...);
long __wrap_syscall(long number, ...);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_RAW)
        return __real_clock_gettime(clock, time);
    fake.readings++;
    *time = clock_timespec(fake.now);
    return 0;
}

long __wrap_syscall(long number, ...)
{
    long a[6];
    va_list rest;
    va_start(rest, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(rest, long);
    va_end(rest);
    if (number != SYS_futex || (int)a[1] != FUTEX_WAIT_BITSET_PRIVATE)
        return __real_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);

    if (fake.count == TICKS) {
        sem_post(&fake.done);
        return __real_syscall(number, a[0], a[1], a[2], NULL, NULL, a[5]);
    }
    const struct timespec *until = (const struct timespec *)a[3];
    uint64_t deadline = until->tv_sec * NS_PER_S + until->tv_nsec;
    CHECK(deadline > fake.now);
    fake.now = deadline + fake.wake_latency;
    fake.sleeps++;
    return 0;
}

static void on_tick(struct sampler_job *job, const struct sampler_tick *tick)
{
    (void)job;
    if (fake.count == TICKS)
        return;
    CHECK_EQ(tick->elapsed, tick->time - (fake.count ? fake.ticks[fake.count - 1].time : start));
    fake.ticks[fake.count].time = tick->time;
    fake.ticks[fake.count].missed = tick->missed;
    fake.ticks[fake.count].sleeps = fake.sleeps;
    fake.now += fake.work(fake.count++);
}

static void run(uint64_t (*work)(size_t tick), uint64_t wake_latency)
{
    struct sampler sampler = {0};
    struct sampler_job job = {on_tick};
    fake.now = start;
    fake.work = work;
    fake.wake_latency = wake_latency;
    fake.count = fake.readings = fake.sleeps = 0;
    sem_init(&fake.done, 0, 0);
    CHECK_EQ(sampler_add(&sampler, &job, RATE), 0);
    sem_wait(&fake.done);
    sampler_remove(&sampler, &job);

    uint64_t missed = 0;
    for (size_t i = 0; i < TICKS; i++)
        missed += fake.ticks[i].missed;
    CHECK_EQ(sampler.missed, missed);
    /* It never spins. */
    CHECK(fake.readings < 4 * (size_t)TICKS);
}

static uint64_t steady_work(size_t tick)
{
    (void)tick;
    return PERIOD / 2;
}

static void check_no_drift(void)
{
    const uint64_t latency = PERIOD / 10;
    run(steady_work, latency);
    uint64_t missed = 0;
    for (size_t i = 0; i < TICKS; i++) {
        missed += fake.ticks[i].missed;
        CHECK_EQ((fake.ticks[i].time - latency - start) / PERIOD, i);
    }
    CHECK_EQ(missed, 0);
}

/* Work that repeats every `cycle` is met equally in each tenth of it. */
static void check_no_lockstep(uint64_t cycle)
{
    size_t tenths[10] = {0};
    for (size_t i = 0; i < TICKS; i++)
        tenths[fake.ticks[i].time % cycle * 10 / cycle]++;
    for (size_t i = 0; i < 10; i++)
        CHECK(tenths[i] > TICKS * 9 / 100 && tenths[i] < TICKS * 11 / 100);
}

static uint64_t stalls(size_t tick)
{
    uint64_t state = tick;
    return tick % 100 == 50 ? 2 * (uint64_t)PERIOD + check_random(&state) % (40 * (uint64_t)PERIOD)
                            : 0;
}

static void check_lateness(void)
{
    run(stalls, 0);
    uint64_t slots = 0;
    for (size_t i = 1; i < TICKS; i++) {
        uint64_t gap = fake.ticks[i].time - fake.ticks[i - 1].time, stall = stalls(i - 1);
        bool slept = fake.ticks[i].sleeps != fake.ticks[i - 1].sleeps;
        /* At once when late, and then no burst: every other tick waits for a deadline of its own.
         */
        CHECK_EQ(slept, !stall);
        CHECK(stall ? gap == stall : fake.ticks[i].missed == 0);
        CHECK(stall || (i > 1 && stalls(i - 2)) || gap >= PERIOD * 3 / 4);
        /* Each period has had its tick or is counted as missed. */
        slots += 1 + fake.ticks[i].missed;
        CHECK((fake.ticks[i].time - start) / PERIOD - slots <= (stall != 0));
    }
}

int main(void)
{
    check_no_drift();
    check_no_lockstep(PERIOD);
    check_no_lockstep(PERIOD / 4);
    check_no_lockstep(PERIOD * (uint64_t)10);
    check_lateness();
    return 0;
}
