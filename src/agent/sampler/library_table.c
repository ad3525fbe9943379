#include "agent/sampler/library_table.h"

#include <errno.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cursor.h"
#include "base/scope.h"
#include "os/clock.h"
#include "os/procfs.h"

static void find_build_id(const struct dl_phdr_info *info, struct code_range *range)
{
    for (const ElfW(Phdr) *s = info->dlpi_phdr; s < info->dlpi_phdr + info->dlpi_phnum; s++) {
        if (s->p_type != PT_NOTE || s->p_align > 4)
            continue;
        struct cursor in = cursor_over((const void *)(info->dlpi_addr + s->p_vaddr), s->p_memsz);
        while (cursor_left(&in)) {
            ElfW(Nhdr) note = cursor_read(&in, ElfW(Nhdr));
            const char *name = cursor_take(&in, (note.n_namesz + 3UL) & ~3UL);
            const void *id = cursor_take(&in, (note.n_descsz + 3UL) & ~3UL);
            if (!name || !id || note.n_type != NT_GNU_BUILD_ID || note.n_namesz != 4 ||
                memcmp(name, "GNU", 4) != 0)
                continue;
            range->build_id_size =
                note.n_descsz < sizeof range->build_id ? note.n_descsz : sizeof range->build_id;
            memcpy(range->build_id, id, range->build_id_size);
        }
    }
}

/* Write what must precede the loader's name for a library to make its whole path. Returns the
 * length, which is at least `room` on failure. */
static size_t write_path_prefix(const char *name, char *path, size_t room)
{
    if (*name == '/')
        return 0;
    if (*name)
        return getcwd(path, room) ? (size_t)(stpcpy(strchr(path, '\0'), "/") - path) : room;

    /* The program itself has no name. If it was started as an argument of the loader, which
     * AT_BASE then shows as 0, /proc names the loader instead. */
    char link[PROC_PATH_MAX];
    if (!getauxval(AT_BASE))
        return room;
    return (size_t)readlink(proc_path(link, PROC_SELF, PROC_WHOLE, "exe"), path, room);
}

static void find_path(const struct dl_phdr_info *info, struct code_range *range)
{
    bool is_vdso = range->start - range->offset == getauxval(AT_SYSINFO_EHDR);
    const char *name = is_vdso ? "[vdso]" : info->dlpi_name;
    size_t room = sizeof range->path - 1;
    size_t used = is_vdso ? 0 : write_path_prefix(name, range->path, room);
    if (used < room && strlen(name) < room - used)
        memcpy(range->path + used, name, strlen(name) + 1);
    else
        *range->path = '\0';
}

void library_identify(const struct dl_phdr_info *info, struct code_range *range)
{
    find_build_id(info, range);
    find_path(info, range);
}

bool library_write_record(const struct ring *ring, enum record_type type,
                          const struct code_range *range, uint64_t time)
{
    size_t size = offsetof(struct map_record, range.path) + strlen(range->path) + 1;
    struct map_record *record = ring_reserve(ring, size);
    if (!record)
        return false;
    memcpy(&record->range, range, size - offsetof(struct map_record, range));
    ring_commit(ring, &record->header, type, time, size);
    return true;
}

struct scan {
    struct library_table *table;
    enum library_scan kind;
    const struct loader_counts *known;
    bool has_begun; /* and holds the table's lock */
    bool lacks_memory;
    size_t next; /* where the search for the next segment starts */
};

static bool grow(struct library_table *table)
{
    if (!table->room) {
        table->entries = table->first_entries;
        table->room = COUNT_OF(table->first_entries);
        return true;
    }
    struct library_entry *old = table->entries;
    size_t bytes = table->room * sizeof *old;
    void *larger =
        mmap(NULL, 2 * bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (larger == MAP_FAILED)
        return false;
    table->entries = memcpy(larger, old, bytes);
    table->room *= 2;
    if (old != table->first_entries)
        munmap(old, bytes);
    return true;
}

/* Returns a zeroed entry, or NULL. */
static struct library_entry *append(struct library_table *table)
{
    if (table->count == table->room && !grow(table))
        return NULL;
    return memset(&table->entries[table->count++], 0, sizeof *table->entries);
}

static uint64_t hash(const char *text)
{
    uint64_t value = 0;
    while (*text)
        value = value * 1099511628211 + (uint8_t)*text++;
    return value;
}

/* Returns whether the table has the segment already. */
static bool mark_seen(struct scan *scan, uint64_t start, uint64_t end, uint64_t name_hash)
{
    for (size_t i = scan->next; i < scan->table->count; i++) {
        struct library_entry *entry = &scan->table->entries[i];
        if (entry->is_loaded && entry->range.start == start && entry->range.end == end &&
            entry->name_hash == name_hash) {
            entry->was_seen = true;
            scan->next = i + 1;
            return true;
        }
    }
    return false;
}

/* Without a build ID, only the inode can prove that the path still leads to the same file. */
static void note_file(struct code_range *range, enum library_scan kind)
{
    struct stat st;
    if (kind == SCAN_POLL) {
        if (!range->build_id_size)
            *range->path = '\0'; /* it is too late for that, so the collector must ask /proc */
        return;
    }
    range->loaded_at = clock_now();
    if (!range->build_id_size && stat(range->path, &st) == 0)
        range->inode = st.st_ino;
}

static void note_segment(struct scan *scan, const struct dl_phdr_info *info, const ElfW(Phdr) * s)
{
    /* In whole pages, as /proc shows it. */
    uint64_t in_page = getpagesize() - 1, name_hash = hash(info->dlpi_name);
    uint64_t start = (info->dlpi_addr + s->p_vaddr) & ~in_page;
    uint64_t end = (info->dlpi_addr + s->p_vaddr + s->p_memsz + in_page) & ~in_page;
    if (scan->kind != SCAN_POLL && mark_seen(scan, start, end, name_hash))
        return;

    struct library_entry *entry = append(scan->table);
    if (!entry) {
        scan->lacks_memory = true;
        return;
    }
    entry->range.start = start;
    entry->range.end = end;
    entry->range.offset = s->p_offset & ~in_page;
    entry->name_hash = name_hash;
    entry->is_loaded = entry->was_seen = true;
    entry->is_announced = scan->kind == SCAN_LATE;
    library_identify(info, &entry->range);
    note_file(&entry->range, scan->kind);
}

static bool contains(const struct dl_phdr_info *info, uintptr_t address)
{
    for (const ElfW(Phdr) *s = info->dlpi_phdr; s < info->dlpi_phdr + info->dlpi_phnum; s++)
        if (s->p_type == PT_LOAD && address - info->dlpi_addr - s->p_vaddr < s->p_memsz)
            return true;
    return false;
}

/* For dl_iterate_phdr(). Our lock comes second, because the program may load a library from such a
 * callback of its own. */
static int note_library(struct dl_phdr_info *info, size_t size, void *argument)
{
    struct scan *scan = argument;
    struct library_table *table = scan->table;
    (void)size;
    if (!scan->has_begun) {
        if (scan->known->loads == info->dlpi_adds && scan->known->unloads == info->dlpi_subs)
            return 1;
        pthread_mutex_lock(&table->lock);
        scan->has_begun = true;
        table->counts = (struct loader_counts){info->dlpi_adds, info->dlpi_subs};
        if (scan->kind == SCAN_POLL)
            table->count = 0;
    }
    for (const ElfW(Phdr) *s = info->dlpi_phdr; s < info->dlpi_phdr + info->dlpi_phnum; s++)
        if (s->p_type == PT_LOAD && s->p_flags & PF_X)
            note_segment(scan, info, s);

    /* Neither the loader nor our own library is ever unloaded, and new ones are added at the end of
     * the list. So whatever precedes either has been in place all along. */
    if (scan->kind == SCAN_POLL &&
        (contains(info, getauxval(AT_BASE)) || contains(info, (uintptr_t)table)))
        table->permanent_count = table->count;
    return 0;
}

/* What was not seen has been unloaded. It stays only while the collector has yet to hear that. */
static void drop_unloaded(struct library_table *table)
{
    size_t kept = 0;
    for (size_t i = 0; i < table->count; i++) {
        struct library_entry *entry = &table->entries[i];
        entry->is_loaded = entry->was_seen;
        entry->was_seen = false;
        if (!entry->is_loaded && !entry->is_announced)
            continue;
        if (i != kept)
            table->entries[kept] = *entry;
        kept++;
    }
    table->count = kept;
}

int library_table_scan(struct library_table *table, enum library_scan kind,
                       const struct loader_counts *known)
{
    struct scan scan = {table, kind, known};
    /* The gate refuses only the forking thread itself, in one of the program's fork handlers. */
    if (table->loader_may_be_stuck || pthread_rwlock_rdlock(&table->fork_gate))
        return 0;
    dl_iterate_phdr(note_library, &scan);
    if (scan.has_begun) {
        drop_unloaded(table);
        table->has_changes = true;
        pthread_mutex_unlock(&table->lock);
    }
    pthread_rwlock_unlock(&table->fork_gate);
    return scan.lacks_memory ? -ENOMEM : scan.has_begun;
}

/* In the table's order, an unload comes before any load that took its place. */
bool library_table_announce(struct library_table *table, const struct ring *ring)
{
    if (!table->has_changes)
        return true;
    if (pthread_mutex_trylock(&table->lock))
        return false;

    bool has_room = true;
    for (size_t i = 0; has_room && i < table->count; i++) {
        struct library_entry *entry = &table->entries[i];
        if (entry->is_loaded == entry->is_announced)
            continue;
        enum record_type type = entry->is_loaded ? RECORD_MAP : RECORD_UNMAP;
        has_room = library_write_record(ring, type, &entry->range, clock_now());
        if (has_room)
            entry->is_announced = entry->is_loaded;
    }
    table->has_changes = !has_room;
    pthread_mutex_unlock(&table->lock);
    return has_room;
}

void library_table_before_fork(struct library_table *table)
{
    /* The caller may be a handler that has interrupted a scan, or hold what a scan waits for. */
    struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + NS_PER_S);
    if (pthread_rwlock_timedwrlock(&table->fork_gate, &deadline) == 0)
        table->forking_thread = pthread_self();
}

void library_table_after_fork(struct library_table *table)
{
    if (!pthread_equal(table->forking_thread, pthread_self()))
        return;
    table->forking_thread = 0;
    pthread_rwlock_unlock(&table->fork_gate);
}

void library_table_restart_in_child(struct library_table *table)
{
    /* Only a write costs the child a page fault. */
    for (size_t i = 0; i < table->count; i++)
        if (table->entries[i].is_announced)
            table->entries[i].is_announced = false;
    table->has_changes = true;
    table->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    table->fork_gate = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    table->forking_thread = 0;
    table->loader_may_be_stuck = true;
}
