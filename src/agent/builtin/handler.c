/* The signal, and the sample that it takes. The handler stays for good, since a signal may still be
 * pending when its timer is deleted. */
#include <errno.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "agent/builtin/state.h"
#include "agent/channel/sample.h"
#include "agent/privileges.h"
#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"

enum {
    SLOTS = 16,
    PROBES_MAX = 256,      /* in one sample */
    STACK_MAX = 16 << 20,  /* beyond this, memory is not taken for the thread's stack */
    SYSTEM_TIMERS = 2,     /* at once: those of the program and of a recorder that has attached */
    KERNEL_MASK_BYTES = 8, /* of a set of signals */
};

static struct slot {
    _Alignas(64) struct builtin_sampler *_Atomic resident;
    _Atomic uint32_t writers;
} slots[SLOTS];

/* As the kernel has it. */
struct raw_action {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

static struct raw_action libc_action;
static struct stack_bounds first_thread;
static int install_error;
static pthread_once_t installed = PTHREAD_ONCE_INIT;
static struct raw_action our_action;
static _Atomic bool is_installed;

static __thread __attribute__((tls_model("initial-exec"))) struct {
    struct stack_bounds bounds;
    bool bottom_found;
    uint32_t tid, pid;
    struct {
        uint32_t resident; /* its number */
        struct system_time time;
    } system[SYSTEM_TIMERS];
} self;

/* The kernel reads the set before it finds the operation invalid. */
static bool is_readable(uintptr_t address)
{
    return syscall(SYS_rt_sigprocmask, -1, address, NULL, KERNEL_MASK_BYTES) && errno == EINVAL;
}

/* glibc puts a thread's descriptor at the top of its stack, and a guard page at the bottom. The
 * pages between are learnt as the stack pointer reaches them. */
static const struct stack_bounds *find_bounds(uintptr_t sp)
{
    uintptr_t page = 4096;
    if (self.tid == self.pid)
        return &first_thread;
    if (!self.bounds.top) {
        self.bounds.top = (uintptr_t)pthread_self();
        self.bounds.bottom = self.bounds.top & -page;
    }
    for (int i = 0; i < PROBES_MAX && !self.bottom_found && sp < self.bounds.bottom &&
                    self.bounds.top - sp < STACK_MAX;
         i++) {
        self.bottom_found = !is_readable(self.bounds.bottom - page);
        self.bounds.bottom -= self.bottom_found ? 0 : page;
    }
    return &self.bounds;
}

/* A thread's first signal only notes its system time so far. */
static uint32_t system_periods(const struct builtin_sampler *r, const struct slot *slot)
{
    size_t i = (slot - slots) % SYSTEM_TIMERS;
    if (self.system[i].resident == r->number)
        return sample_system_periods(&self.system[i].time, self.tid, r->period);
    uint64_t now = sample_system_time(self.tid);
    self.system[i].resident = r->number;
    self.system[i].time = (struct system_time){.seen = now, .charged = now};
    return 0;
}

/* A deep stack is copied whole only while that leaves room for some short copies. */
static struct channel_ring *claim_ring(struct builtin_sampler *r, int cpu, struct sample *sample,
                                       size_t size)
{
    struct channel_ring *ring = NULL;
    if (sample->stack_bytes > SAMPLE_STACK_SHORT)
        ring = channel_claim(&r->samples, cpu, size + (size_t)2 * SAMPLE_STACK_SHORT);
    return ring ?: channel_claim(&r->samples, cpu, sample_shorten(sample));
}

static void take_sample(struct builtin_sampler *r, const siginfo_t *info, const ucontext_t *context)
{
    int cpu = sched_getcpu();
    if (r->limits_cpus && !CPU_ISSET(cpu, &r->cpus))
        return;
    if (self.pid != r->pid) {
        self.pid = r->pid;
        self.tid = syscall(SYS_gettid);
    }

    struct sample sample = {.tid = self.tid, .red_zone = RED_ZONE_BYTES};
    sample.periods = r->system_time_only ? system_periods(r, info->si_value.sival_ptr)
                                         : sample_periods(info, r->paced);
    if (r->system_time_only && !sample.periods)
        return;
    if (r->system_time_only)
        sample.clock = clock_read(CLOCK_THREAD_CPUTIME_ID);
    syscall(SYS_prctl, PR_GET_NAME, sample.name);
    registers_from_context(sample.registers, context);
    const struct stack_bounds *bounds = find_bounds(sample.registers[REGISTER_SP]);
    size_t size = sample_prepare(&sample, context, bounds, r->stack_bytes);
    struct channel_ring *ring = claim_ring(r, cpu, &sample, size);
    if (!ring || !sample_write(&sample, &ring->ring))
        channel_drop(&r->samples);
    if (ring)
        channel_release(ring);
}

/* Signals: the handler itself, with all others blocked.
 * Ordering: sequential; `writers` is raised before the load that handler_leave() stores to. */
static void on_signal(int number, siginfo_t *info, void *context)
{
    struct slot *slot = info->si_value.sival_ptr;
    if (info->si_code != SI_TIMER || (uintptr_t)slot - (uintptr_t)slots >= sizeof slots) {
        privileges_on_signal(info);
        libc_action.handler(number, info, context);
        return;
    }
    int saved = errno;
    slot->writers++;
    struct builtin_sampler *r = slot->resident;
    if (r)
        take_sample(r, info, context);
    slot->writers--;
    errno = saved;
}

static bool read_action(struct raw_action *action)
{
    return syscall(SYS_rt_sigaction, BUILTIN_SIGNAL, NULL, action, KERNEL_MASK_BYTES) == 0 &&
           action->flags & SA_SIGINFO;
}

static void *do_nothing(void *unused)
{
    return unused;
}

static void replace_action(void)
{
    if (!read_action(&libc_action)) {
        install_error = ENOTSUP;
        return;
    }
    our_action = (struct raw_action){on_signal, libc_action.flags | SA_ONSTACK | SA_RESTART,
                                     libc_action.restorer, UINT64_MAX};
    if (syscall(SYS_rt_sigaction, BUILTIN_SIGNAL, &our_action, NULL, KERNEL_MASK_BYTES))
        install_error = errno;
    is_installed = !install_error;
}

/* glibc sets its handler when the first thread is created, and would then replace ours. If there is
 * no thread to be had now, the next call tries again. */
static int install(void)
{
    struct raw_action action;
    pthread_t thread;
    int code = 0;
    if (!read_action(&action) && !(code = pthread_create(&thread, NULL, do_nothing, NULL)))
        pthread_join(thread, NULL);
    return code ?: pthread_once(&installed, replace_action) ?: install_error;
}

/* Not before it is needed, since the program may raise its limit. */
static void measure_first_stack(void)
{
    first_thread = sample_first_thread_bounds();
}

extern void __msan_init(void) __attribute__((weak));

void handler_wrap_set_id(void)
{
    if (!is_installed && !__msan_init && !__tsan_init)
        install();
}

/* Only a bare system call can have reset it, and the signal would then end the program. */
bool handler_ensure(void)
{
    struct raw_action action;
    if (!is_installed)
        return false;
    return read_action(&action) ||
           syscall(SYS_rt_sigaction, BUILTIN_SIGNAL, &our_action, NULL, KERNEL_MASK_BYTES) == 0;
}

int handler_enter(struct builtin_sampler *r)
{
    static pthread_once_t measured = PTHREAD_ONCE_INIT;
    /* Their stand-ins for libc must not be entered from a handler that they do not know of. */
    if (__msan_init || __tsan_init)
        return fail(ENOTSUP, "the timer engine cannot sample a program that is built with TSan or "
                             "MSan. Use the perf engine.");
    int code = install();
    handler_ensure();
    pthread_once(&measured, measure_first_stack);
    if (code)
        return fail(code, "the timer engine cannot have its signal: %s",
                    code == ENOTSUP ? "it needs glibc" : strerror(code));
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
        if (atomic_compare_exchange_strong(&slot->resident, &(struct builtin_sampler *){NULL}, r)) {
            r->slot = slot;
            return 0;
        }
    return fail(EBUSY, "the timer engine is at work %d times in this process already", SLOTS);
}

void handler_leave(struct builtin_sampler *r)
{
    struct slot *slot = take_ptr(r->slot);
    if (!slot)
        return;
    slot->resident = NULL;
    while (slot->writers)
        nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

void handler_restart_in_child(void)
{
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        slot->resident = NULL;
        slot->writers = 0;
    }
}
