/* Sharing signals with a program that does not know of us.
 *
 * Samples come by SIGURG. It is ignored by default, so a program that resets it behind our back
 * survives, and debuggers pass it on without stopping. SIGVTALRM is held in reserve for programs
 * that use SIGURG themselves.
 *
 * Programs often block or reset all signals, with no interest in these two. We then leave ours as
 * they are and only pretend to obey. If one ever comes from another sender, we do what the kernel
 * would have done. A program that installs a handler for one, or singles one out in a mask,
 * "claims" it, and we hand that signal over for good.
 *
 * The program reads back what it set, and exec, posix_spawn(), system() and popen() pass that on. A
 * thread that blocks both of our signals, but not all signals, is not sampled meanwhile. A handler
 * for SIGURG that is installed by an inline system call is called at each tick, and the report says
 * that the program took our signal. Under the paced engine, a program that claims SIGURG is sampled
 * no further, and may get one last signal. */
#include <sys/syscall.h>

#include "agent/preload/preload.h"

static const int candidates[] = {SIGURG, SIGVTALRM};

/* Masks of the candidates that we "hold", which have our handler, and of those among them that we
 * may still send. */
static _Atomic uint64_t held, usable;
/* What the program has set for each that is held: SIG_DFL or SIG_IGN. */
static struct sigaction program_actions[COUNT_OF(candidates)];

/* Linux never raises this signal and almost no program names it, so it is blocked only when all
 * signals are. Its bit in a thread's real mask therefore shows whether the program believes that
 * ours are blocked. A variable could not, because longjmp(), vfork() and returning from a handler
 * all change the mask without our seeing it. */
#define ALL_BLOCKED_MARKER SIGSTKFLT

/* Those of our signals that the program believes to be in a mask, though they may not be. */
static uint64_t implied_by(uint64_t mask)
{
    return mask & signal_bit(ALL_BLOCKED_MARKER) ? held : 0;
}

static bool is_held(int number)
{
    return number > 0 && number < NSIG && held & signal_bit(number);
}

static struct sigaction *program_action(int number)
{
    return &program_actions[number != candidates[0]];
}

static bool is_handler(sighandler_t handler)
{
    return handler != SIG_DFL && handler != SIG_IGN;
}

uint64_t signals_change_mask(int how, uint64_t mask)
{
    uint64_t old = 0;
    real()->syscall(SYS_rt_sigprocmask, how, &mask, &old, sizeof mask);
    return old;
}

static uint64_t current_mask(void)
{
    return signals_change_mask(SIG_BLOCK, 0);
}

void signals_unblock(void)
{
    uint64_t mask = current_mask(), blocked = mask & implied_by(mask) & usable;
    if (blocked && process.sampling)
        signals_change_mask(SIG_UNBLOCK, blocked);
    else if (process.sampling && mask & signal_bit(sampler.signal))
        threads_suspend();
}

static int first_usable(void)
{
    for (size_t i = 0; i < COUNT_OF(candidates); i++)
        if (usable & signal_bit(candidates[i]))
            return candidates[i];
    return 0;
}

static void stop_sending(int number)
{
    usable &= ~signal_bit(number);
    if (number != sampler.signal)
        return;
    int next = first_usable();
    if (!next) {
        process_stop_sampling(process.unsampled ?: UNSAMPLED_SIGNAL);
    } else {
        sampler.signal = next;
        threads_change_signal();
    }
}

static void send_again(int number, siginfo_t *info)
{
    if (info->si_code == SI_TKILL)
        syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info);
    else if (syscall(SYS_rt_sigqueueinfo, getpid(), number, info))
        kill(getpid(), number);
}

/* Do what the kernel would have done without us. */
static void pass_on(int number, siginfo_t *info, ucontext_t *context)
{
    if (implied_by(signal_bits(&context->uc_sigmask))) {
        if (process_is_ours())
            stop_sending(number);
        sigaddset(&context->uc_sigmask, number);
    } else if (number == SIGURG || program_action(number)->sa_handler == SIG_IGN) {
        return;
    } else {
        real()->sigaction(number, program_action(number), NULL);
    }
    send_again(number, info);
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    KEEP_ERRNO;
    if (!threads_take_signal(info, context))
        pass_on(number, info, context);
}

static bool install_handler(int number)
{
    struct sigaction ours = {.sa_sigaction = on_signal,
                             .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    /* Unlike sigfillset(), this covers the signal that cancels a thread. */
    memset(&ours.sa_mask, 0xff, sizeof ours.sa_mask);
    return real()->sigaction(number, &ours, NULL) == 0;
}

static bool has_our_handler(int number)
{
    struct sigaction action;
    return real()->sigaction(number, NULL, &action) == 0 && action.sa_sigaction == on_signal;
}

/* Which signals a mask treats otherwise than ALL_BLOCKED_MARKER. */
static uint64_t singled_out(uint64_t mask)
{
    return mask & signal_bit(ALL_BLOCKED_MARKER) ? ~mask : mask;
}

bool signals_start(void)
{
    uint64_t special = singled_out(current_mask());
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        int number = candidates[i];
        if (special & signal_bit(number) || (sampler.paced && number != PACED_SIGNAL))
            continue;
        if (real()->sigaction(number, NULL, program_action(number)) == 0 &&
            !is_handler(program_action(number)->sa_handler) && install_handler(number))
            held |= signal_bit(number);
    }
    usable = held;
    sampler.signal = first_usable();
    return sampler.signal;
}

bool signals_still_handled(void)
{
    return has_our_handler(sampler.signal);
}

/* Leave the signal as the program believes it to be, and hold it no longer. */
static void hand_over(int number)
{
    KEEP_ERRNO;
    stop_sending(number);
    /* Ignoring a signal discards it wherever it is pending, and one of ours may be. One that is
     * pending for this thread, though, is the program's: ours would have arrived. */
    sigset_t pending;
    if (sigpending(&pending) || !sigismember(&pending, number)) {
        real()->sigaction(number, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
        real()->sigaction(number, program_action(number), NULL);
    }
    if (implied_by(current_mask()))
        signals_change_mask(SIG_BLOCK, signal_bit(number));
    held &= ~signal_bit(number);
}

static void hand_over_each(uint64_t signals)
{
    /* The last first, so that the timers do not move to a signal that is about to go. */
    for (size_t i = COUNT_OF(candidates); i--;)
        if (signals & held & signal_bit(candidates[i]))
            hand_over(candidates[i]);
}

void signals_release(void)
{
    hand_over_each(held);
}

struct exposed_signals signals_expose(bool ignored_too)
{
    KEEP_ERRNO;
    struct exposed_signals exposed = {0};
    if (!held || seccomp_confines())
        return exposed;

    uint64_t blocks = implied_by(current_mask());
    if (blocks)
        exposed.blocked = blocks & ~signals_change_mask(SIG_BLOCK, blocks);
    for (size_t i = 0; ignored_too && i < COUNT_OF(candidates); i++) {
        int number = candidates[i];
        if (is_held(number) && program_action(number)->sa_handler == SIG_IGN &&
            has_our_handler(number) && !real()->sigaction(number, program_action(number), NULL))
            exposed.ignored |= signal_bit(number);
    }
    return exposed;
}

void signals_undo_exposure(const struct exposed_signals *exposed)
{
    KEEP_ERRNO;
    for (size_t i = 0; i < COUNT_OF(candidates); i++)
        if (exposed->ignored & held & signal_bit(candidates[i]))
            install_handler(candidates[i]);
    if (exposed->blocked & usable)
        signals_change_mask(SIG_UNBLOCK, exposed->blocked & usable);
}

/* For a signal that is held. Returns whether the kernel must be given the action. */
static bool set_held_action(int number, const struct sigaction *action, struct sigaction *old)
{
    struct sigaction previous = *program_action(number);
    /* A bare child has no timer, and must leave our memory alone. */
    bool in_child = action && (seccomp_confines() || !process_is_ours());
    bool is_claim = action && !in_child && is_handler(action->sa_handler);
    if (is_claim)
        hand_over(number);
    else if (action && !in_child)
        *program_action(number) = *action;
    *old = previous;
    return in_child || is_claim;
}

INTERPOSER int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    struct sigaction previous, sampled;
    if (is_held(number)) {
        int result = 0;
        if (set_held_action(number, action, &previous))
            result = signal_stack_set_action(number, action, NULL);
        if (old)
            *old = previous;
        return result;
    }
    /* Keep sampling during the program's handler. Otherwise its time would be charged to the code
     * that it interrupted. */
    if (action && process.sampling) {
        sampled = *action;
        sampled.sa_mask.__val[0] &= ~(implied_by(signal_bits(&action->sa_mask)) & usable);
        action = &sampled;
    }
    int result = signal_stack_set_action(number, action, old);
    if (result == 0 && old)
        old->sa_mask.__val[0] |= implied_by(signal_bits(&old->sa_mask));
    return result;
}

long signals_set_raw_action(int number, const struct kernel_sigaction *action,
                            struct kernel_sigaction *old, size_t mask_size)
{
    if (!is_held(number) || mask_size != sizeof(uint64_t))
        return real()->syscall(SYS_rt_sigaction, number, action, old, mask_size);

    struct sigaction previous, wanted = {.sa_handler = action ? action->handler : SIG_DFL};
    long result = 0;
    if (set_held_action(number, action ? &wanted : NULL, &previous))
        result = real()->syscall(SYS_rt_sigaction, number, action, NULL, mask_size);
    if (old)
        *old = (struct kernel_sigaction){.handler = previous.sa_handler};
    return result;
}

static sighandler_t set_handler(__typeof__(signal) *set, int number, sighandler_t handler)
{
    if (!is_held(number) || handler == SIG_ERR)
        return signal_stack_program_handler(number, set(number, handler));

    struct sigaction old;
    if (set_held_action(number, &(struct sigaction){.sa_handler = handler}, &old))
        set(number, handler);
    return old.sa_handler;
}

INTERPOSER sighandler_t signal(int number, sighandler_t handler)
{
    return set_handler(real()->signal, number, handler);
}

/* What signal() means under strict ISO C. */
INTERPOSER sighandler_t __sysv_signal(int number, sighandler_t handler)
{
    return set_handler(real()->__sysv_signal, number, handler);
}

/* Other names that glibc has for those two. */
INTERPOSER sighandler_t bsd_signal(int number, sighandler_t handler);
sighandler_t bsd_signal(int number, sighandler_t handler)
{
    return set_handler(real()->signal, number, handler);
}

INTERPOSER sighandler_t ssignal(int number, sighandler_t handler)
{
    return set_handler(real()->signal, number, handler);
}

INTERPOSER sighandler_t sysv_signal(int number, sighandler_t handler)
{
    return set_handler(real()->__sysv_signal, number, handler);
}

/* glibc's own would go past our sigaction() and sigprocmask(). */
INTERPOSER sighandler_t sigset(int number, sighandler_t handler)
{
    sigset_t only, mask;
    struct sigaction action = {.sa_handler = handler}, old;
    bool holds = handler == SIG_HOLD;
    sigemptyset(&only);
    if (sigaddset(&only, number) || sigaction(number, holds ? NULL : &action, &old) ||
        sigprocmask(holds ? SIG_BLOCK : SIG_UNBLOCK, &only, &mask))
        return SIG_ERR;
    return sigismember(&mask, number) ? SIG_HOLD : old.sa_handler;
}

/* Hand over those of our signals that this change of the mask singles out. But the last one that we
 * can send is not given up merely for being blocked, since libraries block long lists of signals
 * for a moment. The thread is suspended instead, so that none of ours is pending for the program.
 */
static void notice_claims(int how, uint64_t given)
{
    if (!(singled_out(given) & held) || !process_is_ours())
        return;
    uint64_t before = current_mask(), after = given;
    before |= implied_by(before);
    if (how != SIG_SETMASK)
        after = how == SIG_BLOCK ? before | given : before & ~given;

    uint64_t claimed = singled_out(after);
    if (usable & ~claimed || !(after & claimed & signal_bit(sampler.signal)))
        hand_over_each(claimed);
    else
        threads_suspend();
}

static int set_mask(__typeof__(sigprocmask) *set, int how, const sigset_t *given, sigset_t *old)
{
    if (!held || seccomp_confines())
        return set(how, given, old);

    sigset_t without;
    if (given)
        notice_claims(how, signal_bits(given));
    if (given && how != SIG_UNBLOCK && process.sampling) {
        without = *given;
        without.__val[0] &= ~(implied_by(signal_bits(given)) & usable);
        given = &without;
    }
    int result = set(how, given, old);
    if (result == 0 && old)
        old->__val[0] |= implied_by(signal_bits(old));
    if (threads_is_suspended() && !(current_mask() & signal_bit(sampler.signal)))
        threads_resume();
    return result;
}

INTERPOSER int sigprocmask(int how, const sigset_t *set, sigset_t *old)
{
    return set_mask(real()->sigprocmask, how, set, old);
}

INTERPOSER int pthread_sigmask(int how, const sigset_t *set, sigset_t *old)
{
    return set_mask(real()->pthread_sigmask, how, set, old);
}
