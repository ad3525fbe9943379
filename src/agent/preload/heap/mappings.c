/* The interposers of mmap() and its kin. Every anonymous mapping that can be accessed is reported,
 * except those that the allocator makes, which are the heap, and ownperf's own. */
#include <dlfcn.h>
#include <link.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/preload/heap/heap.h"

struct code_bounds {
    uintptr_t start, end;
};

static struct code_bounds allocator_code, host_code;
static _Atomic bool has_reported_any;

/* Until these are looked up, we make the system calls ourselves. */
static void *(*next_mmap)(void *address, size_t size, int access, int flags, int fd, off_t offset);
static int (*next_munmap)(void *address, size_t size);
static void *(*next_mremap)(void *address, size_t size, size_t new_size, int flags, ...);

static bool is_within(const struct code_bounds *bounds, uintptr_t address)
{
    return address - bounds->start < bounds->end - bounds->start;
}

/* For dl_iterate_phdr(): widen the bounds from `start` to the segment that has it. */
static int find_segment(struct dl_phdr_info *info, size_t size, void *argument)
{
    (void)size;
    struct code_bounds *bounds = argument;
    for (const ElfW(Phdr) *s = info->dlpi_phdr; s < info->dlpi_phdr + info->dlpi_phnum; s++) {
        uintptr_t start = info->dlpi_addr + s->p_vaddr;
        if (s->p_type == PT_LOAD && bounds->start - start < s->p_memsz) {
            *bounds = (struct code_bounds){start, start + s->p_memsz};
            return 1;
        }
    }
    return 0;
}

static struct code_bounds bounds_of(const void *code)
{
    struct code_bounds bounds = {(uintptr_t)code, (uintptr_t)code};
    dl_iterate_phdr(find_segment, &bounds);
    return bounds;
}

void heap_mappings_prepare(void)
{
    allocator_code = bounds_of(heap_allocator_code());
    next_mmap = dlsym(RTLD_NEXT, "mmap");
    next_munmap = dlsym(RTLD_NEXT, "munmap");
    next_mremap = dlsym(RTLD_NEXT, "mremap");
}

/* A forked child knows it already, and must not take the loader's lock. */
void heap_mappings_ignore_host(const void *code)
{
    if (!is_within(&host_code, (uintptr_t)code))
        host_code = bounds_of(code);
}

static bool is_programs(const struct call_site *site)
{
    return !is_within(&allocator_code, site->return_address) &&
           !is_within(&host_code, site->return_address);
}

static void report_unmapping(void *address, size_t size, unsigned flags,
                             const struct call_site *site)
{
    if (has_reported_any && is_programs(site))
        heap_send(HEAP_UNMAPPED, (uintptr_t)address, size, flags, NULL);
}

/* The header gives mmap() the name of mmap64(), so both names are set here. */
INTERPOSER __typeof__(mmap) our_mmap __asm__("mmap");
INTERPOSER __typeof__(mmap) our_mmap64 __asm__("mmap64") __attribute__((alias("mmap")));

void *our_mmap(void *address, size_t size, int access, int flags, int fd, off_t offset)
{
    struct call_site site = CALL_SITE();
    void *memory = next_mmap ? next_mmap(address, size, access, flags, fd, offset)
                             : (void *)syscall(SYS_mmap, address, size, access, flags, fd, offset);
    if (memory == MAP_FAILED || !is_programs(&site))
        return memory;
    if (flags & MAP_ANONYMOUS && access != PROT_NONE) {
        if (heap_send(HEAP_MAPPED, (uintptr_t)memory, size, 0, &site))
            has_reported_any = true;
    } else if (flags & MAP_FIXED) {
        report_unmapping(memory, size, 0, &site);
    }
    return memory;
}

INTERPOSER int munmap(void *address, size_t size)
{
    report_unmapping(address, size, 0, &CALL_SITE());
    return next_munmap ? next_munmap(address, size) : (int)syscall(SYS_munmap, address, size);
}

INTERPOSER void *mremap(void *address, size_t size, size_t new_size, int flags, ...)
{
    struct call_site site = CALL_SITE();
    va_list rest;
    va_start(rest, flags);
    void *wanted = va_arg(rest, void *); /* it is in a register, whether or not it was given */
    va_end(rest);
    wanted = flags & ~MREMAP_MAYMOVE ? wanted : NULL;

    report_unmapping(address, size, HEAP_BY_REMAPPING, &site);
    void *memory = next_mremap
                       ? next_mremap(address, size, new_size, flags, wanted)
                       : (void *)syscall(SYS_mremap, address, size, new_size, flags, wanted);
    bool failed = memory == MAP_FAILED;
    if (has_reported_any && is_programs(&site))
        heap_send(HEAP_MAPPED, (uintptr_t)(failed ? address : memory), failed ? size : new_size,
                  HEAP_BY_REMAPPING, &site);
    return memory;
}
