/* Why the bias is only detected: no engine can avoid it without perf events and still leave sleeps
 * alone. The kernel looks at CPU-time timers only in the tick, whatever their period and phase. Any
 * other timer or thread can send its signal just as the thread goes to sleep, and poll() or
 * nanosleep() then fails with EINTR even under SA_RESTART. Stopping the thread to read its
 * registers does the same to epoll_wait().
 *
 * A warning takes a bias of 10 points, about a second of watching the thread run, and permission to
 * read its memory. On an overloaded machine it takes longer, or never comes. */
#include "sources/timer/lockstep.h"

#include "base/scope.h"
#include "os/clock.h"
#include "os/procfs.h"

enum {
    SPAN_BYTES = 8 << 10, /* of the stack, within which the slots lie */
    TRIES_MAX = 1000,     /* to look, in one watch */
    LOOKS_TO_CLEAR = 20,  /* a watch with fewer says too little to spare its thread the next */
    /* Squares of standard deviations: for looking more often, and for a warning. */
    SUSPICIOUS = 6,
    CERTAIN = 30,
};

#define START_TIME (40 * NS_PER_MS)   /* in which a program's stack is not yet typical */
#define WATCH_TIME (3 * NS_PER_S / 2) /* unless there is a suspicion */
#define REST_TIME (10 * NS_PER_S)     /* after a suspicion that came to nothing */
#define CLEARED_TIME (3 * WATCH_TIME) /* for which a thread is spared, since looks are costly */
#define LOOK_INTERVAL (3 * NS_PER_MS) /* the least */
#define LOOK_TIME (NS_PER_MS / 10)    /* that one takes, at most */
#define LEAST_BIAS 0.1

static bool read_scheduled(int schedstat_fd, struct scheduled *out)
{
    char text[96] = "";
    if (pread(schedstat_fd, text, sizeof text - 1, 0) <= 0)
        return false;
    struct run_counts counts = proc_parse_run_counts(text);
    *out = (struct scheduled){clock_now(), counts.cpu, counts.queued, counts.turns};
    return true;
}

/* On a CPU that we share, a look is fair if our wake-up stopped the thread at once. That is sure
 * if we have not had to wait since the last look, and the thread has had all the other time. */
static bool was_stopped_by_us(struct lockstep_watch *w, const struct scheduled *before)
{
    struct scheduled own_before = w->own;
    if (!read_scheduled(w->own_schedstat_fd, &w->own))
        return false;
    uint64_t elapsed = w->latest.time - before->time;
    uint64_t used = w->latest.ran - before->ran + w->own.ran - own_before.ran;
    return before->time && w->own.waited - own_before.waited < LOOK_TIME &&
           used > elapsed - elapsed / 20;
}

static bool read_word(const struct stack_copy *stack, uint64_t address, uint64_t *word)
{
    uint64_t offset = address - stack->address;
    if (stack->size < sizeof *word || offset > stack->size - sizeof *word)
        return false;
    memcpy(word, (const uint8_t *)stack->bytes + offset, sizeof *word);
    return true;
}

static uint32_t slots_seen(const struct lockstep_watch *w, const struct stack_copy *stack)
{
    uint32_t seen = 0;
    for (uint32_t i = 0; i < w->slot_count; i++) {
        uint64_t word;
        if (read_word(stack, w->slots[i].address, &word) && word == w->slots[i].value)
            seen |= UINT32_C(1) << i;
    }
    return seen;
}

static void begin_watch(struct lockstep_watch *w, const struct capture *capture, uint64_t time)
{
    const struct thread *thread = capture->thread;
    *w = (struct lockstep_watch){thread->process->pid, thread->tid, .began = time};
    memcpy(w->name, thread->name, sizeof w->name);
    uint64_t first = capture->registers[REGISTER_SP] & ~UINT64_C(7), word;
    for (uint64_t at = first; at - first < SPAN_BYTES && w->slot_count < LOCKSTEP_SLOTS &&
                              read_word(&capture->stack, at, &word);
         at += sizeof word)
        if (code_map_find(&thread->process->code, code_address(word), time))
            w->slots[w->slot_count++] = (struct lockstep_slot){at, word};
}

static bool has_warned(const struct lockstep *l, uint32_t pid)
{
    for (uint32_t i = 0; i < l->warning_count; i++)
        if (l->warned[i] == pid)
            return true;
    return l->warning_count == LOCKSTEP_WARNINGS;
}

static bool may_watch(const struct lockstep *l, const struct thread *thread, uint64_t time)
{
    const struct lockstep_cleared *cleared = &l->cleared[thread->tid % LOCKSTEP_CLEARED];
    if (time < l->next_watch || (cleared->tid == thread->tid && time < cleared->until))
        return false;
    return !has_warned(l, thread->process->pid);
}

void lockstep_see_sample(struct lockstep *l, const struct capture *capture, uint64_t time)
{
    struct lockstep_watch *w = &l->watch;
    if (!l->next_watch)
        l->next_watch = time + START_TIME;
    if (w->tid == capture->thread->tid)
        w->recent[w->samples++ % LOCKSTEP_LAG] = slots_seen(w, &capture->stack);
    else if (!w->tid && may_watch(l, capture->thread, time))
        begin_watch(w, capture, time);
}

/* It has been on a CPU since the latest reading only if it had then got one more often than it has
 * now left one. */
static bool ran_throughout(const struct lockstep_watch *w)
{
    char status[PROC_STATUS_MAX];
    proc_read_status(w->pid, w->tid, status);
    uint64_t switches = proc_status_number(status, "voluntary_ctxt_switches") +
                        proc_status_number(status, "nonvoluntary_ctxt_switches");
    return *proc_status_field(status, "voluntary_ctxt_switches") && w->latest.turns > switches;
}

/* One that cannot be opened fails when it is read. */
static void open_files(struct lockstep_watch *w)
{
    w->memory_fd = proc_open(w->tid, PROC_WHOLE, "mem");
    w->schedstat_fd = proc_open(w->pid, w->tid, "schedstat");
    w->own_schedstat_fd = proc_open(PROC_THREAD_SELF, PROC_WHOLE, "schedstat");
    w->has_files = true;
}

void lockstep_end_watch(struct lockstep *l)
{
    struct lockstep_watch *w = &l->watch;
    if (w->has_files) {
        scope_close(&w->memory_fd);
        scope_close(&w->schedstat_fd);
        scope_close(&w->own_schedstat_fd);
    }
    w->has_files = false;
    w->tid = 0;
}

/* Returns false if the thread is gone, or its memory is closed to us. */
static bool take_look(struct lockstep_watch *w)
{
    if (w->samples < LOCKSTEP_LAG || w->samples == w->samples_at_look)
        return true;
    struct scheduled before = w->latest;
    if (!w->slot_count)
        return false;
    if (!w->has_files)
        open_files(w);
    if (!read_scheduled(w->schedstat_fd, &w->latest))
        return false;
    if (!w->at_start.turns)
        w->at_start = w->latest;

    uint8_t bytes[SPAN_BYTES];
    uint64_t first = w->slots[0].address;
    size_t size = w->slots[w->slot_count - 1].address + sizeof(uint64_t) - first;
    if (pread(w->memory_fd, bytes, size, (off_t)first) != (ssize_t)size)
        return false;
    /* Off the CPU it stands where it sleeps or the scheduler stopped it, which is no fair look.
     * The cheaper test comes first. */
    if (!was_stopped_by_us(w, &before) && !ran_throughout(w))
        return true;

    /* It is paired with a recent sample, so that the program's phases affect both alike. The very
     * latest would not do: a sample that a long gap follows is the latest for longer. */
    uint32_t sampled = w->recent[w->samples % LOCKSTEP_LAG];
    uint32_t looked = slots_seen(w, &(struct stack_copy){first, bytes, size});
    for (uint32_t i = 0; i < w->slot_count; i++) {
        w->slots[i].both += (sampled & looked) >> i & 1;
        w->slots[i].only_sample += (sampled & ~looked) >> i & 1;
        w->slots[i].only_look += (~sampled & looked) >> i & 1;
    }
    w->samples_at_look = w->samples;
    w->looks++;
    return true;
}

/* McNemar's test of whether samples see the slot more often than looks do, by more than `excused`
 * pairs. Only that way round, since a look also sees stale words below the stack pointer. */
static bool is_significant(const struct lockstep_slot *slot, double excused, double threshold)
{
    double excess = (double)slot->only_sample - slot->only_look - excused;
    return excess > 0 && excess * excess >= threshold * (slot->only_sample + slot->only_look);
}

static bool is_suspicious(const struct lockstep_watch *w)
{
    for (const struct lockstep_slot *slot = w->slots; slot < w->slots + w->slot_count; slot++) {
        bool one_sided = slot->only_sample >= 2 && !slot->only_look;
        bool is_large = (double)slot->only_sample - slot->only_look >= LEAST_BIAS * w->looks / 2;
        if (is_large && (one_sided || is_significant(slot, 0, SUSPICIOUS)))
            return true;
    }
    return false;
}

/* The part of the thread's time that looks cannot see, since it is at the end of a turn. */
static double unseen_part(const struct lockstep_watch *w)
{
    uint64_t ran = w->latest.ran - w->at_start.ran, turns = w->latest.turns - w->at_start.turns;
    return ran ? (double)(turns * LOOK_TIME) / (double)ran : 1;
}

static const struct lockstep_slot *find_bias(const struct lockstep_watch *w)
{
    for (const struct lockstep_slot *slot = w->slots; slot < w->slots + w->slot_count; slot++)
        if (is_significant(slot, unseen_part(w) * w->looks, CERTAIN) &&
            slot->only_sample - slot->only_look >= LEAST_BIAS * w->looks)
            return slot;
    return NULL;
}

static void warn(const struct lockstep_watch *w, const struct lockstep_slot *slot,
                 struct output *out)
{
    char text[320];
    snprintf(text, sizeof text,
             "The shares of thread %s (%u) are biased, because it works in step with the kernel's "
             "tick. A call that was on its stack at %u %% of the ticks was there %u %% of the time "
             "between them. Use the perf engine, or else --engine paced.",
             w->name, w->tid, 100 * (slot->both + slot->only_sample) / w->looks,
             100 * (slot->both + slot->only_look) / w->looks);
    EMIT(out, EVENT_WARNING, .warning = {w->pid, w->tid, "in_step", text});
}

/* Returns whether the watch goes on. */
static bool continue_watch(struct lockstep *l, struct output *out, uint64_t now)
{
    struct lockstep_watch *w = &l->watch;
    if (!take_look(w))
        return false;

    const struct lockstep_slot *biased = find_bias(w);
    if (biased) {
        warn(w, biased, out);
        l->warned[l->warning_count++] = w->pid;
        return false;
    }
    if (++w->tries == TRIES_MAX) {
        l->next_watch = now + REST_TIME;
        return false;
    }
    if (now - w->began < WATCH_TIME || is_suspicious(w))
        return true;
    if (w->looks >= LOOKS_TO_CLEAR)
        l->cleared[w->tid % LOCKSTEP_CLEARED] =
            (struct lockstep_cleared){w->tid, now + CLEARED_TIME};
    return false;
}

uint64_t lockstep_look(struct lockstep *l, struct output *out)
{
    struct lockstep_watch *w = &l->watch;
    uint64_t now = clock_now();
    if (w->tid && now >= l->next_look) {
        l->next_look = now + LOOK_INTERVAL;
        if (!continue_watch(l, out, now))
            lockstep_end_watch(l);
    }
    if (!w->tid || !is_suspicious(w))
        return UINT64_MAX;
    /* At random, or our looks could be in step too. */
    return LOOK_INTERVAL + now * UINT64_C(0x9e3779b97f4a7c15) % (4 * NS_PER_MS);
}
