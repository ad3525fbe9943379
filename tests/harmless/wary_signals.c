#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

#include "wary.h"

/* The kernel's struct sigaction for SIG_DFL. */
static const uint64_t default_action[4];

void raw_reset(char **arguments)
{
    (void)arguments;
    for (int number = 1; number < NSIG; number++)
        direct_call(SYS_rt_sigaction, number, (long)default_action, 0, 8);
    work(100);
}

void reset_through_syscall(char **arguments)
{
    (void)arguments;
    for (int number = 1; number < NSIG; number++) {
        uint64_t old[4] = {0};
        syscall(SYS_rt_sigaction, number, default_action, old, 8);
        CHECK(old[0] == (uintptr_t)SIG_DFL || old[0] == (uintptr_t)SIG_IGN);
    }
    work(150);
}

static volatile sig_atomic_t received;
static pthread_barrier_t barrier;

static void count_signal(int number)
{
    (void)number;
    received++;
}

static void *work_after_barrier(void *unused)
{
    pthread_barrier_wait(&barrier);
    work(150);
    return unused;
}

/* The handler comes when another thread has a timer already. */
void handles_urgent_data(char **arguments)
{
    (void)arguments;
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 2);
    CHECK_EQ(pthread_create(&thread, NULL, work_after_barrier, NULL), 0);
    usleep(20000);
    CHECK(signal(SIGURG, count_signal) == SIG_DFL);
    pthread_barrier_wait(&barrier);
    pthread_join(thread, NULL);
    raise(SIGURG);
    CHECK_EQ(received, 1);
}

/* As PostgreSQL wakes its processes. */
void urgent_data_by_signalfd(char **arguments)
{
    (void)arguments;
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGURG);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int fd = signalfd(-1, &set, SFD_NONBLOCK);
    work(150);
    struct signalfd_siginfo info;
    CHECK_EQ(read(fd, &info, sizeof info), -1);
    kill(getpid(), SIGURG);
    CHECK_EQ(read(fd, &info, sizeof info), sizeof info);
    CHECK_EQ(info.ssi_code, SI_USER);
}

/* As systemd's name service module does around each call. */
void blocks_a_list(char **arguments)
{
    (void)arguments;
    sigset_t list, before;
    sigemptyset(&list);
    for (const int *number = (int[]){SIGALRM, SIGVTALRM, SIGURG, SIGWINCH, 0}; *number; number++)
        sigaddset(&list, *number);
    sigprocmask(SIG_BLOCK, &list, &before);
    BURN(30);
    CHECK_EQ(sigtimedwait(&list, NULL, &(struct timespec){0}), -1);
    sigprocmask(SIG_SETMASK, &before, NULL);
    work(100);
}

static uintptr_t stack_low, stack_high; /* where the handler must find itself, if not 0 */

static void large_handler(int number)
{
    volatile char large[100 << 10];
    for (size_t i = 0; i < sizeof large; i += 512)
        large[i] = 1;
    CHECK((uintptr_t)large > stack_low && (uintptr_t)large < stack_high);

    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    CHECK(sigismember(&mask, number) && sigismember(&mask, SIGHUP) && !sigismember(&mask, SIGINT));
    work(10);
    received++;
}

static void *take_many_signals_at_once(void *unused)
{
    stack_high = (uintptr_t)__builtin_frame_address(0);
    stack_low = stack_high - (2 << 20);
    sigset_t set;
    sigemptyset(&set);
    for (int number = SIGRTMIN; number < SIGRTMIN + 8; number++)
        sigaddset(&set, number);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    for (int number = SIGRTMIN; number < SIGRTMIN + 8; number++)
        raise(number);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);

    stack_t stack;
    CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_flags == SS_DISABLE);
    work(100);
    return unused;
}

/* SA_ONSTACK means nothing to a thread without an alternate stack. */
void handlers_on_own_stack(char **arguments)
{
    (void)arguments;
    struct sigaction action = {.sa_handler = large_handler, .sa_flags = SA_ONSTACK}, old;
    sigaddset(&action.sa_mask, SIGHUP);
    for (int number = SIGRTMIN; number < SIGRTMIN + 8; number++)
        sigaction(number, &action, NULL);
    sigaction(SIGRTMIN, NULL, &old);
    CHECK(old.sa_handler == large_handler && !(old.sa_flags & SA_SIGINFO));
    CHECK(sigismember(&old.sa_mask, SIGHUP) && !sigismember(&old.sa_mask, SIGINT));

    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, take_many_signals_at_once, NULL), 0);
    pthread_join(thread, NULL);
    take_many_signals_at_once(NULL);
    CHECK_EQ(received, 16);
    CHECK(signal(SIGRTMIN, SIG_DFL) == large_handler);
}

static void handler_that_fills_its_stack(int number)
{
    volatile unsigned char most[32 << 10];
    for (size_t i = 0; i < sizeof most; i += 512)
        most[i] = number;
    work(100);
    received = most[0];
}

void handler_on_small_stack(char **arguments)
{
    (void)arguments;
    static struct {
        char below[16 << 10], stack[48 << 10];
    } memory;
    CHECK_EQ(sigaltstack(&(stack_t){.ss_sp = memory.stack, .ss_size = sizeof memory.stack}, NULL),
             0);
    struct sigaction action = {.sa_handler = handler_that_fills_its_stack, .sa_flags = SA_ONSTACK};
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
    CHECK_EQ(received, SIGUSR1);
    for (size_t i = 0; i < sizeof memory.below; i++)
        CHECK_EQ(memory.below[i], 0);
}

static void clear_mask_in_vfork_child(char **command)
{
    sigset_t none;
    sigemptyset(&none);
    pid_t child = vfork(); /* NOLINT: that is what is tested */
    if (child == 0) {
        sigprocmask(SIG_SETMASK, &none, NULL); /* NOLINT */
        execv(command[0], command);
        _exit(127);
    }
    wait_for_success(child);
}

/* Neither longjmp() nor the return from a handler tells anyone that the mask has changed. */
static sigjmp_buf unblocked;

static void block_all(int number)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    if (!number)
        siglongjmp(unblocked, 1);
}

void mask_restored_unseen(char **arguments)
{
    (void)arguments;
    signal(SIGUSR1, block_all);
    raise(SIGUSR1);
    if (!sigsetjmp(unblocked, 1))
        block_all(0);
    sigset_t mask;
    sigemptyset(&mask);
    sigprocmask(SIG_BLOCK, NULL, &mask);
    CHECK(sigisemptyset(&mask));
    work(100);
}

/* Blocks and ignores all that it can, and then starts a command in each way that there is. */
void starts_with_signals_set(char **command)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    for (int number = 1; number < NSIG; number++)
        if (number != SIGCHLD)
            signal(number, SIG_IGN);

    clear_mask_in_vfork_child(command);
    pid_t child;
    CHECK_EQ(posix_spawn(&child, command[0], NULL, NULL, command, environ), 0);
    wait_for_success(child);
    CHECK_EQ(system(command[0]), 0);             /* NOLINT: that is what is tested */
    CHECK_EQ(pclose(popen(command[0], "w")), 0); /* NOLINT */
    for (int way = 0; way < 3; way++) {
        child = fork();
        if (child == 0 && way == 0)
            execv(command[0], command);
        else if (child == 0 && way == 1)
            fexecve(open(command[0], O_RDONLY | O_CLOEXEC), command, environ);
        else if (child == 0)
            execveat(open("/", O_PATH | O_CLOEXEC), command[0] + 1, command, environ, 0);
        CHECK(child > 0);
        wait_for_success(child);
    }
    CHECK_EQ(execl("/nonexistent", "nonexistent", NULL), -1);
    work(150);
}
