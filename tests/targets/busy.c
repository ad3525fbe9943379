/* A program to watch. It runs until SIGUSR1, and then exits with 7. Its main thread spends three
 * parts of its CPU time in heavy() and one in light(), and the thread "side" a little in aside().
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "programs/burn.h"

static volatile sig_atomic_t is_done;

static KEEP void heavy(void)
{
    BURN(15);
}

static KEEP void light(void)
{
    BURN(5);
}

static KEEP void outer(void)
{
    heavy();
    light();
    NO_TAIL_CALL;
}

static KEEP void nap(void)
{
    usleep(30000);
    NO_TAIL_CALL;
}

static KEEP void *aside(void *unused)
{
    pthread_setname_np(pthread_self(), "side");
    for (;;) {
        BURN(3);
        nap();
    }
    return unused;
}

static void finish(int number)
{
    is_done = number;
}

int main(void)
{
    signal(SIGUSR1, finish);
    pthread_create(&(pthread_t){0}, NULL, aside, NULL);
    printf("running as %d\n", getpid());
    fflush(stdout);
    while (!is_done) {
        outer();
        nap();
    }
    return 7;
}
