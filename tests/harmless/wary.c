/* Usage: wary KIND [ARGUMENT...]
 * Does something that a preloaded sampler is apt to break, and prints "ok" if nothing broke. */
#include "wary.h"

#include <sys/prctl.h>

KEEP void work(double ms)
{
    BURN(ms);
}

/* Prints its ID, and works for a while at each line of its input. */
void waits_for_tracer(char **arguments)
{
    (void)arguments;
    char line[16];
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    work(50);
    do {
        printf("%d\n", getpid());
        fflush(stdout);
    } while (fgets(line, sizeof line, stdin) && (work(atoi(line)), 1));
}

int main(int argc, char **argv)
{
#define RUN_IF_NAMED(name)                     \
    if (argc > 1 && !strcmp(argv[1], #name)) { \
        name(argv + 2);                        \
        puts("ok");                            \
        return 0;                              \
    }
    WARY_KINDS(RUN_IF_NAMED)
    return 2;
}
