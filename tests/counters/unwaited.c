/* Usage: unwaited ignore|nocldwait|wait CHILDREN MILLISECONDS
 * Runs children one after another, each for that much CPU time. In the first two modes the kernel
 * reaps them, and adds their time to nobody's. After that it waits for the end of its input. */
#include <signal.h>

#include "counters/work.h"

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    struct sigaction action = {.sa_handler = strcmp(argv[1], "ignore") ? SIG_DFL : SIG_IGN,
                               .sa_flags = strcmp(argv[1], "nocldwait") ? 0 : SA_NOCLDWAIT};
    CHECK(!sigaction(SIGCHLD, &action, NULL));
    for (long left = strtol(argv[2], NULL, 10); left > 0; left--) {
        if (!fork()) {
            spin(strtol(argv[3], NULL, 10) * NS_PER_MS);
            _exit(0);
        }
        wait(NULL); /* which lasts until the child has gone, in every mode */
    }
    puts("done");
    fflush(stdout);
    getchar();
    return 0;
}
