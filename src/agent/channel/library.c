#include "agent/channel/library.h"

#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/cursor.h"

void library_locate(const struct dl_phdr_info *info, const ElfW(Phdr) * s, struct code_range *range)
{
    uint64_t in_page = getpagesize() - 1;
    range->start = (info->dlpi_addr + s->p_vaddr) & ~in_page;
    range->end = (info->dlpi_addr + s->p_vaddr + s->p_memsz + in_page) & ~in_page;
    range->offset = s->p_offset & ~in_page;
}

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

static void find_path(const struct dl_phdr_info *info, struct code_range *range)
{
    char *path = range->path;
    size_t room = sizeof range->path - 1, used = 0;
    const char *name = info->dlpi_name;
    if (range->start - range->offset == getauxval(AT_SYSINFO_EHDR))
        name = "[vdso]";
    else if (!*name)
        used = getauxval(AT_BASE) ? (size_t)readlink("/proc/self/exe", path, room) : room;
    else if (*name != '/')
        used = getcwd(path, room) ? (size_t)(stpcpy(strchr(path, '\0'), "/") - path) : room;

    if (used < room && strlen(name) < room - used)
        memcpy(path + used, name, strlen(name) + 1);
    else
        *path = '\0';
}

void library_identify(const struct dl_phdr_info *info, struct code_range *range)
{
    find_build_id(info, range);
    find_path(info, range);
}

bool library_announce(const struct ring *ring, enum record_type type,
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
