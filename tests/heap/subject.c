/* Usage: subject SCENE [ARGUMENT]    Allocates known amounts, each in a function of its own. */
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <ownperf/heap.h>
#include <ownperf/runtime.h>
#include <ownperf/trace.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/burn.h"
#include "support/check.h"

#define SITE static KEEP

enum {
    KIB = 1 << 10,
    MIB = 1 << 20,
};

static void *volatile sink;
static char **arguments;

#define LEAK(name, call) \
    SITE void name(void) \
    {                    \
        sink = call;     \
    }

LEAK(by_malloc, malloc(1001))
LEAK(by_calloc, calloc(2, 501))
LEAK(by_realloc, realloc(malloc(7), 1003))
LEAK(by_reallocarray, reallocarray(malloc(7), 4, 251))
LEAK(by_memalign, memalign(64, 1005))
LEAK(by_aligned_alloc, aligned_alloc(64, 1024))
LEAK(by_valloc, valloc(1007))
LEAK(by_strdup, strdup("eleven more"))
LEAK(in_constructor, malloc(1009))
LEAK(in_thread, malloc(1010))
LEAK(in_thread_destructor, malloc(1011))
LEAK(in_child, malloc(1012))
LEAK(before_exec, malloc(1013))
LEAK(after_exec, malloc(1014))

SITE void by_posix_memalign(void)
{
    void *block;
    CHECK(!posix_memalign(&block, 64, 1008));
}

__attribute__((constructor)) static void construct(void)
{
    in_constructor();
}

static void family(void)
{
    by_malloc(), by_calloc(), by_realloc(), by_reallocarray(), by_memalign();
    by_aligned_alloc(), by_valloc(), by_posix_memalign(), by_strdup();

    /* Results are as they are without us. */
    volatile size_t huge = SIZE_MAX / 2;
    void *block = NULL;
    errno = EDOM;
    free(malloc(MIB));
    CHECK(errno == EDOM && !dlerror());
    CHECK(!malloc(huge) && errno == ENOMEM && !calloc(huge, 4) && !reallocarray(NULL, huge, 4));
    CHECK(posix_memalign(&block, 3, 8) == EINVAL && !block);
    CHECK(!dlsym(RTLD_DEFAULT, "no_such_symbol") && strstr(dlerror(), "no_such_symbol"));
}

SITE void hold(void **blocks, size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        blocks[i] = malloc(size);
}

SITE void churn(size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        free(sink = malloc(size));
}

SITE void leak(size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        sink = malloc(size);
}

/* A peak of 40 MB, which is freed; 64 MB that is freed at once; and 10 MB that never is. */
static void phases(void)
{
    static void *blocks[20000];
    hold(blocks, 20000, 2000);
    for (size_t i = 0; i < 20000; i++)
        free(blocks[i]);
    churn(arguments[0] ? strtoul(arguments[0], NULL, 10) : 1000000, 64);
    leak(100, 100000);
}

static void destroy_value(void *value)
{
    free(value);
    in_thread_destructor();
}

SITE void *work(void *key)
{
    CHECK(!pthread_setspecific(*(pthread_key_t *)key, malloc(50)));
    in_thread();
    churn(2000, 100);
    return malloc(5000); /* for another thread to free */
}

static void wait_for(pid_t child)
{
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

/* Forks while the threads allocate. */
static void tasks(void)
{
    pthread_key_t key;
    pthread_t threads[4];
    void *inherited = malloc(777);
    CHECK(!pthread_key_create(&key, destroy_value));
    for (size_t i = 0; i < 4; i++)
        CHECK(!pthread_create(&threads[i], NULL, work, &key));
    for (int i = 0; i < 3; i++) {
        pid_t child = fork();
        if (child == 0 && i < 2) {
            free(inherited);
            in_child();
            _exit(0);
        }
        if (child == 0) {
            before_exec();
            execle("/proc/self/exe", "subject", "exec", NULL, (char *[]){NULL});
        }
        wait_for(child);
    }
    for (size_t i = 0; i < 4; i++) {
        void *block;
        CHECK(!pthread_join(threads[i], &block));
        free(block);
    }
    free(inherited);
}

SITE char *map(size_t size, int access)
{
    char *memory = mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

SITE void grow(void *memory, size_t size, size_t new_size)
{
    CHECK(mremap(memory, size, new_size, MREMAP_MAYMOVE) != MAP_FAILED);
}

/* The peak is 8 + 4 MiB. 6 of the 8 remain, and the 4. */
static void mappings(void)
{
    char *memory = map(8 * MIB, PROT_READ | PROT_WRITE);
    map(64 * MIB, PROT_NONE);
    grow(map(MIB, PROT_READ), MIB, 4 * MIB);
    CHECK(!munmap(memory + 2 * MIB, 2 * MIB));
    free(sink = malloc(32 * MIB));
}

/* Its first block has the address of one from malloc(). */
SITE void from_pool(void)
{
    char *pool = malloc(16);
    for (int i = 0; i < 10; i++)
        ownperf_heap_allocated(pool + i, 300);
    for (int i = 0; i < 4; i++)
        ownperf_heap_freed(pool + i);
    ownperf_heap_allocated(NULL, 5);
    ownperf_heap_freed(NULL);
}

static void scopes(void)
{
    for (int i = 0; i < 3; i++) {
        CHECK(!ownperf_label_set("tenant", i ? "north" : "south"));
        OWNPERF_SPAN("request");
        churn(10, 100 * KIB);
    }
}

/* After the filter no record can be sent, so the releases are lost. */
static void confined(void)
{
    static void *blocks[100];
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    hold(blocks, 100, 10000);
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
    for (size_t i = 0; i < 100; i++)
        free(blocks[i]);
}

/* It is killed with blocks in use that are old, and others that are not. */
static void killed(void)
{
    static void *blocks[1];
    leak(1, 3 * MIB);
    usleep(1000000);
    hold(blocks, 1, 2 * MIB);
    raise(SIGKILL);
}

/* A bare child's free(), jemalloc's own release, and a pool that reuses an address unannounced. */
SITE void odd_releases(void)
{
    by_malloc();
    pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); /* so no fork handler runs */
    if (child == 0) {
        free(sink);
        _exit(0);
    }
    wait_for(child);

    void *(*allocate)(size_t, int) = dlsym(RTLD_DEFAULT, "mallocx");
    void (*release)(void *, size_t, int) = dlsym(RTLD_DEFAULT, "sdallocx");
    if (allocate)
        sink = allocate(1002, 0);
    else
        by_calloc();
    release(sink, 1002, 0);

    for (int i = 0; i < 1000; i++)
        ownperf_heap_allocated(&child, 7);
}

static void plugin(void)
{
    void *library = dlopen(arguments[0], RTLD_NOW);
    CHECK(library);
    int (*run)(void) = dlsym(library, "use_operators");
    CHECK(run && run() == 0);
}

static void whose_malloc(void)
{
    Dl_info info;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "malloc"), &info));
    puts(basename(info.dli_fname));
}

/* Answers each line with its ID, after leaking so many blocks of 1,000 bytes. For 0 it allocates
 * and frees more than any ring has room for. */
static void service(void)
{
    churn(50, 2000);
    for (unsigned count = 0; printf("%d\n", getpid()), fflush(stdout), scanf("%u", &count) == 1;)
        if (count)
            leak(count, 1000);
        else
            churn(100000, MIB);
}

/* It loses its releases, and then answers and waits. The filter forbids getpid(). */
static void confined_service(void)
{
    pid_t pid = getpid();
    confined();
    printf("%d\n", pid);
    fflush(stdout);
    getchar();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenes[] = {
        {"family", family},     {"phases", phases},
        {"tasks", tasks},       {"exec", after_exec},
        {"mappings", mappings}, {"pool", from_pool},
        {"scopes", scopes},     {"confined", confined},
        {"killed", killed},     {"plugin", plugin},
        {"odd", odd_releases},  {"whose", whose_malloc},
        {"service", service},   {"confined-service", confined_service},
    };
    CHECK(argc > 1);
    arguments = argv + 2;
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)
        if (!strcmp(argv[1], scenes[i].name))
            scenes[i].run();
    return 0;
}
