/* Usage: shapes NAME
 * Spins in leaf() under one of several awkward stacks. The tests build it with various flags. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KEEP __attribute__((noipa))
/* After a call, this keeps it from being a tail call. */
#define STAY() __asm__ volatile("")

static KEEP void leaf(long milliseconds)
{
    for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
        for (volatile int i = 0; i < 100000; i++)
            continue;
}

static KEEP void middle(void)
{
    volatile char buffer[200];
    buffer[0] = 1;
    leaf(200);
    buffer[1] = buffer[0];
}

static KEEP void *in_thread(void *unused)
{
    middle();
    return unused;
}

static KEEP void on_signal(int number)
{
    (void)number;
    middle();
    STAY();
}

static KEEP void raises(void)
{
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    STAY();
}

static KEEP void grows_frame(size_t bytes)
{
    char buffer[bytes];
    memset(buffer, 1, bytes);
    __asm__ volatile("" : : "r"(buffer) : "memory");
    leaf(200);
}

/* On arm64 its size fits no instruction that adds a constant. */
static KEEP void medium_frame(void)
{
    char buffer[10000];
    memset(buffer, 1, sizeof buffer);
    __asm__ volatile("" : : "r"(buffer) : "memory");
    grows_frame(300);
    STAY();
}

/* With two callers, nothing but the stack says which one called. */
static KEEP void huge_frame(void)
{
    volatile char buffer[200 << 10];
    buffer[0] = 1;
    leaf(25);
    buffer[1] = buffer[0];
}

static KEEP void first_caller(void)
{
    huge_frame();
    STAY();
}

static KEEP void second_caller(void)
{
    huge_frame();
    STAY();
}

static KEEP void *huge_thread(void *unused)
{
    char buffer[200 << 10];
    memset(buffer, 1, sizeof buffer);
    __asm__ volatile("" : : "r"(buffer) : "memory");
    leaf(200);
    return unused;
}

/* A thread's first function, in one thread, and an ordinary callee in the next. */
static KEEP void *has_two_roles(void *unused)
{
    volatile char buffer[200 << 10];
    for (size_t i = 0; i < sizeof buffer; i += 1024)
        buffer[i] = 1;
    leaf(200);
    return unused;
}

static KEEP void *calls_it(void *unused)
{
    has_two_roles(unused);
    STAY();
    return unused;
}

static KEEP void second_leaf(long milliseconds)
{
    leaf(milliseconds);
    STAY();
}

/* Both are a thread's first function, and are then reached in ways that are no direct call. The
 * end of the first one's frame is known from its rule, and that of the second is not. */
static KEEP void *large_worker(void *work)
{
    volatile char buffer[200 << 10];
    for (size_t i = 0; i < sizeof buffer; i += 1024)
        buffer[i] = 1;
    ((void (*)(long))work)(200);
    return NULL;
}

static KEEP void descend(void (*work)(long), int depth)
{
    volatile char buffer[200];
    buffer[0] = 1;
    if (depth)
        descend(work, depth - 1);
    else
        work(200);
    buffer[1] = buffer[0];
}

static KEEP void *deep_worker(void *work)
{
    descend((void (*)(long))work, 1000);
    STAY();
    return NULL;
}

static KEEP void *calls_by_pointer(void *worker)
{
    ((void *(*)(void *))worker)((void *)second_leaf);
    STAY();
    return NULL;
}

static int run_thread_with(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    return pthread_create(&thread, &attributes, function, argument) || pthread_join(thread, NULL);
}

static int run_thread(void *(*function)(void *))
{
    return run_thread_with(function, NULL);
}

static int run_directly_then_by_pointer(void *(*worker)(void *))
{
    return run_thread_with(worker, (void *)leaf) ||
           run_thread_with(calls_by_pointer, (void *)worker);
}

static KEEP void odd(int depth);

static KEEP void even(int depth)
{
    if (depth)
        odd(depth - 1);
    else
        leaf(200);
    STAY();
}

static KEEP void odd(int depth)
{
    even(depth - 1);
    STAY();
}

static KEEP void recurse(int depth)
{
    volatile char buffer[200];
    buffer[0] = 1;
    if (depth)
        recurse(depth - 1);
    else
        leaf(200);
    buffer[1] = buffer[0];
}

static KEEP void starts_recursion(void)
{
    recurse(1000);
    STAY();
}

/* Called directly, where it is not sampled, and then through a pointer. */
static KEEP void pointed_at(long milliseconds)
{
    volatile char buffer[200 << 10];
    buffer[0] = 1;
    if (milliseconds)
        leaf(milliseconds);
    buffer[1] = buffer[0];
}

static KEEP void decoy(void)
{
    pointed_at(0);
    STAY();
}

static KEEP void by_pointer(void (*function)(long))
{
    function(200);
    STAY();
}

static KEEP void late_leaf(long milliseconds)
{
    leaf(milliseconds);
    STAY();
}

/* Called through a pointer, so that only the stack tells its caller. */
static KEEP void has_hole(void (*work)(long), long milliseconds)
{
    char untouched[20 << 10];
    __asm__ volatile("" : : "r"(untouched) : "memory");
    work(milliseconds);
    STAY();
}

static void (*volatile through_hole)(void (*)(long), long) = has_hole;
static pthread_barrier_t early_is_done;

static KEEP void *early_thread(void *unused)
{
    through_hole(leaf, 400);
    pthread_barrier_wait(&early_is_done);
    return unused;
}

static KEEP void *late_thread(void *unused)
{
    pthread_barrier_wait(&early_is_done);
    through_hole(late_leaf, 200);
    return unused;
}

/* The late threads sleep while the early one shows what their stacks will look like. */
static int run_threads_with_holes(void)
{
    enum {
        COUNT = 4
    };
    pthread_t threads[COUNT];
    int err = pthread_barrier_init(&early_is_done, NULL, COUNT);
    for (int i = 0; !err && i < COUNT; i++)
        err = pthread_create(&threads[i], NULL, i < COUNT - 1 ? late_thread : early_thread, NULL);
    for (int i = 0; !err && i < COUNT; i++)
        err = pthread_join(threads[i], NULL);
    return err;
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    if (!strcmp(name, "plain")) {
        middle();
    } else if (!strcmp(name, "medium")) {
        medium_frame();
    } else if (!strcmp(name, "signal")) {
        raises();
    } else if (!strcmp(name, "thread")) {
        return run_thread(in_thread);
    } else if (!strcmp(name, "huge-thread")) {
        return run_thread(huge_thread);
    } else if (!strcmp(name, "two-roles")) {
        return run_thread(has_two_roles) || run_thread(calls_it);
    } else if (!strcmp(name, "large_worker")) {
        return run_directly_then_by_pointer(large_worker);
    } else if (!strcmp(name, "deep_worker")) {
        return run_directly_then_by_pointer(deep_worker);
    } else if (!strcmp(name, "huge")) {
        /* In rounds, so that samples which a stalled collector loses are of both alike. */
        for (int i = 0; i < 8; i++) {
            first_caller();
            second_caller();
        }
    } else if (!strcmp(name, "holes")) {
        return run_threads_with_holes();
    } else if (!strcmp(name, "recursion")) {
        starts_recursion();
    } else if (!strcmp(name, "mutual")) {
        even(10000);
    } else if (!strcmp(name, "pointer")) {
        decoy();
        by_pointer(pointed_at);
    } else {
        return 2;
    }
    return 0;
}
