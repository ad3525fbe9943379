/* A thread whose end perf has told of does not count as living, though /proc still names it. */
#include <sys/wait.h>
#include <unistd.h>

#include "os/procfs.h"
#include "support/check.h"

int main(void)
{
    char name[16];
    siginfo_t info;
    CHECK(proc_thread_lives(getpid(), gettid()));
    pid_t child = fork();
    if (!child)
        _exit(0);
    CHECK(child > 0 && waitid(P_PID, child, &info, WEXITED | WNOWAIT) == 0);
    CHECK(proc_thread_name(child, child, name) && !proc_thread_lives(child, child));
    CHECK(waitpid(child, NULL, 0) == child && !proc_thread_lives(child, child));
    return 0;
}
