/* Usage: labels threads | requested COUNT | daemon | early | hidden | brief | unit
 *
 * Only serve_K runs with the label tenant=K. */
#include <pthread.h>

#include "subject.h"

#define SERVE(k)                             \
    KEEP static void serve_##k(void)         \
    {                                        \
        for (int i = 0; i < 500000; i++)     \
            __asm__ volatile("" : : "i"(k)); \
    }
FOUR(SERVE)
static void (*const servers[])(void) = ALL_FOUR(serve_);

KEEP static void unlabelled(void)
{
    BURN(15);
}

static void *serve(void *role)
{
    OK(ownperf_label_set("role", role));
    FOR_CPU_MS(80)
    for (int request = 0; request < 8; request++) {
        OK(ownperf_label_set("tenant", (char[]){'0' + request % 4, 0}));
        servers[request % 4]();
    }
    OK(ownperf_label_set("tenant", NULL));
    OK(ownperf_label_set("thread", "<b>\"a,b=c\"\n\x1b\xff"));
    BURN(20);
    ownperf_label_clear();
    unlabelled();
    return NULL;
}

/* The second pair takes over the slots of the first. */
static void in_threads(void)
{
    for (int round = 0; round < 2; round++) {
        pthread_t threads[2];
        for (int i = 0; i < 2; i++)
            CHECK(pthread_create(&threads[i], NULL, serve, round ? "Late" : "Early") == 0);
        for (int i = 0; i < 2; i++)
            pthread_join(threads[i], NULL);
    }
}

KEEP static void ask(void)
{
    OK(ownperf_sample_now());
    NO_TAIL_CALL;
}

KEEP static void ask_often(long count)
{
    OK(ownperf_label_set("asked", "yes"));
    while (count--)
        ask();
    ownperf_label_clear();
}

static void *serve_briefly(void *unused)
{
    OK(ownperf_label_set("tenant", "0"));
    FOR_CPU_MS(2)
    serve_0();
    ask();
    return unused;
}

/* Each has ended before the collector hears of it. */
static void in_brief_threads(void)
{
    for (int i = 0; i < 50; i++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, serve_briefly, NULL) == 0);
        pthread_join(thread, NULL);
    }
}

/* With the keys that ownperf gives to a cgroup's samples, and one that only begins like them. */
static void in_own_unit(void)
{
    static const char *const keys[] = {"unit", "units", "cgroup", "container"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        OK(ownperf_label_set(keys[i], "own"));
    BURN(200);
}

static void close_mirror(void)
{
    for (int fd = 3; fd < 64; fd++) {
        char path[32], target[64] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "ownperf-runtime"))
            close(fd);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc > 1);
    if (!strcmp(argv[1], "daemon")) {
        OK(ownperf_label_set("role", "main"));
        closefrom(3);
    }
    if (!strcmp(argv[1], "early") || !strcmp(argv[1], "hidden"))
        OK(ownperf_label_set("made", "before"));
    if (!strcmp(argv[1], "hidden"))
        close_mirror();
    begin();
    if (!strcmp(argv[1], "brief"))
        in_brief_threads();
    else if (!strcmp(argv[1], "unit"))
        in_own_unit();
    else if (argc > 2)
        ask_often(strtol(argv[2], NULL, 10));
    else
        in_threads();
    return end();
}
