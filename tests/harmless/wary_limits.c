#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "wary.h"

enum {
    SMALL_STACK = 128 << 10 /* the least that arm64 allows */
};

/* Let the address space grow by only so much. */
static void limit_growth(size_t bytes)
{
    char text[64] = "";
    int fd = open("/proc/self/statm", O_RDONLY);
    CHECK(read(fd, text, sizeof text - 1) > 0);
    close(fd);
    struct rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    limit.rlim_cur = strtoul(text, NULL, 10) * getpagesize() + bytes;
    CHECK_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

static _Atomic int started;

static void *idle(void *unused)
{
    started++;
    pause();
    return unused;
}

static void start_idle_thread(pthread_attr_t *attributes)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, attributes, idle, NULL), 0);
}

void threads_under_limit(char **arguments)
{
    (void)arguments;
    enum {
        COUNT = 400
    };
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, SMALL_STACK);
    limit_growth((size_t)COUNT * SMALL_STACK * 3 / 2);
    for (int i = 0; i < COUNT; i++)
        start_idle_thread(&small);
    work(100);
}

/* The threads' own stacks are there already, and nothing more can be mapped. */
void thread_without_memory(char **arguments)
{
    (void)arguments;
    enum {
        COUNT = 20
    };
    static _Alignas(4096) char stacks[COUNT][SMALL_STACK];
    puts("begun"); /* so that there is a heap */
    limit_growth(0);
    for (int i = 0; i < COUNT; i++) {
        pthread_attr_t given;
        pthread_attr_init(&given);
        pthread_attr_setstack(&given, stacks[i], SMALL_STACK);
        start_idle_thread(&given);
    }
    while (started < COUNT)
        usleep(1000);
}

static _Atomic bool finished;

/* Closes every descriptor, opens a file, and sees that it gets the lowest number and keeps it. */
static void *recycle(void *unused)
{
    while (!finished) {
        for (int fd = 3; fd < 6; fd++)
            close(fd);
        CHECK_EQ(open("victim", O_RDWR | O_CREAT | O_CLOEXEC, 0600), 3);
        struct stat st;
        CHECK(fstat(3, &st) == 0 && st.st_size == 0);
    }
    return unused;
}

void recycles_descriptors(char **arguments)
{
    (void)arguments;
    pthread_t recycler;
    CHECK_EQ(pthread_create(&recycler, NULL, recycle, NULL), 0);
    for (int i = 0; i < 100; i++) {
        if (i < 8)
            start_idle_thread(NULL);
        pid_t child;
        CHECK_EQ(posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ),
                 0);
        wait_for_success(child);
        for (int k = 0; k < 10; k++)
            CHECK_EQ(execl("/nonexistent", "nonexistent", NULL), -1);
    }
    finished = true;
    pthread_join(recycler, NULL);
    work(50);
}

static KEEP void large_frames(int depth)
{
    volatile char large[100 << 10];
    large[0] = (char)depth;
    if (depth)
        large_frames(depth - 1);
    else
        work(200);
    large[1] = large[0];
}

void deep_stack(char **arguments)
{
    (void)arguments;
    large_frames(1);
    NO_TAIL_CALL;
}
