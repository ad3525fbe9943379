#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "wary.h"

static bool without_libc;

/* Give the listed calls one verdict, and all others another. The list ends with -1. */
static void install_filter(const int *calls, uint32_t listed, uint32_t others)
{
    struct sock_filter code[64] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    unsigned short count = 1;
    for (; *calls >= 0; calls++) {
        code[count++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, *calls, 0, 1);
        code[count++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, listed);
    }
    code[count++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, others);
    CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    struct sock_fprog filter = {count, code};
    if (without_libc)
        CHECK_EQ(direct_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, (long)&filter, 0), 0);
    else
        CHECK_EQ(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter), 0);
}

/* Not even the return from a signal handler is allowed. */
void allowlist(char **arguments)
{
    (void)arguments;
    work(50);
    install_filter((int[]){SYS_clock_gettime, SYS_write, SYS_exit_group, SYS_clone, SYS_wait4,
                           SYS_set_robust_list, SYS_rt_sigprocmask, SYS_brk, SYS_getrandom,
                           SYS_fstat, SYS_newfstatat, -1},
                   SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
    work(50);
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    wait_for_success(child);
}

void strict_mode(char **arguments)
{
    (void)arguments;
    /* A process that has a filter, as in a container, cannot enter it. */
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT))
        return;
    for (int i = 0; i < 100000000; i++)
        __asm__ volatile("");
    syscall(SYS_exit, write(1, "ok\n", 3) != 3);
}

static const int timer_calls[] = {SYS_timer_create, SYS_timer_delete, SYS_process_vm_readv, -1};

static void *work_briefly(void *unused)
{
    work(100);
    return unused;
}

/* Kills for calls that the sampler makes, or for one that it does not, and then goes on as any
 * program would. */
void denylist(char **arguments)
{
    const int *calls = strcmp(arguments[0], "reboot") == 0 ? (int[]){SYS_reboot, -1} : timer_calls;
    without_libc = strcmp(arguments[0], "unseen") == 0;
    install_filter(calls, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, work_briefly, NULL), 0);
    pthread_join(thread, NULL);
    pid_t child = fork();
    if (child == 0) {
        execv(arguments[1], arguments + 1);
        _exit(127);
    }
    wait_for_success(child);
    CHECK_EQ(system("true"), 0); /* NOLINT: it starts a program behind the sampler's back */
}

void filter_in_vfork_child(char **command)
{
    pid_t child = vfork(); /* NOLINT: that is what is tested */
    if (child == 0) {
        install_filter(timer_calls, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW); /* NOLINT */
        execv(command[0], command);
        _exit(127);
    }
    wait_for_success(child);
    work(150);
}

void under_filter(char **command)
{
    install_filter(timer_calls, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
    execv(command[0], command);
    FAIL("cannot run %s", command[0]);
}
