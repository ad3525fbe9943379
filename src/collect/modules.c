#include "collect/modules.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/error.h"
#include "base/scope.h"
#include "base/shortage.h"
#include "collect/module_memory.h"
#include "os/clock.h"

/* A build starts the same few compilers again and again. */
enum {
    IDLE_MODULES_MAX = 64,
    IDLE_MEMORY_MAX = 8 << 20,
};

/* Stand-ins, for modules that have no file. */
enum {
    INODE_OF_VDSO = 1,
    INODE_OF_IMAGE = 2,
};

static uint64_t nanoseconds(struct timespec t)
{
    return t.tv_sec * NS_PER_S + t.tv_nsec;
}

bool modules_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           nanoseconds(a->st_ctim) == nanoseconds(b->st_ctim);
}

static struct module *reuse(struct modules *modules, const struct origin *origin,
                            const struct stat *identity)
{
    vec_each (entry, &modules->loaded) {
        struct module *m = *entry;
        if (!modules_same_file(&m->identity, identity) ||
            (!m->file.elf && strcmp(m->path, origin->path) != 0) ||
            (*origin->build_id && strcmp(m->build_id, origin->build_id) != 0))
            continue;
        memmove(entry, entry + 1, (vec_last(&modules->loaded) - entry) * sizeof *entry);
        return *vec_last(&modules->loaded) = m;
    }
    return NULL;
}

static struct module *add(struct modules *modules, struct elf_file *file, const char *path,
                          const char *root, const struct stat *identity)
{
    /* The loader knows a library by a link, and the kernel by the file's own name. */
    char resolved[PATH_MAX];
    struct stat st;
    bool is_same =
        realpath(path, resolved) && stat(resolved, &st) == 0 && modules_same_file(&st, identity);
    struct module *m = module_load(file, is_same ? resolved : path, root);
    if (!m || vec_push(&modules->loaded, m)) {
        if (m)
            module_free(m);
        shortage_note(ENOMEM);
        return NULL;
    }
    m->identity = *identity;
    return m;
}

/* Without a build ID, a file is the mapped one if nothing was written to it since, and it has the
 * same inode or has been at the process's own path all along. Overlays renumber inodes. */
static bool unchanged(const struct origin *origin, const struct stat *st, bool at_own_path)
{
    uint64_t now = clock_read(CLOCK_REALTIME), mapped = now - (clock_now() - origin->time);
    if (nanoseconds(st->st_mtim) > mapped && nanoseconds(st->st_mtim) <= now)
        return false;
    if (origin->inode && (uint32_t)origin->inode == (uint32_t)st->st_ino)
        return true;
    return (at_own_path || !origin->inode) && !origin->deleted &&
           nanoseconds(st->st_ctim) <= mapped;
}

struct candidate {
    char root[32];
    char path[PATH_MAX + 32];
};

/* The places to look, best first. False after the last. */
static bool candidate(int number, const struct origin *origin, const struct mapped_by *by,
                      struct candidate *c)
{
    snprintf(c->root, sizeof c->root, "/proc/%u/root", number == 2 ? by->parent : by->pid);
    if (number == 1)
        c->root[0] = '\0';

    if (number <= 2)
        snprintf(c->path, sizeof c->path, "%s%s", c->root, origin->path);
    else if (number == 3)
        snprintf(c->path, sizeof c->path, "/proc/%u/exe", by->pid);
    else
        snprintf(c->path, sizeof c->path, "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, by->pid,
                 by->start, by->end);
    return number <= 4;
}

/* Such a path means something else to us than to the process that loaded a library by it. */
static bool names_a_descriptor(const char *path)
{
    return !fnmatch("/proc/*/fd/*", path, 0) || !fnmatch("/dev/fd/*", path, 0);
}

static struct module *find_by_path(struct modules *modules, const struct origin *origin,
                                   const struct mapped_by *by)
{
    struct candidate c;
    for (int i = names_a_descriptor(origin->path) ? 3 : 0; candidate(i, origin, by, &c); i++) {
        struct stat st;
        if (!sought(stat(c.path, &st) == 0) || (i > 2 && !*origin->build_id && !origin->inode) ||
            (!*origin->build_id && !unchanged(origin, &st, i == 0)))
            continue;
        struct module *m = reuse(modules, origin, &st);
        if (m)
            return m;

        scoped(elf_file_close) struct elf_file file;
        if (elf_file_open(&file, c.path) &&
            (!*origin->build_id || strcmp(file.build_id, origin->build_id) == 0))
            return add(modules, &file, origin->path, c.root, &st);
    }
    return NULL;
}

static bool open_copy(const struct modules *modules, const struct origin *origin,
                      struct elf_file *file)
{
    char path[sizeof modules->copies + 64];
    snprintf(path, sizeof path, "%s/%s.library", modules->copies, origin->build_id);
    *file = (struct elf_file){0};
    if (*modules->copies && *origin->build_id && elf_file_open(file, path) &&
        !strcmp(file->build_id, origin->build_id))
        return true;
    elf_file_close(file);
    return false;
}

static struct module *find_without_path(struct modules *modules, const struct origin *origin,
                                        const struct mapped_by *by)
{
    scoped(elf_file_close) struct elf_file file;
    char path[PATH_MAX], root[32];
    if (open_copy(modules, origin, &file)) {
        snprintf(path, sizeof path, "%s", origin->path);
        if (names_a_descriptor(path))
            module_memory_path(by, path);
    } else if (!module_memory_open(&file, origin, by, path)) {
        return NULL;
    }

    /* A rebuilt image has no identity but its build ID. */
    struct stat st = {.st_ino = INODE_OF_IMAGE};
    if (file.has_fd && !sought(fstat(file.fd, &st) == 0))
        return NULL;
    struct module *m = file.has_fd || *origin->build_id ? reuse(modules, origin, &st) : NULL;
    snprintf(root, sizeof root, "/proc/%u/root", by->pid);
    return m ?: add(modules, &file, path, root, &st);
}

/* NULL when out of memory. */
static struct module *find_file(struct modules *modules, const struct origin *origin,
                                const struct mapped_by *by)
{
    const struct stat none = {0};
    struct module *unread = reuse(modules, origin, &none), *m = NULL;
    if (origin->path[0] == '/')
        m = find_by_path(modules, origin, by);
    /* A JIT may map thousands of pieces of one memfd. */
    bool was_sought = unread && unread->sought_in == by->pid && unread->sought == origin->inode;
    if (!m && origin->path[0] == '/' && !was_sought)
        m = find_without_path(modules, origin, by);
    if (m)
        return m;

    if (!unread && !(unread = add(modules, &(struct elf_file){0}, origin->path, "", &none)))
        return NULL;
    if (*origin->build_id)
        memcpy(unread->build_id, origin->build_id, sizeof unread->build_id);
    unread->sought_in = by->pid;
    unread->sought = origin->inode;
    return unread;
}

/* Every 64-bit process on this kernel has the same one as we do. */
static struct module *find_vdso(struct modules *modules, const struct origin *origin)
{
    const struct stat mark = {.st_ino = INODE_OF_VDSO};
    struct module *m = reuse(modules, origin, &mark);
    if (m)
        return m;

    const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);
    size_t size = header ? header->e_shoff + header->e_shnum * header->e_shentsize : 0;
    void *image = size ? sought(malloc(size)) : NULL;
    struct elf_file file;
    elf_file_adopt(&file, image ? memcpy(image, header, size) : NULL, size);
    return add(modules, &file, origin->path, "", &mark);
}

int modules_bind(struct modules *modules, struct origin *origin, const struct mapped_by *by)
{
    bool is_vdso = strcmp(origin->path, "[vdso]") == 0 && by->start > UINT32_MAX;
    shortage_take();
    origin->module = is_vdso ? find_vdso(modules, origin) : find_file(modules, origin, by);
    if (!origin->module)
        return fail_memory();
    origin->module->users++;
    /* Without a descriptor the file is unread: stacks are truncated there, and named later. */
    return shortage_take() == ENOMEM ? fail_memory() : 0;
}

void origin_release(struct origin *origin)
{
    if (!origin || --origin->users)
        return;
    if (origin->module)
        origin->module->users--;
    free(origin);
}

void modules_trim(struct modules *modules)
{
    size_t idle = 0, memory = 0, kept = 0;
    for (size_t i = modules->loaded.count; i--;) {
        struct module *m = modules->loaded.at[i];
        if (m->users)
            continue;
        /* The latest stays whatever its size: it may be the compiler. */
        memory += idle++ ? m->memory : 0;
        if (idle > IDLE_MODULES_MAX || memory > IDLE_MEMORY_MAX) {
            memory -= m->memory;
            module_free(m);
            modules->loaded.at[i] = NULL;
        }
    }
    vec_each (entry, &modules->loaded)
        if (*entry)
            modules->loaded.at[kept++] = *entry;
    modules->loaded.count = kept;
}

void modules_free(struct modules *modules)
{
    vec_each (entry, &modules->loaded)
        module_free(*entry);
    vec_free(&modules->loaded);
}
