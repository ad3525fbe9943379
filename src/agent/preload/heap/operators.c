/* The interposers of C++'s operators new and delete.
 *
 * Those of the C++ library call malloc() and free(), and are counted there. Those of jemalloc and
 * tcmalloc do not, and are counted here. Exceptions pass through these functions.
 *
 * No operator has more than three arguments, and all go in registers. So each is declared with
 * three, and passes on whatever the registers hold.
 *
 * A library that replaces operator new and is loaded by dlopen() gets malloc() instead, as it does
 * in any program that links the C++ library. */
#include <dlfcn.h>
#include <stdlib.h>

#include "agent/preload/heap/heap.h"

enum {
    PLAIN = 0,
    ALIGNED = 1, /* its second argument is the alignment */
};

/* clang-format off */
#define EACH_NEW(X)                                                                              \
    X(_Znwm, PLAIN) X(_ZnwmRKSt9nothrow_t, PLAIN)                                                \
    X(_Znam, PLAIN) X(_ZnamRKSt9nothrow_t, PLAIN)                                                \
    X(_ZnwmSt11align_val_t, ALIGNED) X(_ZnwmSt11align_val_tRKSt9nothrow_t, ALIGNED)              \
    X(_ZnamSt11align_val_t, ALIGNED) X(_ZnamSt11align_val_tRKSt9nothrow_t, ALIGNED)

#define EACH_DELETE(X)                                                                           \
    X(_ZdlPv) X(_ZdlPvm) X(_ZdlPvRKSt9nothrow_t) X(_ZdlPvSt11align_val_t)                        \
    X(_ZdlPvmSt11align_val_t) X(_ZdlPvSt11align_val_tRKSt9nothrow_t)                             \
    X(_ZdaPv) X(_ZdaPvm) X(_ZdaPvRKSt9nothrow_t) X(_ZdaPvSt11align_val_t)                        \
    X(_ZdaPvmSt11align_val_t) X(_ZdaPvSt11align_val_tRKSt9nothrow_t)
/* clang-format on */

typedef void *new_function(size_t size, size_t second, size_t third);
typedef void delete_function(void *block, size_t second, size_t third);

struct new_operator {
    const char *name;
    bool is_aligned;
    bool bypasses_malloc;
    new_function *next; /* NULL until it is looked up, and if the program began without C++ */
};

struct delete_operator {
    const char *name;
    delete_function *next;
};

/* A library that is loaded later may bring C++ into the program. We cannot ask the loader for its
 * operators then, since another thread may hold its lock and be waiting for this one. So we do as
 * they would, and look for them only to have a failure handled. */
static void *allocate_alone(const struct new_operator *op, size_t size, size_t second, size_t third,
                            void *caller)
{
    void *block = NULL;
    if (!op->is_aligned)
        block = malloc(size ?: 1);
    else if (posix_memalign(&block, second < sizeof block ? sizeof block : second, size ?: 1))
        block = NULL;
    if (block)
        return block;

    Dl_info info = {0};
    dladdr(caller, &info);
    const char *libraries[] = {info.dli_fname, "libstdc++.so.6", "libc++.so.1"};
    for (size_t i = 0; i < COUNT_OF(libraries); i++) {
        void *library = libraries[i] ? dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD) : NULL;
        new_function *own = library ? dlsym(library, op->name) : NULL;
        if (own)
            return own(size, second, third);
    }
    return NULL;
}

SLOW_PATH void *new_slowly(size_t size, size_t second, size_t third, const struct new_operator *op)
{
    struct call_site site = CALL_SITE();
    heap_operators_prepare();
    if (!op->next)
        return allocate_alone(op, size, second, third, (void *)site.return_address);
    void *block = op->next(size, second, third);
    if (op->bypasses_malloc)
        heap_note_allocation((uintptr_t)block, size, &site);
    return block;
}

#define DEFINE_NEW(symbol, form)                                                   \
    static struct new_operator op##symbol = {#symbol, form};                       \
    INTERPOSER new_function our##symbol __asm__(#symbol);                          \
    void *our##symbol(size_t size, size_t second, size_t third)                    \
    {                                                                              \
        if (op##symbol.next && (!op##symbol.bypasses_malloc || heap_passes(size))) \
            return op##symbol.next(size, second, third);                           \
        return new_slowly(size, second, third, &op##symbol);                       \
    }
EACH_NEW(DEFINE_NEW)

/* If the next one calls free(), that finds the block already gone from the set. */
SLOW_PATH void delete_slowly(void *block, size_t second, size_t third,
                             const struct delete_operator *op)
{
    heap_operators_prepare();
    if (!op->next) {
        free(block);
        return;
    }
    heap_note_release((uintptr_t)block);
    op->next(block, second, third);
}

#define DEFINE_DELETE(symbol)                                          \
    static struct delete_operator op##symbol = {#symbol};              \
    INTERPOSER delete_function our##symbol __asm__(#symbol);           \
    void our##symbol(void *block, size_t second, size_t third)         \
    {                                                                  \
        if (op##symbol.next && !heap_may_be_sampled((uintptr_t)block)) \
            op##symbol.next(block, second, third);                     \
        else                                                           \
            delete_slowly(block, second, third, &op##symbol);          \
    }
EACH_DELETE(DEFINE_DELETE)

static bool is_in_allocator(const void *code)
{
    Dl_info its, allocator;
    return code && dladdr(code, &its) && dladdr(heap_allocator_code(), &allocator) &&
           its.dli_fbase == allocator.dli_fbase;
}

/* Some versions of an allocator do call malloc(), so it is tried, before anything is sampled. Any
 * other library's operator is not tried, since its constructors may have yet to run. */
static bool bypasses_malloc(const struct new_operator *op)
{
    enum {
        ALIGNMENT = 64,
        PLENTY = 1 << 20
    };
    if (!is_in_allocator((void *)op->next))
        return false;
    heap_count_mask = SIZE_MAX;
    heap_bytes_left = PLENTY;
    void *block = op->next(ALIGNMENT, ALIGNMENT, 0);
    bool bypasses = heap_bytes_left == PLENTY;
    heap_count_mask = heap_bytes_left = 0;
    free(block);
    return bypasses;
}

void heap_operators_prepare(void)
{
#define ADDRESS_OF_NEW(symbol, form) &op##symbol,
#define ADDRESS_OF_DELETE(symbol) &op##symbol,
    struct new_operator *const news[] = {EACH_NEW(ADDRESS_OF_NEW)};
    struct delete_operator *const deletes[] = {EACH_DELETE(ADDRESS_OF_DELETE)};
    static _Atomic bool has_begun;
    if (has_begun || atomic_exchange(&has_begun, true))
        return;

    KEEP_ERRNO;
    for (size_t i = 0; i < COUNT_OF(deletes); i++)
        deletes[i]->next = dlsym(RTLD_NEXT, deletes[i]->name);
    for (size_t i = 0; i < COUNT_OF(news); i++)
        news[i]->next = dlsym(RTLD_NEXT, news[i]->name);
    /* The first call takes the message of a failed search, and the second frees it. */
    dlerror();
    dlerror();
    for (size_t i = 0; i < COUNT_OF(news); i++)
        news[i]->bypasses_malloc = bypasses_malloc(news[i]);
}
