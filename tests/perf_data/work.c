/* Usage: work    Burns CPU time in a thread and in a child, and then faults pages in. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/burn.h"

#ifndef LEAF
#define LEAF leaf
#endif

static KEEP void LEAF(void)
{
    BURN(40);
}

static KEEP void *in_thread(void *unused)
{
    LEAF();
    NO_TAIL_CALL;
    return unused;
}

static KEEP void in_child(void)
{
    LEAF();
    _exit(0);
}

static KEEP void touch_pages(void)
{
    size_t page = getpagesize();
    for (int i = 0; i < 300; i++)
        *(volatile char *)mmap(NULL, page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
}

int main(void)
{
    pthread_t thread;
    if (fork() == 0)
        in_child();
    if (pthread_create(&thread, NULL, in_thread, NULL) || pthread_join(thread, NULL))
        return 1;
    touch_pages();
    return wait(NULL) < 0;
}
