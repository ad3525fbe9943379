/* Usage: calls SCENE [NUMBER]    Makes system calls whose outcome is known. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "support/check.h"

static long number;
static int ends[2], file;
static atomic_int other_tid;
static cpu_set_t allowed;

static void read_proc(int pid, const char *name, char text[256])
{
    snprintf(text, 256, "/proc/%d/%s", pid, name);
    int fd = open(text, O_RDONLY);
    ssize_t size = read(fd, text, 255);
    CHECK(size > 0);
    text[size] = '\0';
    close(fd);
}

/* Until the thread sleeps in this call, with this third argument unless that is negative. */
static void await_call(int tid, long call, long third)
{
    for (char text[256], *at;; usleep(200)) {
        read_proc(tid, "syscall", text);
        if (strtol(text, &at, 10) != call || at == text)
            continue;
        strtoul(at, &at, 16);
        strtoul(at, &at, 16);
        if (third < 0 || strtol(at, NULL, 16) == third)
            return;
    }
}

static pthread_t start(void *(*run)(void *), long argument)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, run, (void *)argument), 0);
    return thread;
}

static void feed_pipe(int signal)
{
    (void)!write(ends[1], &signal, 1);
}

static void *interrupt_main(void *unused)
{
    await_call(getpid(), SYS_read, 1);
    tgkill(getpid(), getpid(), SIGUSR1);
    await_call(getpid(), SYS_clock_nanosleep, -1);
    tgkill(getpid(), getpid(), SIGUSR1);
    return unused;
}

static void fork_one_that(int signal)
{
    pid_t child = fork();
    if (!child && signal)
        raise(signal);
    if (!child)
        _exit(3);
    CHECK_EQ(waitpid(child, NULL, 0), child);
}

/* Calls that are restarted, interrupted, unknown, or that never return. */
static void awkward(void)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    fork_one_that(0);
    fork_one_that(SIGKILL);

    char byte;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = feed_pipe, .sa_flags = SA_RESTART}, NULL);
    start(interrupt_main, 0);
    CHECK_EQ(read(ends[0], &byte, 1), 1);
    CHECK(nanosleep(&(struct timespec){1000}, NULL) && errno == EINTR);
    CHECK(syscall(999) && close(-1));
    execl("/nowhere", "nowhere", NULL);
    execl("/proc/self/exe", "calls", "nothing", NULL);
}

static void *exec_from_here(void *unused)
{
    await_call(getpid(), SYS_read, 1);
    execl("/proc/self/exe", "calls", "nothing", NULL);
    return unused;
}

static void thread_exec(void)
{
    char byte;
    start(exec_from_here, 0);
    (void)!read(ends[0], &byte, 1);
}

static uint64_t now(clockid_t clock)
{
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * UINT64_C(1000000000) + t.tv_nsec;
}

__attribute__((noinline)) static void nap(void)
{
    CHECK_EQ(nanosleep(&(struct timespec){0, 50000000}, NULL), 0);
}

/* Works in the kernel for so many milliseconds. Returns the CPU time that it took. */
__attribute__((noinline)) static uint64_t toil(uint64_t milliseconds)
{
    static char buffer[4 << 20];
    int fd = open("/dev/urandom", O_RDONLY);
    uint64_t begun = now(CLOCK_THREAD_CPUTIME_ID), took;
    do
        CHECK(read(fd, buffer, sizeof buffer) > 0);
    while ((took = now(CLOCK_THREAD_CPUTIME_ID) - begun) < milliseconds * 1000000);
    return took;
}

/* Prints when the nap began and ended, and the CPU time of the toil. */
static void slow(void)
{
    unsigned long long before = now(CLOCK_MONOTONIC_RAW);
    nap();
    unsigned long long after = now(CLOCK_MONOTONIC_RAW), took = toil(number);
    printf("%llu %llu %llu\n", before, after, took);
}

static void move(int tid, unsigned turn)
{
    cpu_set_t one;
    int cpu = -1;
    for (unsigned left = turn % CPU_COUNT(&allowed) + 1; left; left -= CPU_ISSET(cpu, &allowed))
        cpu++;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    CHECK_EQ(sched_setaffinity(tid, sizeof one, &one), 0);
}

/* Each call returns its own argument, which no other has. */
static void seek(long first, long count)
{
    for (long i = first; i < first + count; i++)
        CHECK_EQ(lseek(file, i, SEEK_SET), i);
}

/* The recorder is this process's parent. */
static void stop_recorder(void)
{
    char text[256] = "";
    kill(getppid(), SIGSTOP);
    while (!strstr(text, ") T"))
        read_proc(getppid(), "stat", text);
}

static void *read_one_then_two(void *unused)
{
    char bytes[2];
    move(0, 1);
    other_tid = gettid();
    CHECK_EQ(read(ends[0], bytes, 1), 1);
    CHECK_EQ(read(ends[0], bytes, 2), 2);
    return unused;
}

/* One call's return and the next one's start fall on a CPU whose ring is full, while the first's
 * start and the second's return are recorded. */
static void trap(void)
{
    pthread_t reader = start(read_one_then_two, 0);
    while (!other_tid)
        usleep(200);
    await_call(other_tid, SYS_read, 1);
    move(0, 0);
    stop_recorder();
    seek(0, number);
    move(other_tid, 0);
    CHECK_EQ(write(ends[1], "1", 1), 1);
    await_call(other_tid, SYS_read, 2);
    move(other_tid, 1);
    CHECK_EQ(write(ends[1], "22", 2), 2);
    pthread_join(reader, NULL);
    kill(getppid(), SIGCONT);
}

static void *seek_on_the_move(void *index)
{
    for (long done = 0; done < number; done += 500) {
        move(0, (long)index + done / 500);
        seek((long)index * number + done, 500);
        if (!index && done / 500 % 32 == 0)
            stop_recorder();
        if (!index && done / 500 % 32 == 24)
            kill(getppid(), SIGCONT);
    }
    return NULL;
}

/* Prints how often it left a CPU. */
static void flood(void)
{
    pthread_t threads[4];
    struct rusage usage;
    for (long i = 0; i < 4; i++)
        threads[i] = start(seek_on_the_move, i);
    for (long i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    kill(getppid(), SIGCONT);
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld\n", usage.ru_nvcsw + usage.ru_nivcsw);
}

static void *seek_ten(void *first)
{
    seek((long)first, 10);
    return NULL;
}

static void *wait_for_ever(void *unused)
{
    char bytes[7];
    other_tid = gettid();
    (void)!read(ends[0], bytes, 7);
    return unused;
}

/* Starts threads until it is sent a byte, then makes ten calls in each of two, leaves a third in a
 * call, says so, and waits for another byte. */
static void served(void)
{
    char byte;
    puts("ready");
    fflush(stdout);
    while (!poll(&(struct pollfd){0, POLLIN}, 1, 1))
        pthread_join(start(seek_ten, 1000), NULL);
    CHECK_EQ(read(0, &byte, 1), 1);
    seek(0, 10);
    pthread_join(start(seek_ten, 10), NULL);
    start(wait_for_ever, 0);
    while (!other_tid)
        usleep(200);
    await_call(other_tid, SYS_read, 7);
    puts("done");
    fflush(stdout);
    CHECK(read(0, &byte, 1) >= 0);
}

static void nothing(void)
{
}

/* A 64-bit program's calls by the 32-bit entry, among native ones that have the same numbers. */
static void int80(void)
{
#ifdef __x86_64__
    enum {
        FORK_32 = 2,    /* open, natively */
        GETPID_32 = 20, /* writev */
        DUP2_32 = 63    /* uname */
    };
    const long calls[][3] = {{GETPID_32}, {DUP2_32, 0x7700000000 | 99, 98}, {FORK_32}};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        long result = calls[i][0];
        __asm__ volatile("int $0x80"
                         : "+a"(result)
                         : "b"(calls[i][1]), "c"(calls[i][2])
                         : "r8", "r9", "r10", "r11", "memory");
        if (calls[i][0] == FORK_32 && !result)
            _exit(0);
    }
    CHECK(wait(NULL) > 0);
    CHECK_EQ(syscall(SYS_writev, file, NULL, 0), 0);
#endif
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {
        {"awkward", awkward}, {"thread-exec", thread_exec}, {"slow", slow},       {"trap", trap},
        {"flood", flood},     {"served", served},           {"nothing", nothing}, {"int80", int80}};
    number = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    CHECK(argc > 1 && !pipe(ends) && !sched_getaffinity(0, sizeof allowed, &allowed));
    file = memfd_create("calls", 0);
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)
        if (!strcmp(argv[1], scenes[i].name)) {
            scenes[i].play();
            return 0;
        }
    return 2;
}
