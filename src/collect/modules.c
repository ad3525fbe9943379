#include "collect/modules.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "collect/module_memory.h"
#include "os/clock.h"

/* Modules that nobody maps are kept up to these limits, since a build starts the same few compilers
 * again and again. */
enum {
    IDLE_MODULES_MAX = 64,
    IDLE_MEMORY_MAX = 8 << 20,
};

/* Made-up identities, for modules that have no file. */
enum {
    INODE_OF_VDSO = 1,
    INODE_OF_IMAGE = 2,
};

/* The places where a mapped file may be found, best first. */
enum file_place {
    IN_OWN_ROOT, /* at its path, as the process sees that */
    IN_OUR_ROOT,
    IN_PARENTS_ROOT,
    AS_EXECUTABLE, /* these two need no path */
    AS_MAPPED_FILE,
    FILE_PLACES
};

/* The search for the module of one mapped file. */
struct search {
    struct modules *modules;
    const struct origin *origin;
    const struct mapped_by *by;
    int shortage; /* the first that was met, or 0 */
};

static uint64_t nanoseconds(struct timespec t)
{
    return t.tv_sec * NS_PER_S + t.tv_nsec;
}

bool modules_same_file(const struct stat *a, const struct stat *b)
{
    return is_same_inode(a, b) && a->st_size == b->st_size &&
           nanoseconds(a->st_ctim) == nanoseconds(b->st_ctim);
}

/* The module that is loaded already under this identity, or NULL. It becomes the latest wanted. */
static struct module *reuse(const struct search *s, const struct stat *identity)
{
    vec_each (entry, &s->modules->loaded) {
        struct module *m = *entry, **last = vec_last(&s->modules->loaded);
        if (!modules_same_file(&m->identity, identity) ||
            (!m->file.elf && strcmp(m->path, s->origin->path) != 0) ||
            (*s->origin->build_id && strcmp(m->build_id, s->origin->build_id) != 0))
            continue;
        memmove(entry, entry + 1, (last - entry) * sizeof *entry);
        return *last = m;
    }
    return NULL;
}

static struct module *load(struct search *s, struct elf_file *file, const char *path,
                           const char *root, const struct stat *identity)
{
    /* The loader knows a library by a link, and the kernel by the file's own name. */
    char resolved[PATH_MAX];
    struct stat st;
    if (realpath(path, resolved) && stat(resolved, &st) == 0 && modules_same_file(&st, identity))
        path = resolved;

    struct module *m = module_load(file, path, root, s->by->providers);
    if (!m || vec_push(&s->modules->loaded, m)) {
        module_free(m);
        s->shortage = -ENOMEM;
        return NULL;
    }
    m->identity = *identity;
    return m;
}

/* Without a build ID, a file is the mapped one if nothing was written to it since, and it has the
 * same inode or has been at the process's own path all along. Overlays renumber inodes. */
static bool is_unchanged(const struct origin *origin, const struct stat *st, enum file_place place)
{
    uint64_t now = clock_read(CLOCK_REALTIME), mapped = now - (clock_now() - origin->time);
    if (place >= AS_EXECUTABLE && !origin->inode)
        return false;
    if (nanoseconds(st->st_mtim) > mapped && nanoseconds(st->st_mtim) <= now)
        return false;
    if (origin->inode && (uint32_t)origin->inode == (uint32_t)st->st_ino)
        return true;
    return (place == IN_OWN_ROOT || !origin->inode) && !origin->deleted &&
           nanoseconds(st->st_ctim) <= mapped;
}

/* Where to open the file, and the root under which its debug files would be. */
struct candidate {
    char root[PROC_PATH_MAX];
    char path[PROC_PATH_MAX + PATH_MAX];
};

/* False if the system has no such place. */
static bool locate(const struct search *s, enum file_place place, struct candidate *c)
{
    const struct mapped_by *by = s->by;
    const uint32_t pid = place == IN_PARENTS_ROOT ? by->parent : by->pid;
    *c->root = '\0';
    if (place != IN_OUR_ROOT && !SYSTEM_ASK(by->system, path, pid, "root", c->root))
        return false;
    if (place < AS_EXECUTABLE) {
        snprintf(c->path, sizeof c->path, "%s%s", c->root, s->origin->path);
        return true;
    }
    char name[48] = "exe";
    if (place == AS_MAPPED_FILE)
        snprintf(name, sizeof name, "map_files/%" PRIx64 "-%" PRIx64, by->start, by->end);
    return SYSTEM_ASK(by->system, path, pid, name, c->path);
}

/* Such a path means something else to us than to the process that loaded a library by it. */
static bool names_a_descriptor(const char *path)
{
    return !fnmatch("/proc/*/fd/*", path, 0) || !fnmatch("/dev/fd/*", path, 0);
}

/* Open the file at `path`, if it has the build ID that is wanted or none is. */
static bool open_matching(struct search *s, struct elf_file *file, const char *path)
{
    const char *wanted = s->origin->build_id;
    if (elf_file_open(file, path) && (!*wanted || !strcmp(file->build_id, wanted)))
        return true;
    keep_shortage(&s->shortage, -file->error);
    elf_file_close(file);
    return false;
}

static struct module *find_by_path(struct search *s)
{
    const struct origin *origin = s->origin;
    for (int place = names_a_descriptor(origin->path) ? AS_EXECUTABLE : 0; place < FILE_PLACES;
         place++) {
        struct candidate c;
        struct stat st;
        if (!locate(s, place, &c) || !try_lookup(&s->shortage, stat(c.path, &st) == 0) ||
            (!*origin->build_id && !is_unchanged(origin, &st, place)))
            continue;
        struct module *m = reuse(s, &st);
        if (m)
            return m;
        struct elf_file file;
        if (open_matching(s, &file, c.path))
            return load(s, &file, origin->path, c.root, &st);
    }
    return NULL;
}

static struct module *find_where_system_says(struct search *s)
{
    char path[PATH_MAX];
    for (unsigned i = 0; SYSTEM_ASK(s->by->system, locate_file, s->origin, i, path); i++) {
        struct stat st;
        if (!try_lookup(&s->shortage, stat(path, &st) == 0))
            continue;
        struct module *m = reuse(s, &st);
        if (m)
            return m;
        struct elf_file file;
        if (open_matching(s, &file, path))
            return load(s, &file, s->origin->path, "", &st);
    }
    return NULL;
}

static bool open_copy(struct search *s, struct elf_file *file)
{
    char path[sizeof s->modules->copies + 64];
    snprintf(path, sizeof path, "%s/%s.library", s->modules->copies, s->origin->build_id);
    return *s->modules->copies && *s->origin->build_id && open_matching(s, file, path);
}

static struct module *find_without_path(struct search *s)
{
    scoped(elf_file_close) struct elf_file file = {0};
    char path[PATH_MAX], root[PROC_PATH_MAX] = "";
    snprintf(path, sizeof path, "%s", s->origin->path);
    if (open_copy(s, &file)) {
        if (names_a_descriptor(path))
            module_memory_path(s->by, path, &s->shortage);
    } else if (!module_memory_open(&file, s->origin, s->by, path, &s->shortage)) {
        return NULL;
    }

    /* A rebuilt image has no identity but its build ID. */
    struct stat st = {.st_ino = INODE_OF_IMAGE};
    if (file.has_fd && !try_lookup(&s->shortage, fstat(file.fd, &st) == 0))
        return NULL;
    struct module *m = file.has_fd || *s->origin->build_id ? reuse(s, &st) : NULL;
    SYSTEM_ASK(s->by->system, path, s->by->pid, "root", root);
    return m ?: load(s, &file, path, root, &st);
}

/* A file that is not found gets an "unread" module. NULL when out of memory. */
static struct module *find_file(struct search *s)
{
    const struct origin *origin = s->origin;
    const struct stat none = {0};
    struct module *unread = reuse(s, &none), *m = NULL;
    if (s->by->system->locate_file) {
        m = find_where_system_says(s);
    } else if (origin->path[0] == '/') {
        m = find_by_path(s);
        /* A JIT may map thousands of pieces of one memfd. */
        bool has_failed_before =
            unread && unread->searched_pid == s->by->pid && unread->searched_inode == origin->inode;
        if (!m && !has_failed_before)
            m = find_without_path(s);
    }
    if (m)
        return m;

    if (!unread && !(unread = load(s, &(struct elf_file){0}, origin->path, "", &none)))
        return NULL;
    if (*origin->build_id)
        memcpy(unread->build_id, origin->build_id, sizeof unread->build_id);
    unread->searched_pid = s->by->pid;
    unread->searched_inode = origin->inode;
    return unread;
}

static struct module *find_vdso(struct search *s)
{
    const struct stat identity = {.st_ino = INODE_OF_VDSO};
    struct module *m = reuse(s, &identity);
    if (m)
        return m;

    size_t size = 0;
    struct elf_file file = {0};
    const void *image = SYSTEM_ASK(s->by->system, vdso, &size);
    void *copy = image ? try_lookup(&s->shortage, malloc(size)) : NULL;
    if (copy && !elf_file_adopt(&file, memcpy(copy, image, size), size))
        keep_shortage(&s->shortage, -file.error);
    return load(s, &file, s->origin->path, "", &identity);
}

int modules_bind(struct modules *modules, struct origin *origin, const struct mapped_by *by)
{
    struct search s = {modules, origin, by};
    bool is_vdso = strcmp(origin->path, "[vdso]") == 0 && by->start > UINT32_MAX;
    origin->module = is_vdso ? find_vdso(&s) : find_file(&s);
    if (origin->module)
        origin->module->users++;
    /* For want of a descriptor the file stays unread: stacks are truncated there, and its frames
     * are named when the recording is read. */
    return !origin->module || s.shortage == -ENOMEM ? fail_memory() : 0;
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
