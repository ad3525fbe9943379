/* A parent that starts children as lines on its standard input ask, and answers each with a number.
 * All end when that input does.
 *
 *   busy        Start a child that computes for ever. Answers its ID.
 *   waiter      Start a child that waits for "work". Answers its ID.
 *   exec PATH   Start a waiter that executes this copy of the program first. Answers its ID.
 *   become PATH Execute this copy of the program, which answers its ID.
 *   breed       Start waiters, one after another, until the next line comes. Answers 0 at once.
 *   work MS     Have each waiter compute for so long and end. Answers their number, once they have.
 *   burn MS     Compute in the parent.
 *   short N US  Run N processes in turn, each of which computes for about so long.
 *   title TEXT  Write this over the arguments. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/burn.h"

enum {
    WAITERS_MAX = 150
};

static int orders[2], waiters;

static KEEP void child_work(double ms)
{
    BURN(ms);
}

static KEEP void parent_work(double ms)
{
    BURN(ms);
}

static KEEP void short_work(long microseconds)
{
    for (double end = clock_ms(CLOCK_MONOTONIC) + (double)microseconds / 1e3;
         clock_ms(CLOCK_MONOTONIC) < end;)
        ;
}

static pid_t start_child(void)
{
    pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        exit(1);
    if (!pid && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
        _exit(1);
    return pid;
}

static void wait_for_work(int from)
{
    double ms;
    if (read(from, &ms, sizeof ms) == sizeof ms)
        child_work(ms);
    _exit(0);
}

/* `program` may be NULL. */
static pid_t start_waiter(const char *program)
{
    pid_t pid = start_child();
    waiters++;
    if (pid)
        return pid;
    if (!program)
        wait_for_work(orders[0]);
    dup2(orders[0], 0);
    execl(program, program, "waiter", NULL);
    _exit(1);
}

static long run_waiters(double ms)
{
    long count = waiters;
    for (int i = 0; i < waiters; i++)
        if (write(orders[1], &ms, sizeof ms) != sizeof ms)
            exit(1);
    for (; waiters; waiters--)
        wait(NULL);
    return count;
}

static void breed(void)
{
    while (waiters < WAITERS_MAX && poll(&(struct pollfd){0, POLLIN}, 1, 1) == 0)
        start_waiter(NULL);
}

static void run_short_processes(long count, long microseconds)
{
    for (long i = 0; i < count; i++) {
        pid_t pid = start_child();
        if (!pid) {
            short_work(microseconds);
            _exit(0);
        }
        waitpid(pid, NULL, 0);
    }
}

int main(int argc, char **argv)
{
    size_t room = strchr(argv[argc - 1], '\0') - argv[0];
    if (argc == 2 && !strcmp(argv[1], "waiter"))
        wait_for_work(0);
    if (pipe(orders))
        return 1;
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IONBF, 0);
    printf("%d\n", getpid());
    for (char line[128], text[128]; fgets(line, sizeof line, stdin);) {
        long answer = 0, first, second;
        if (!strcmp(line, "busy\n") && !(answer = start_child()))
            child_work(1e9);
        else if (!strcmp(line, "waiter\n"))
            answer = start_waiter(NULL);
        else if (sscanf(line, "exec %127[^\n]", text) == 1)
            answer = start_waiter(text);
        else if (sscanf(line, "become %127[^\n]", text) == 1)
            answer = execl(text, text, NULL);
        else if (sscanf(line, "work %ld", &first) == 1)
            answer = run_waiters((double)first);
        else if (sscanf(line, "burn %ld", &first) == 1)
            parent_work((double)first);
        else if (sscanf(line, "short %ld %ld", &first, &second) == 2)
            run_short_processes(first, second);
        else if (sscanf(line, "title %127[^\n]", text) == 1)
            strncpy(argv[0], text, room);
        printf("%ld\n", answer);
        if (!strcmp(line, "breed\n"))
            breed();
    }
    return 0;
}
