/* Copying Python's frames on the thread that runs them: see agent/python/copy.h. */
#include <link.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "agent/preload/preload.h"
#include "agent/python/copy.h"
#include "os/clock.h"

enum {
    PAGES_KNOWN = 64,
    KEYS_TRIED = 256,
};

static struct python_runtime interpreter;

/* Finding the interpreter */

/* The exported symbols of a loaded file. dlsym() would change what dlerror() tells the program. */
struct exports {
    uintptr_t base;
    const uint32_t *hash_table; /* in GNU's form */
    const ElfW(Sym) * symbols;
    const char *names;
};

static struct exports exports_of(const struct dl_phdr_info *info)
{
    struct exports exports = {info->dlpi_addr};
    const ElfW(Dyn) *entry = NULL;
    for (const ElfW(Phdr) *s = info->dlpi_phdr; s < info->dlpi_phdr + info->dlpi_phnum; s++)
        if (s->p_type == PT_DYNAMIC)
            entry = (const void *)(info->dlpi_addr + s->p_vaddr);
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        /* The loader has added the base, unless the table is read-only. */
        uintptr_t value = entry->d_un.d_ptr;
        const void *pointer = (const void *)(value < exports.base ? exports.base + value : value);
        if (entry->d_tag == DT_GNU_HASH)
            exports.hash_table = pointer;
        else if (entry->d_tag == DT_SYMTAB)
            exports.symbols = pointer;
        else if (entry->d_tag == DT_STRTAB)
            exports.names = pointer;
    }
    return exports;
}

static uint64_t find_export(void *context, const char *name, void *contents, uint32_t size)
{
    const struct exports *e = context;
    uint32_t hash = 5381;
    for (const char *at = name; *at; at++)
        hash = 33 * hash + (unsigned char)*at;
    const uint32_t bucket_count = e->hash_table[0], first = e->hash_table[1];
    const uint32_t *buckets = e->hash_table + 4 + 2 * (size_t)e->hash_table[2];
    const uint32_t *chains = buckets + bucket_count;

    for (uint32_t i = bucket_count ? buckets[hash % bucket_count] : 0; i && i >= first; i++) {
        const ElfW(Sym) *symbol = &e->symbols[i];
        if ((chains[i - first] | 1) == (hash | 1) && symbol->st_shndx != SHN_UNDEF &&
            symbol->st_size >= size && !strcmp(e->names + symbol->st_name, name)) {
            if (size)
                memcpy(contents, (const void *)(e->base + symbol->st_value), size);
            return e->base + symbol->st_value;
        }
        if (chains[i - first] & 1)
            break;
    }
    return 0;
}

/* For dl_iterate_phdr(), which begins with the program itself. */
static int look_in_file(struct dl_phdr_info *info, size_t size, void *is_program)
{
    static unsigned long long loads_seen;
    (void)size;
    if (*(bool *)is_program) {
        if (info->dlpi_adds == loads_seen)
            return 1;
        loads_seen = info->dlpi_adds;
        *(bool *)is_program = false;
    } else if (!strstr(info->dlpi_name, "libpython")) {
        return 0;
    }
    /* A program that is linked to libpython may have its own copies of some variables. */
    struct exports exports = exports_of(info);
    if (!exports.hash_table || !find_export(&exports, "_PyEval_EvalFrameDefault", NULL, 0))
        return 0;
    sampler.has_python = python_identify(&interpreter, find_export, &exports);
    return 1;
}

void python_look_for_interpreter(void)
{
    if (!sampler.has_python && sampler.channel.ring_count)
        dl_iterate_phdr(look_in_file, &(bool){true});
}

/* Copying */

struct python_reader {
    struct python_walk walk;
    uint8_t *out;
    uint64_t *sent;
    uint64_t readable[PAGES_KNOWN]; /* the numbers of pages */
};

/* The kernel reads a signal mask before it finds that the operation is invalid. That is several
 * times cheaper than process_vm_readv(), and no seccomp filter that we run under forbids it. */
static bool is_readable(struct python_reader *r, uint64_t page)
{
    uint64_t *known = &r->readable[page % PAGES_KNOWN];
    if (!page || *known == page)
        return page;
    real()->syscall(SYS_rt_sigprocmask, -1, page * PYTHON_PAGE_BYTES, NULL, sizeof(uint64_t));
    if (errno != EINVAL)
        return false;
    *known = page;
    return true;
}

/* A page that the thread's frames refer to stays mapped while we hold the thread up. The check is
 * for the stale pointers that are seen for a few instructions while a frame is linked in. */
static inline __attribute__((always_inline)) bool
python_read(struct python_reader *r, uint64_t address, void *out, uint32_t size)
{
    if (address + size < address)
        return false;
    for (uint64_t page = address / PYTHON_PAGE_BYTES;
         size && page <= (address + size - 1) / PYTHON_PAGE_BYTES; page++)
        if (!is_readable(r, page))
            return false;
    memcpy(out, (const void *)address, size);
    return true;
}

#include "agent/python/walk.h"

/* Python keeps each thread's state under a key of pthread_getspecific(). Where it keeps that key
 * differs between builds, so each is tried, beginning with the one that was right last time. */
static void find_own_thread(struct python_reader *r)
{
    static _Atomic unsigned last_key;
    const unsigned first = last_key;
    for (unsigned i = 0; i < KEYS_TRIED; i++) {
        unsigned key = (first + i) % KEYS_TRIED;
        uintptr_t value = (uintptr_t)pthread_getspecific(key);
        if (value && read_word(r, value + interpreter.layout.thread_id) == r->walk.anchor &&
            python_try_thread(r, value)) {
            if (key != first)
                last_key = key;
            return;
        }
    }
}

size_t sampler_copy_python(void *out, size_t ring_index)
{
    /* One for each ring, so that a definition always comes before what refers to it. */
    static uint64_t sent[CHANNEL_RINGS_MAX][PYTHON_SENT_SLOTS];
    struct python_reader reader = {.out = out, .sent = sent[ring_index]};
    python_begin(&reader, &interpreter, (uintptr_t)pthread_self(), clock_now(), 0);
    find_own_thread(&reader);
    return python_walk_all(&reader);
}
