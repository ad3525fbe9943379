/* The interposers of malloc() and its family. Each passes on to the next definition, which may be
 * glibc's, jemalloc's or tcmalloc's. Allocators do not call their own public functions, so nothing
 * is counted twice. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>

#include "agent/preload/heap/heap.h"

/* free() comes first, in case looking up the others allocates. */
#define FAMILY(X) \
    X(free)       \
    X(malloc)     \
    X(calloc) X(realloc) X(posix_memalign) X(aligned_alloc) X(memalign) X(valloc) X(pvalloc)

static void free_early(void *block);

static struct {
#define DECLARE(name) __typeof__(name) *(name);
    FAMILY(DECLARE)
} next = {.free = free_early};

/* The loader and other libraries allocate before our constructor has run. Until it has, every
 * allocation takes the slow path, which calls this. False during the search itself: an older
 * dlsym() calls calloc(), and copes with its failure. */
static bool find_next(void)
{
    static HANDLER_TLS bool is_searching;
    static _Atomic bool has_found;
    if (has_found)
        return true;
    if (is_searching)
        return false;
    KEEP_ERRNO;
    is_searching = true;
#define FIND(name) next.name = dlsym(RTLD_NEXT, #name);
    FAMILY(FIND)
    is_searching = false;
    has_found = true;
    return true;
}

static void free_early(void *block)
{
    if (block && find_next())
        next.free(block);
}

const void *heap_allocator_code(void)
{
    find_next();
    return (void *)next.malloc;
}

// NOLINTBEGIN(bugprone-macro-parentheses): it makes definitions
/* A product that overflows makes the call fail, and so may have any value here. */
#define ALLOCATOR(name, parameters, arguments, size)                              \
    SLOW_PATH void *sample_##name parameters                                      \
    {                                                                             \
        void *block = find_next() ? next.name arguments : NULL;                   \
        heap_note_allocation((uintptr_t)block, size, &CALL_SITE());               \
        return block;                                                             \
    }                                                                             \
    INTERPOSER void *name parameters                                              \
    {                                                                             \
        return heap_passes(size) ? next.name arguments : sample_##name arguments; \
    }
// NOLINTEND(bugprone-macro-parentheses)

/* clang-format off */
ALLOCATOR(malloc, (size_t size), (size), size)
ALLOCATOR(calloc, (size_t count, size_t size), (count, size), count * size)
ALLOCATOR(aligned_alloc, (size_t alignment, size_t size), (alignment, size), size)
ALLOCATOR(memalign, (size_t alignment, size_t size), (alignment, size), size)
ALLOCATOR(valloc, (size_t size), (size), size)
ALLOCATOR(pvalloc, (size_t size), (size), size)
/* clang-format on */

SLOW_PATH int sample_posix_memalign(void **block, size_t alignment, size_t size)
{
    int error = find_next() ? next.posix_memalign(block, alignment, size) : ENOMEM;
    heap_note_allocation(error ? 0 : (uintptr_t)*block, size, &CALL_SITE());
    return error;
}

INTERPOSER int posix_memalign(void **block, size_t alignment, size_t size)
{
    if (heap_passes(size))
        return next.posix_memalign(block, alignment, size);
    return sample_posix_memalign(block, alignment, size);
}

SLOW_PATH void *sample_realloc(void *old, size_t size)
{
    void *block = find_next() ? next.realloc(old, size) : NULL;
    heap_note_allocation((uintptr_t)block, size, &CALL_SITE());
    return block;
}

/* It counts as a release and an allocation. The release must be reported first, since another
 * thread may be given the old address at once. So a block that fails to grow is no longer followed.
 */
static inline void *reallocate(void *old, size_t size)
{
    if (heap_may_be_sampled((uintptr_t)old))
        heap_note_release((uintptr_t)old);
    return heap_passes(size) ? next.realloc(old, size) : sample_realloc(old, size);
}

INTERPOSER void *realloc(void *old, size_t size)
{
    return reallocate(old, size);
}

/* glibc's calls realloc(), and so is not passed on to. */
INTERPOSER void *reallocarray(void *old, size_t count, size_t size)
{
    size_t bytes;
    if (!__builtin_mul_overflow(count, size, &bytes))
        return reallocate(old, bytes);
    errno = ENOMEM;
    return NULL;
}

SLOW_PATH void free_sampled(void *block)
{
    heap_note_release((uintptr_t)block);
    next.free(block);
}

static inline void release(void *block)
{
    if (heap_may_be_sampled((uintptr_t)block))
        free_sampled(block);
    else
        next.free(block);
}

INTERPOSER void free(void *block)
{
    release(block);
}

/* C23's further ways to release what malloc() gave. Their other arguments are only hints. */
#define RELEASER(name)                                      \
    INTERPOSER void our_##name(void *block) __asm__(#name); \
    void our_##name(void *block)                            \
    {                                                       \
        release(block);                                     \
    }

RELEASER(free_sized)
RELEASER(free_aligned_sized)

/* jemalloc's ways to release a block. Their flags matter, and the block may be jemalloc's even
 * where malloc() is not, so they are passed on. But libraries call them if anything defines them,
 * so they must also work where there is no jemalloc. */

typedef void jemalloc_release(void *block, size_t second, int third);

static void release_plainly(void *block, size_t second, int third)
{
    (void)second, (void)third;
    next.free(block);
}

/* A plug-in can bring a jemalloc that only its own handle finds. */
static jemalloc_release *find_jemallocs(const char *name, void *caller)
{
    KEEP_ERRNO;
    Dl_info calling, found, ours;
    void *function = dlsym(RTLD_NEXT, name), *library;
    if (!function && dladdr(caller, &calling) &&
        (library = dlopen(calling.dli_fname, RTLD_LAZY | RTLD_NOLOAD)))
        function = dlsym(library, name);
    bool is_anothers = function && dladdr(function, &found) && dladdr(&next, &ours) &&
                       found.dli_fbase != ours.dli_fbase;
    return is_anothers ? (jemalloc_release *)function : release_plainly;
}

#define JEMALLOC_RELEASER(name)                                            \
    INTERPOSER jemalloc_release our_##name __asm__(#name);                 \
    void our_##name(void *block, size_t second, int third)                 \
    {                                                                      \
        static jemalloc_release *_Atomic original;                         \
        if (!original)                                                     \
            original = find_jemallocs(#name, __builtin_return_address(0)); \
        if (heap_may_be_sampled((uintptr_t)block))                         \
            heap_note_release((uintptr_t)block);                           \
        jemalloc_release *pass_on = original;                              \
        pass_on(block, second, third);                                     \
    }

JEMALLOC_RELEASER(dallocx)
JEMALLOC_RELEASER(sdallocx)
