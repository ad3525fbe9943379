#include "collect/sampler.h"

#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/own_thread.h"
#include "os/clock.h"

/* When the thread ticks.
 *
 * Tick n is due in the n-th period from the start, so that no lateness adds up. Its place within
 * that period wanders at random, so that it cannot stay in step with periodic work. */
struct pacing {
    uint64_t period;
    uint64_t slot;  /* the start of the next tick's period */
    uint64_t phase; /* its place in it */
    uint64_t random;
};

static uint64_t pacing_deadline(const struct pacing *pacing)
{
    return pacing->slot + pacing->phase;
}

/* A linear congruential generator, whose high bits are good enough for this. */
static uint64_t random_below(struct pacing *p, uint64_t limit)
{
    p->random = p->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (p->random >> 24) % limit;
}

static struct pacing pacing_start(uint64_t now, uint64_t period, uint64_t seed)
{
    struct pacing p = {period, now, 0, seed};
    p.phase = random_below(&p, period);
    return p;
}

/* The phase moves by up to a quarter of the period, and is reflected at its ends. That leaves all
 * phases equally likely, and keeps two ticks from coming close together. */
static void advance(struct pacing *p)
{
    int64_t period = (int64_t)p->period, reach = period / 4;
    int64_t phase = (int64_t)(p->phase + random_below(p, 2 * reach + 1)) - reach;
    p->phase = phase < 0 ? -1 - phase : phase >= period ? 2 * period - 1 - phase : phase;
    p->slot += p->period;
}

/* Take a tick at `now`, which is not before the deadline. It serves the latest deadline that has
 * passed, so the next lies ahead. Returns the number of earlier ones, which are missed. */
static uint64_t pacing_tick(struct pacing *p, uint64_t now)
{
    uint64_t missed = (now - pacing_deadline(p)) / p->period;
    p->slot += missed * p->period;
    for (advance(p); pacing_deadline(p) <= now; advance(p))
        missed++;
    return missed;
}

/* Returns early if the rate changes. The kernel has no timers on the recordings' own clock. */
static void sleep_until(struct sampler *s, uint32_t rate, uint64_t deadline)
{
    struct timespec until = clock_timespec(deadline);
    syscall(SYS_futex, &s->rate, FUTEX_WAIT_BITSET_PRIVATE, rate, &until, NULL,
            FUTEX_BITSET_MATCH_ANY);
}

static void set_rate(struct sampler *s, uint32_t rate)
{
    if (atomic_exchange(&s->rate, rate) != rate)
        syscall(SYS_futex, &s->rate, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void take_tick(struct sampler *s, struct sampler_tick *tick, uint64_t missed)
{
    s->passes++;
    uint64_t now = clock_now();
    *tick = (struct sampler_tick){now, now - tick->time, missed};
    for (struct sampler_job *job = s->jobs; job; job = job->next)
        job->tick(job, tick);
    s->passes++;
    s->taken++;
    s->missed += missed;
}

/* By default a timer may be 50 µs late. And since Linux 6.12 a thread that asks for short turns
 * gets a busy CPU sooner, without privilege. */
static void ask_for_punctuality(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice, deadline, period;
    } wish = {sizeof wish, SCHED_OTHER, .nice = getpriority(PRIO_PROCESS, 0), .slice = 100000};
    syscall(SYS_sched_setattr, 0, &wish, 0);
    prctl(PR_SET_TIMERSLACK, 1);
}

static void *run(void *argument)
{
    struct sampler *s = argument;
    own_thread_settle("ownperf-sample");
    ask_for_punctuality();

    struct sampler_tick tick = {.time = clock_now()};
    for (uint32_t rate; (rate = s->rate);) {
        uint64_t now = clock_read(CLOCK_MONOTONIC);
        struct pacing pacing = pacing_start(now, NS_PER_S / rate, now);
        for (; s->rate == rate; now = clock_read(CLOCK_MONOTONIC))
            if (now < pacing_deadline(&pacing))
                sleep_until(s, rate, pacing_deadline(&pacing));
            else
                take_tick(s, &tick, pacing_tick(&pacing, now));
    }
    return NULL;
}

int sampler_add(struct sampler *s, struct sampler_job *job, uint32_t rate)
{
    job->next = s->jobs;
    s->jobs = job;
    set_rate(s, rate);

    int err = s->is_running ? 0 : own_thread_start(&s->thread, run, s);
    if (err)
        s->jobs = NULL;
    s->is_running = !err;
    return err;
}

void sampler_withdraw(struct sampler *s, struct sampler_job *job)
{
    struct sampler_job *_Atomic *link = &s->jobs;
    while (*link && *link != job)
        link = &(*link)->next;
    if (!*link)
        return;

    *link = job->next;
    /* Only a pass that began before now can still reach the job. */
    for (uint32_t pass = s->passes; pass % 2 && s->passes == pass;)
        usleep(50);
}

void sampler_remove(struct sampler *s, struct sampler_job *job)
{
    sampler_withdraw(s, job);
    if (s->jobs || !s->is_running)
        return;
    set_rate(s, 0);
    pthread_join(s->thread, NULL);
    s->is_running = false;
}

void sampler_report(struct sampler *s, struct output *out)
{
    uint64_t taken = atomic_exchange(&s->taken, 0), missed = atomic_exchange(&s->missed, 0);
    if (taken || missed)
        EMIT(out, EVENT_TICKS, .ticks = {taken, missed});
}
