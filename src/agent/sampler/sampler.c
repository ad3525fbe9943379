#include "agent/sampler/sampler.h"

#include <linux/futex.h>
#include <sys/auxv.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "agent/python/copy.h"
#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/procfs.h"

#pragma weak sampler_copy_python

#define MESSAGE_WAIT_MAX (2 * NS_PER_S)

enum {
    /* What messages leave free in a ring, for samples. */
    ROOM_AFTER_MESSAGE = 40 << 10,
    /* The rings are often just claimed for a moment, so even a message that may not wait tries
     * again. */
    MESSAGE_TRIES = 3,
};

int sampler_configure(struct sampler *sampler, const struct channel_control *control)
{
    sampler->period = control->period;
    sampler->stack_bytes = control->stack_bytes;
    sampler->paced = control->paced;
    sampler->system_time_only = control->system_time_only;
    sampler->limits_cpus = control->limits_cpus;
    sampler->cpus = control->cpus;
    if (!*control->threads)
        return 0;
    scoped_free char *names = strndup(control->threads, sizeof control->threads - 1);
    if (!names)
        return fail_memory();
    return patterns_parse(names, &sampler->names);
}

static bool allows_name(const struct patterns *names, uint32_t tid)
{
    char name[PROC_NAME_SIZE] = "";
    if (tid == (uint32_t)gettid())
        syscall(SYS_prctl, PR_GET_NAME, name);
    else
        proc_thread_name(PROC_SELF, tid, name);
    return patterns_match_thread(names, name);
}

bool sampler_allows_thread(const struct sampler *sampler, uint32_t tid)
{
    cpu_set_t cpus;
    if (sampler->limits_cpus && sched_getaffinity((pid_t)tid, sizeof cpus, &cpus) == 0) {
        CPU_AND(&cpus, &cpus, &sampler->cpus);
        if (!CPU_COUNT(&cpus))
            return false;
    }
    return !sampler->names || allows_name(sampler->names, tid);
}

bool sampler_start_timer(const struct sampler *sampler, struct sampled_thread *thread)
{
    struct timer_setting setting = {THREAD_CLOCK_EXACT, sampler->period, sampler->signal,
                                    sampler->signal_value};
    if (sampler->system_time_only) {
        setting.clock = THREAD_CLOCK_ALL_TICKS;
        setting.period = NS_PER_MS / 2; /* no kernel's tick is shorter */
    } else if (sampler->paced) {
        setting.period = 0;
    } else if (!sample_may_time_kernel()) {
        setting.clock = THREAD_CLOCK_USER_TICKS;
    }
    return thread_create_timer(thread, &setting);
}

/* The kernel leaves the size limit free below the first thread's stack. At its top, above the
 * arguments, lies the program's name. */
struct stack_bounds sampler_first_thread_bounds(void)
{
    extern void *__libc_stack_end;
    struct rlimit limit;
    uintptr_t top = (uintptr_t)__libc_stack_end, name = getauxval(AT_EXECFN);
    if (getrlimit(RLIMIT_STACK, &limit) || name < top)
        return (struct stack_bounds){0};
    uintptr_t size = MIN(limit.rlim_cur, 64 << 20);
    return (struct stack_bounds){name + PATH_MAX - size, top + 64};
}

static uint64_t read_system_time(uint32_t tid, uint64_t *user)
{
    /* In this order, a tick between the two readings cannot make it too high. */
    uint64_t all = clock_read(thread_clock(tid, THREAD_CLOCK_ALL_TICKS));
    *user = clock_read(thread_clock(tid, THREAD_CLOCK_USER_TICKS));
    return all > *user ? all - *user : 0;
}

struct system_time sampler_system_time_now(uint32_t tid)
{
    uint64_t user, now = read_system_time(tid, &user);
    return (struct system_time){.seen = now, .charged = now, .user_seen = user};
}

/* The kernel charges a whole tick, however little of it the thread ran. So a tick stands for what
 * the exact clock has `gained` since the tick before, which is 0 if there was none. Far more than
 * the kernel has `counted` means that signals were blocked, and says nothing of this tick. */
static uint64_t time_of_tick(uint64_t gained, uint64_t counted)
{
    return !gained || gained > counted + 20 * NS_PER_MS ? counted : gained;
}

/* Work out how many periods a tick stands for. That is none if it fell in user mode, unless the
 * thread takes those ticks. */
static void weigh_tick(struct system_time *time, struct sample *sample, uint64_t period)
{
    uint64_t user, now = read_system_time(sample->tid, &user);
    sample->clock = clock_read(clock_of_thread(sample->tid));
    uint64_t gained = time->clock ? sample->clock - time->clock : 0;
    sample->periods = 0;
    if (now > time->seen) {
        uint64_t uncharged = time->seen - time->charged + time_of_tick(gained, now - time->seen);
        time->seen = now;
        time->charged = now - uncharged % period;
        sample->periods = uncharged / period;
    } else if (time->takes_user_ticks && user > time->user_seen) {
        uint64_t uncharged = time->user_uncharged + time_of_tick(gained, user - time->user_seen);
        time->user_uncharged = uncharged % period;
        sample->periods = uncharged / period;
        sample->is_own = true;
    }
    time->clock = sample->clock;
    time->user_seen = user;
}

bool sampler_weigh(const struct sampler *sampler, struct sample *sample, const siginfo_t *info,
                   struct system_time *time)
{
    if (sample->is_own) {
        sample->periods = 1;
    } else if (sampler->system_time_only) {
        weigh_tick(time, sample, sampler->period);
        if (!sample->periods)
            return false;
    } else if (sampler->paced) {
        sample->periods = (uint32_t)clock_read(CLOCK_THREAD_CPUTIME_ID);
    } else {
        sample->periods = 1 + (uint32_t)info->si_overrun;
    }
    return !sampler->limits_cpus || CPU_ISSET(sched_getcpu(), &sampler->cpus);
}

static void add_large_ring(struct sampler *sampler)
{
    if (!sampler->may_add_large_ring || pthread_mutex_trylock(&sampler->threads.lock))
        return;
    size_t bytes = 8 * (size_t)sampler->channel.control->ring_bytes;
    if (atomic_exchange(&sampler->may_add_large_ring, false))
        channel_grow(&sampler->channel, MIN(bytes, RING_BYTES_MAX));
    pthread_mutex_unlock(&sampler->threads.lock);
}

/* Decide once whether the sample gets a copy of Python's frames. */
static void plan_python(const struct sampler *sampler, struct sample *sample)
{
    if (sampler->has_python)
        sample->python_room = sizeof(struct record) + PYTHON_COPY_MAX;
}

/* After the first `size` bytes of a record. Returns its new size. */
static size_t add_python(struct sampler *sampler, const struct channel_ring *ring,
                         const struct sample *sample, void *record, size_t size)
{
    if (!sample->python_room)
        return size;
    size = record_size(size);
    return size + sampler_copy_python((char *)record + size, ring - sampler->channel.rings);
}

static bool write_sample(struct sampler *sampler, struct channel_ring *ring,
                         const struct sample *sample)
{
    struct sample_record *record = ring_reserve(&ring->ring, sample_room(sample));
    if (!record)
        return false;
    size_t size = add_python(sampler, ring, sample, record, sample_fill(sample, record));
    enum record_type type = sample->is_own ? RECORD_OWN_SAMPLE : RECORD_SAMPLE;
    ring_commit(&ring->ring, &record->header, type, clock_now(), size);
    return true;
}

/* Cuts the sample's stack short if no ring has room for all `size` bytes. */
static struct channel_ring *claim_ring(struct sampler *sampler, struct sample *sample, size_t size,
                                       unsigned hint)
{
    struct channel *channel = &sampler->channel;
    if (sample->stack_bytes > SAMPLE_STACK_SHORT) {
        add_large_ring(sampler);
        struct channel_ring *ring =
            channel_claim(channel, hint, size + sampler->room_after_deep_stack);
        if (ring)
            return ring;
    }
    return channel_claim(channel, hint, sample_shorten(sample) + sampler->room_after_sample);
}

bool sampler_write(struct sampler *sampler, struct sample *sample, const ucontext_t *context,
                   const struct stack_bounds *bounds, unsigned ring_hint)
{
    syscall(SYS_prctl, PR_GET_NAME, sample->name);
    plan_python(sampler, sample);
    size_t size = sample_prepare(sample, context, bounds, sampler->stack_bytes);
    struct channel_ring *ring = claim_ring(sampler, sample, size, ring_hint);
    /* Rings are made for the rate of the tick, and for C stacks alone. */
    if (!ring && (sample->python_room || sample->is_own)) {
        add_large_ring(sampler);
        ring = claim_ring(sampler, sample, size, ring_hint);
    }
    bool is_written = false;
    if (ring) {
        if (!sampler->libraries || library_table_announce(sampler->libraries, &ring->ring))
            is_written = write_sample(sampler, ring, sample);
        channel_release(ring);
    }
    if (!is_written)
        channel_drop(&sampler->channel);
    return is_written;
}

/* Releases the ring. `sample` is NULL for a message without a stack, and else needs `sample_size`
 * bytes. */
static bool write_message(struct sampler *sampler, struct channel_ring *ring,
                          const struct message *message, uint32_t tid, const struct sample *sample,
                          size_t sample_size)
{
    size_t size = sizeof(struct message_record);
    struct message_record *record = NULL;
    if (!sample || !sampler->libraries || library_table_announce(sampler->libraries, &ring->ring))
        record = ring_reserve(&ring->ring, size + sample_size);
    if (record) {
        record->tid = tid;
        record->message = *message;
        if (sample) {
            size += sample_fill(sample, (struct sample_record *)(record + 1));
            size = add_python(sampler, ring, sample, record, size);
        }
        ring_commit(&ring->ring, &record->header, RECORD_MESSAGE, clock_now(), size);
    }
    channel_release(ring);
    return record;
}

static bool try_to_send(struct sampler *sampler, const struct message *message, uint32_t tid,
                        const struct sample *sample, size_t sample_size)
{
    size_t room = sample ? sample_size + ROOM_AFTER_MESSAGE : sampler->room_after_sample;
    struct channel_ring *ring =
        channel_claim(&sampler->channel, tid, sizeof(struct message_record) + room);
    return ring && write_message(sampler, ring, message, tid, sample, sample_size);
}

bool sampler_send_quietly(struct sampler *sampler, const struct message *message, uint32_t tid)
{
    size_t room = sizeof(struct message_record) + sampler->room_after_sample;
    struct channel_ring *ring = channel_claim_quietly(&sampler->channel, tid, room);
    return ring && write_message(sampler, ring, message, tid, NULL, 0);
}

unsigned sampler_fullness(const struct sampler *sampler)
{
    /* The large ring is added when the others are full, and then has most of the room. */
    if (sampler->may_add_large_ring)
        return 0;
    const struct channel *channel = &sampler->channel;
    uint64_t used = 0, size = 0;
    for (uint32_t i = 0, count = channel->ring_count; i < count; i++) {
        const struct ring *ring = &channel->rings[i].ring;
        /* The head and the tail are read at different moments, so the tail may seem ahead. */
        uint64_t bytes = ring_used(ring);
        used += bytes <= ring->size ? bytes : 0;
        size += ring->size;
    }
    return size ? used * RINGS_FULL / size : 0;
}

/* Sleep a little, unless it is time to give up. A futex does it, since seccomp filters allow those,
 * and it is no cancellation point. */
static bool wait_for_room(struct sampler *sampler, uint64_t *deadline)
{
    uint64_t now = clock_now();
    *deadline = *deadline ?: now + MESSAGE_WAIT_MAX;
    if (now > *deadline)
        sampler->is_stalled = true;
    if (sampler->is_stalled)
        return false;
    uint32_t never_woken = 0;
    syscall(SYS_futex, &never_woken, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){.tv_nsec = 200000});
    return true;
}

bool sampler_send(struct sampler *sampler, const struct message *message,
                  const struct call_site *site, uint32_t tid, const struct stack_bounds *bounds,
                  bool may_wait)
{
    struct sample sample = {.tid = tid};
    plan_python(sampler, &sample);
    size_t size = site ? sample_prepare_call(&sample, site, bounds, sampler->stack_bytes) : 0;
    if (site && !sampler->system_time_only)
        syscall(SYS_prctl, PR_GET_NAME, sample.name);

    uint64_t deadline = 0;
    for (unsigned tries = 1; !sampler->channel.control->stopped; tries++) {
        if (try_to_send(sampler, message, tid, site ? &sample : NULL, size)) {
            if (sampler->is_stalled)
                sampler->is_stalled = false;
            return true;
        }
        if (tries == MESSAGE_TRIES - 1)
            add_large_ring(sampler);
        if (tries < MESSAGE_TRIES)
            continue;
        /* A deep stack may be too much for any ring, however long we wait. */
        bool has_waited_long = !may_wait || tries > 256;
        if (sample.stack_bytes > SAMPLE_STACK_SHORT && has_waited_long)
            size = sample_shorten(&sample);
        else if (!may_wait || !wait_for_room(sampler, &deadline))
            break;
    }
    if (!sampler->channel.control->stopped)
        channel_drop_message(&sampler->channel, message);
    return false;
}
