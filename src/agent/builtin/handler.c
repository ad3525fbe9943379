/* What the built-in sampler does at a timer's signal.
 *
 * Several samplers can run at once, and a signal can arrive after its sampler has stopped. So a
 * signal carries the address of a slot, which is never freed, and the slot points to the sampler.
 */
#include <sys/syscall.h>

#include "agent/builtin/state.h"
#include "agent/set_id_signal.h"
#include "agent/signal_safety.h"
#include "base/error.h"
#include "os/fork.h"

enum {
    SLOTS = 16,
    PROBES_MAX = 256,     /* of stack pages, in one sample */
    STACK_MAX = 16 << 20, /* memory that is further from the top is not taken for the stack */
    /* So many samplers of system time can run at once: the program's, and an attached recorder's.
     */
    SYSTEM_TIME_SAMPLERS = 2,
};

static struct slot {
    _Alignas(64) struct builtin_sampler *_Atomic builtin;
    _Atomic uint32_t users; /* handlers that may have loaded that pointer */
} slots[SLOTS];

static struct stack_bounds first_thread_bounds;

/* We do not see a thread start, so its handler learns these as it goes. */
static HANDLER_TLS struct {
    uint32_t tid, pid;
    struct stack_bounds bounds;
    bool has_found_bottom;
    struct {
        uint32_t serial; /* of the sampler that it belongs to */
        struct system_time time;
    } system[SYSTEM_TIME_SAMPLERS];
} self;

/* The kernel reads the mask before it finds the operation invalid. */
static bool is_readable(uintptr_t address)
{
    return syscall(SYS_rt_sigprocmask, -1, address, NULL, sizeof(uint64_t)) && errno == EINVAL;
}

/* glibc puts a thread's descriptor at the top of its stack, and a guard page at the bottom. The
 * pages between are probed as the stack pointer reaches them. */
static const struct stack_bounds *find_bounds(const ucontext_t *context)
{
    const uintptr_t page = 4096;
    if (self.tid == self.pid)
        return &first_thread_bounds;
    if (!self.bounds.top) {
        self.bounds.top = (uintptr_t)pthread_self();
        self.bounds.bottom = self.bounds.top & -page;
    }

    uint64_t registers[REGISTER_COUNT];
    registers_from_context(registers, context);
    uintptr_t sp = registers[REGISTER_SP];
    if (self.bounds.top - sp >= STACK_MAX)
        return &self.bounds;
    for (int i = 0; i < PROBES_MAX && !self.has_found_bottom && sp < self.bounds.bottom; i++) {
        if (is_readable(self.bounds.bottom - page))
            self.bounds.bottom -= page;
        else
            self.has_found_bottom = true;
    }
    return &self.bounds;
}

/* A thread's system time is counted from its first signal. */
static struct system_time *find_system_time(const struct builtin_sampler *builtin, size_t slot)
{
    size_t i = slot % SYSTEM_TIME_SAMPLERS;
    if (builtin->sampler.system_time_only && self.system[i].serial != builtin->serial) {
        self.system[i].serial = builtin->serial;
        self.system[i].time = sampler_system_time_now(self.tid);
    }
    return &self.system[i].time;
}

static void take_sample(struct builtin_sampler *builtin, size_t slot, const siginfo_t *info,
                        const ucontext_t *context)
{
    struct sampler *sampler = &builtin->sampler;
    if (self.pid != sampler->pid) { /* at the first signal, and again after fork() */
        self.pid = sampler->pid;
        self.tid = syscall(SYS_gettid);
    }
    struct sample sample = {.tid = self.tid, .red_zone = RED_ZONE_BYTES};
    if (sampler_weigh(sampler, &sample, info, find_system_time(builtin, slot)))
        sampler_write(sampler, &sample, context, find_bounds(context), sched_getcpu());
}

/* Signals: called by the handler, with all others blocked.
 * Ordering: sequential. `users` is raised before the load of the pointer, and handler_unregister()
 * does the two in the other order, so one of us sees the other. */
static bool on_timer(const siginfo_t *info, const ucontext_t *context)
{
    KEEP_ERRNO;
    struct slot *slot = info->si_value.sival_ptr;
    if ((uintptr_t)slot - (uintptr_t)slots >= sizeof slots)
        return false;
    slot->users++;
    struct builtin_sampler *builtin = slot->builtin;
    if (builtin)
        take_sample(builtin, slot - slots, info, context);
    slot->users--;
    return true;
}

/* Not done at load, since the program may yet raise its stack limit. */
static void prepare_handler(void)
{
    first_thread_bounds = sampler_first_thread_bounds();
    set_id_signal_on_timer = on_timer;
}

int handler_register(struct builtin_sampler *builtin)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!set_id_signal_is_usable())
        return fail(ENOTSUP, "the timer engine cannot sample a program that is built with TSan or "
                             "MSan. Use the perf engine.");
    int code = set_id_signal_install();
    if (code)
        return fail(code, "the timer engine cannot have its signal: %s",
                    code == ENOTSUP ? "it needs glibc" : strerror(code));
    set_id_signal_ensure();
    pthread_once(&once, prepare_handler);

    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        struct builtin_sampler *none = NULL;
        if (atomic_compare_exchange_strong(&slot->builtin, &none, builtin)) {
            builtin->sampler.signal = SET_ID_SIGNAL;
            builtin->sampler.signal_value = slot;
            return 0;
        }
    }
    return fail(EBUSY, "the timer engine is at work %d times in this process already", SLOTS);
}

void handler_unregister(struct builtin_sampler *builtin)
{
    struct slot *slot = take_ptr(builtin->sampler.signal_value);
    if (!slot)
        return;
    slot->builtin = NULL;
    while (slot->users)
        nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

/* A child inherits neither the timers nor the rings. */
static void free_slots_in_child(void)
{
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        slot->builtin = NULL;
        slot->users = 0;
    }
}

__attribute__((constructor(FORK_ORDER_CORE))) static void follow_forks(void)
{
    fork_follow(NULL, NULL, free_slots_in_child);
}
