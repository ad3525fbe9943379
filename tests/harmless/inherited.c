/* Prints what it has inherited: its signal mask, ignored and pending signals, and descriptors. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

int main(void)
{
    sigset_t blocked, pending;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    sigpending(&pending);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigismember(&blocked, number) == 1)
            printf("blocked:%d ", number);
        if (sigismember(&pending, number) == 1)
            printf("pending:%d ", number);
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL)
            printf("ignored:%d ", number);
    }
    for (int fd = 0; fd < 2048; fd++)
        if (fcntl(fd, F_GETFD) >= 0)
            printf("open:%d ", fd);
    puts("");
    return 0;
}
