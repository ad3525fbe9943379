/* Keeping the collector's code map true by looking at the loader's list now and then.
 *
 * The loader counts loads and unloads, and adds to the end of its list. If only one of the counts
 * has moved since the last look, each library in the list had its addresses to itself all that
 * while. If both have, it may have shared them with one that we never saw: samples from between the
 * two looks then get no names, but for those in libraries that cannot have been unloaded. */
#include <pthread.h>
#include <sys/auxv.h>

#include "agent/builtin/state.h"
#include "agent/channel/library.h"
#include "os/clock.h"
#include "os/fork.h"

/* A look holds the loader's lock, which a child forked meanwhile would find taken for ever. */
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static __thread bool gate_closed;

/* In a child, one of the parent's other threads may have held it. It then was in dlopen() or
 * dlclose(), and the loader's state says so for ever. */
static bool loader_works;

void loader_before_fork(void)
{
    /* The caller may hold what a look waits for. */
    gate_closed = fork_lock_within(&gate, 1);
}

void loader_after_fork(void)
{
    if (gate_closed)
        pthread_mutex_unlock(&gate);
}

void loader_restart_in_child(void)
{
    gate = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    loader_works = false;
}

struct look {
    struct builtin_sampler *resident;
    struct loader found;
    size_t first;   /* to tell of */
    size_t trusted; /* those before this one have been in place since the last look */
    int result;
};

static bool holds(const struct dl_phdr_info *info, uintptr_t address)
{
    for (const ElfW(Phdr) *s = info->dlpi_phdr; s < info->dlpi_phdr + info->dlpi_phnum; s++)
        if (s->p_type == PT_LOAD && address - info->dlpi_addr - s->p_vaddr < s->p_memsz)
            return true;
    return false;
}

/* Neither the loader nor this library is ever unloaded, so whatever precedes them has stayed. */
static int count_lasting(struct dl_phdr_info *info, size_t size, void *argument)
{
    struct look *look = argument;
    (void)size;
    look->found.count++;
    if (holds(info, getauxval(AT_BASE)) || holds(info, (uintptr_t)&gate))
        look->trusted = look->found.count;
    return 0;
}

/* With the loader's lock held, which it lets a thread take again. False if there is no news. */
static bool plan(struct look *look, const struct dl_phdr_info *info)
{
    const struct loader *last = &look->resident->loader;
    bool loaded = info->dlpi_adds != last->loads, unloaded = info->dlpi_subs != last->unloads;
    if (last->known && !loaded && !unloaded)
        return false;

    look->found = (struct loader){true, info->dlpi_adds, info->dlpi_subs};
    dl_iterate_phdr(count_lasting, look);
    if (last->known ? loaded != unloaded : !look->resident->timers.count)
        look->trusted = look->found.count;
    look->found.count = 0;
    look->first = last->known && !unloaded ? last->count : 0;

    struct code_range all = {.end = UINT64_MAX};
    bool told = look->first ||
                library_announce(&look->resident->libraries, RECORD_UNMAP, &all, last->checked);
    look->result = told ? 1 : -1;
    return told;
}

/* The collector finds in /proc those that there is no room for, or that only an inode tells. */
static void tell_of(const struct look *look, const struct dl_phdr_info *info, uint64_t time)
{
    for (const ElfW(Phdr) *s = info->dlpi_phdr; s < info->dlpi_phdr + info->dlpi_phnum; s++) {
        if (!library_is_code(s))
            continue;
        struct code_range range = {0};
        library_locate(info, s, &range);
        library_identify(info, &range);
        if (!range.build_id_size)
            *range.path = '\0';
        library_announce(&look->resident->libraries, RECORD_MAP, &range, time);
    }
}

static int visit(struct dl_phdr_info *info, size_t size, void *argument)
{
    struct look *look = argument;
    (void)size;
    if (!look->result && !plan(look, info))
        return 1;
    size_t index = look->found.count++;
    if (index >= look->first)
        tell_of(look, info, index < look->trusted ? look->resident->loader.checked : clock_now());
    return 0;
}

int loader_tend(struct builtin_sampler *r, uint64_t now)
{
    struct look look = {r};
    pthread_mutex_lock(&gate);
    loader_works |= *(volatile __typeof__(_r_debug.r_state) *)&_r_debug.r_state == RT_CONSISTENT;
    if (loader_works)
        dl_iterate_phdr(visit, &look);
    pthread_mutex_unlock(&gate);

    if (look.result > 0)
        r->loader = look.found;
    if (look.result >= 0)
        r->loader.checked = now;
    return look.result;
}
