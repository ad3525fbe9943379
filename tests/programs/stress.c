/* Usage: stress KIND    Does what a profiler is apt to break, and prints "ok" if nothing broke. */
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

#include "burn.h"
#include "support/check.h"

/* The plugins are found through $ORIGIN, which a stand-in for dlopen() would break. */
static void *call_plugin(const char *name, double ms)
{
    void *library = dlopen(name, RTLD_NOW);
    if (!library)
        FAIL("%s", dlerror());
    void (*run)(double) = dlsym(library, "run");
    run(ms);
    CHECK_EQ(dlclose(library), 0);
    return run;
}

static KEEP void *via_red(double ms, const char *name)
{
    void *address = call_plugin(name, ms);
    NO_TAIL_CALL;
    return address;
}

static KEEP void *via_blue(double ms, const char *name)
{
    void *address = call_plugin(name, ms + 0.001);
    NO_TAIL_CALL;
    return address;
}

static void same_address(void)
{
    for (int i = 0; i < 60; i++)
        CHECK(via_red(5, "libred.so") == via_blue(5, "libblue.so"));
}

static void silent_library(void)
{
    CHECK(via_red(400, "libred-bare.so") == via_blue(400, "libblue-bare.so"));
}

static void *load_in_loop(void *unused)
{
    for (double end = cpu_ms() + 400; cpu_ms() < end;) {
        call_plugin("libred.so", 0);
        call_plugin("libblue.so", 0);
    }
    return unused;
}

static void *allocate_in_loop(void *unused)
{
    uint64_t seed = 1;
    void *blocks[64] = {0};
    for (double end = cpu_ms() + 400; cpu_ms() < end;)
        for (int i = 0; i < 6400; i++) {
            free(blocks[i % 64]);
            CHECK(blocks[i % 64] = malloc(1 + check_random(&seed) % 200000));
        }
    for (int i = 0; i < 64; i++)
        free(blocks[i]);
    return unused;
}

static void wait_for(pid_t child, int expected)
{
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, expected);
}

static void *fork_in_loop(void *unused)
{
    for (int i = 0; i < 200; i++) {
        pid_t child = fork();
        if (child == 0 && i % 2)
            execlp("true", "true", NULL);
        if (child == 0)
            _exit(0);
        wait_for(child, 0);
    }
    return unused;
}

static void together(void *(*first)(void *), void *(*second)(void *))
{
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, i ? first : second, NULL), 0);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}

static void loading(void)
{
    together(load_in_loop, allocate_in_loop);
}

static void allocating(void)
{
    together(allocate_in_loop, allocate_in_loop);
}

static void forking(void)
{
    together(fork_in_loop, allocate_in_loop);
}

static KEEP void forked_child(void)
{
    pid_t child = fork();
    if (child == 0) {
        BURN(300);
        _exit(0);
    }
    wait_for(child, 0);
}

static void *sleep_in_loop(void *unused)
{
    for (int i = 0; i < 200; i++) {
        BURN(1);
        CHECK_EQ(poll(NULL, 0, 1), 0);
        CHECK_EQ(usleep(200), 0);
    }
    return unused;
}

static void sleeping(void)
{
    together(sleep_in_loop, allocate_in_loop);
}

static KEEP int c11_thread(void *unused)
{
    (void)unused;
    BURN(300);
    return -7;
}

static void c11_threads(void)
{
    thrd_t thread;
    int result;
    CHECK_EQ(thrd_create(&thread, c11_thread, NULL), thrd_success);
    CHECK_EQ(thrd_join(thread, &result), thrd_success);
    CHECK_EQ(result, -7);
}

static volatile sig_atomic_t received;

static void count_signal(int number)
{
    (void)number;
    received++;
}

static void own_profiling_timer(void)
{
    signal(SIGPROF, count_signal);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    BURN(300);
    CHECK(received > 5);
}

static const int our_signals[] = {SIGURG, SIGVTALRM};

static void handles_our_signal(void)
{
    for (int i = 0; i < 2; i++) {
        BURN(50);
        CHECK(signal(our_signals[i], count_signal) == SIG_DFL);
        BURN(50);
        raise(our_signals[i]);
        CHECK_EQ(received, i + 1);
    }
}

static void waits_for_our_signal(void)
{
    for (int i = 0; i < 2; i++) {
        sigset_t set, now;
        sigemptyset(&set);
        sigaddset(&set, our_signals[i]);
        sigprocmask(SIG_BLOCK, &set, NULL);
        BURN(50);
        sigprocmask(SIG_BLOCK, NULL, &now);
        CHECK(sigismember(&now, our_signals[i]));
        CHECK_EQ(sigtimedwait(&set, NULL, &(struct timespec){0}), -1);
        kill(getpid(), our_signals[i]);
        CHECK_EQ(sigtimedwait(&set, NULL, &(struct timespec){5, 0}), our_signals[i]);
    }
}

static KEEP void resets_all_signals(void)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, number == SIGCHLD ? SIG_DFL : SIG_IGN);
    raise(SIGVTALRM);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    BURN(300);

    pid_t child = fork();
    if (child == 0) {
        raise(SIGVTALRM);
        _exit(0);
    }
    wait_for(child, SIGVTALRM);
}

static KEEP void small_alternate_stack(void)
{
    static struct {
        char below[8192], stack[5120];
    } memory;
    stack_t stack = {.ss_sp = memory.stack, .ss_size = sizeof memory.stack}, old;
    CHECK(sigaltstack(NULL, &old) == 0 && old.ss_flags == SS_DISABLE);
#if defined(__x86_64__)
    stack.ss_size = 2048;
#endif
    if (sigaltstack(&stack, NULL) == 0)
        CHECK(sigaltstack(NULL, &old) == 0 && old.ss_sp == stack.ss_sp && old.ss_flags == 0);
    BURN(300);
    for (size_t i = 0; i < sizeof memory.below; i++)
        CHECK_EQ(memory.below[i], 0);
}

static KEEP void busy_handler(int number)
{
    volatile unsigned char large[400 << 10];
    large[0] = number;
    BURN(300);
    received = large[0];
}

static void handler_with_full_mask(void)
{
    struct sigaction action = {.sa_handler = busy_handler, .sa_flags = SA_ONSTACK};
    sigfillset(&action.sa_mask);
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
    CHECK_EQ(received, SIGUSR1);
}

static KEEP void blocked_behind_our_back(void)
{
    uint64_t all = UINT64_MAX, old;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, &old, sizeof all);
    BURN(400);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &old, NULL, sizeof all);
}

static void report_crash(int number)
{
    (void)number;
    execlp("echo", "echo", "ok", NULL);
}

static void handler_that_execs(void)
{
    static char stack[8192];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = report_crash, .sa_flags = SA_ONSTACK},
              NULL);
    BURN(200);
    raise(SIGSEGV);
    FAIL("the handler returned");
}

static KEEP void destructor(void *unused)
{
    (void)unused;
    BURN(300);
}

static void *set_key(void *key)
{
    pthread_setspecific(*(pthread_key_t *)key, key);
    return NULL;
}

static void key_destructor(void)
{
    pthread_key_t key;
    pthread_t thread;
    pthread_key_create(&key, destructor);
    CHECK_EQ(pthread_create(&thread, NULL, set_key, &key), 0);
    pthread_join(thread, NULL);
}

/* Neither call changes the loader's list, so neither takes the lock that fork() does not reset. */
static void reopen_libc(void)
{
    CHECK_EQ(dlclose(dlopen("libc.so.6", RTLD_NOW)), 0);
}

static void *reopen_in_loop(void *unused)
{
    while (!received)
        reopen_libc();
    return unused;
}

static void forking_while_loading(void)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, reopen_in_loop, NULL), 0);
    for (int i = 0; i < 300 || cpu_ms() < 50; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(20);
            reopen_libc();
            call_plugin("libred.so", 1);
            _exit(0);
        }
        wait_for(child, 0);
    }
    received = 1;
    pthread_join(thread, NULL);
}

static KEEP void *survivor(void *unused)
{
    BURN(60000);
    return unused;
}

static void first_thread_ends(void)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, survivor, NULL), 0);
    pthread_exit(NULL);
}

static KEEP void in_kernel(void)
{
    static char buffer[1 << 20];
    FILE *zeros = fopen("/dev/zero", "r");
    for (double end = cpu_ms() + 500; cpu_ms() < end;)
        for (int i = 0; i < 32; i++)
            CHECK(read(fileno(zeros), buffer, sizeof buffer) > 0);
    fclose(zeros);
}

static KEEP void crash(void)
{
    BURN(1500);
    raise(SIGSEGV);
}

int main(int argc, char **argv)
{
#define KIND(name)  \
    {               \
#name, name \
    }
    /* clang-format off */
    static const struct {
        const char *name;
        void (*run)(void);
    } kinds[] = {
        KIND(same_address), KIND(silent_library), KIND(loading), KIND(allocating), KIND(forking),
        KIND(forked_child), KIND(sleeping), KIND(c11_threads), KIND(own_profiling_timer),
        KIND(handles_our_signal), KIND(waits_for_our_signal), KIND(resets_all_signals),
        KIND(small_alternate_stack), KIND(in_kernel), KIND(crash), KIND(handler_with_full_mask),
        KIND(blocked_behind_our_back), KIND(handler_that_execs), KIND(key_destructor),
        KIND(forking_while_loading), KIND(first_thread_ends),
    };
    /* clang-format on */
    for (size_t i = 0; argc > 1 && i < sizeof kinds / sizeof *kinds; i++)
        if (!strcmp(argv[1], kinds[i].name)) {
            kinds[i].run();
            puts("ok");
            return 0;
        }
    return 2;
}
