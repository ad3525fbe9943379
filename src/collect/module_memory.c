#include "collect/module_memory.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "base/error.h"
#include "base/scope.h"
#include "symbols/loaded_image.h"

/* One of a process's mappings, of any kind. */
struct area {
    uint64_t start, offset, inode;
    bool is_code, is_deleted;
    char path[PATH_MAX]; /* without the mark of a deleted file */
};

static void copy_area(struct area *area, const struct proc_mapping *m)
{
    size_t length = code_map_path_length(m->path);
    *area = (struct area){m->start, m->offset, m->inode, m->is_executable, m->path[length]};
    snprintf(area->path, sizeof area->path, "%.*s", (int)length, m->path);
}

/* The search for the mapped file that is at an address now. */
struct file_search {
    uint64_t address;
    uint64_t inode, base; /* of the latest file: where its first byte is mapped, or 0 */
    struct area found;    /* its inode stays 0 if there is none */
};

static int visit_for_file(void *context, const struct proc_mapping *mapping)
{
    struct file_search *search = context;
    if (mapping->start > search->address)
        return 1;
    /* A small file's later segments may begin in its first page too. */
    if (mapping->inode && mapping->inode != search->inode) {
        search->inode = mapping->inode;
        search->base = mapping->offset ? 0 : mapping->start;
    }
    if (search->address < mapping->end)
        copy_area(&search->found, mapping);
    return 0;
}

static bool find_mapped_file(const struct mapped_by *by, struct file_search *search, int *err)
{
    *search = (struct file_search){by->start};
    keep_shortage(err, -SYSTEM_ASK(by->system, visit_mappings, by->pid, visit_for_file, search));
    return search->found.inode;
}

void module_memory_path(const struct mapped_by *by, char path[PATH_MAX], int *err)
{
    struct file_search search;
    if (find_mapped_file(by, &search, err))
        memcpy(path, search.found.path, PATH_MAX);
}

static int open_memory(const struct mapped_by *by, int *err)
{
    char path[PROC_PATH_MAX];
    if (!SYSTEM_ASK(by->system, path, by->pid, "mem", path))
        return -1;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        keep_shortage(err, errno);
    return fd;
}

/* Only ELF files are worth a search of the descriptors, which may be very many. */
static bool begins_as_elf(int memory, uint64_t base)
{
    char magic[SELFMAG];
    return pread(memory, magic, sizeof magic, (off_t)base) == sizeof magic &&
           !memcmp(magic, ELFMAG, SELFMAG);
}

static bool open_by_descriptor(struct elf_file *file, const struct mapped_by *by,
                               const struct area *area, int *err)
{
    char path[PROC_PATH_MAX];
    int found = SYSTEM_ASK(by->system, find_descriptor, by->pid, area->path, area->inode, path);
    if (found > 0 && elf_file_open(file, path))
        return true;
    keep_shortage(err, found < 0 ? -found : -file->error);
    return false;
}

bool module_memory_open(struct elf_file *file, const struct origin *origin,
                        const struct mapped_by *by, char path[PATH_MAX], int *err)
{
    /* Time has passed since the sample, and something else may be mapped there by now. */
    struct file_search search;
    const struct area *area = &search.found;
    *file = (struct elf_file){0};
    if (!find_mapped_file(by, &search, err) ||
        (!*origin->build_id && (uint32_t)area->inode != (uint32_t)origin->inode))
        return false;

    /* Under Yama, the descriptors may be open to us while the memory is not. */
    scoped_fd int memory = search.base ? open_memory(by, err) : -1;
    if (memory >= 0 && !begins_as_elf(memory, search.base))
        return false;
    if (!open_by_descriptor(file, by, area, err) &&
        (memory < 0 || !loaded_image_read(file, memory, search.base))) {
        keep_shortage(err, -file->error);
        return false;
    }
    memcpy(path, area->path, PATH_MAX);
    /* Without a build ID, an image is trusted only if its file is gone. One that is still there was
     * passed over since it has changed, and the process's memory may have changed with it. */
    if (*origin->build_id ? !strcmp(file->build_id, origin->build_id)
                          : area->is_deleted || !file->image)
        return true;
    elf_file_close(file);
    return false;
}

/* Going through a process's mappings in order, in search of moved code. */
struct walk {
    struct code_map *map;
    const struct system *system;
    uint32_t pid;
    uint64_t time;
    struct area first;   /* of the file that was met last */
    uint64_t start, end; /* of the executable mappings without a lasting file since then */
};

/* What the loader has added to the file's addresses, judging by its first area that is left. */
static bool find_bias(const struct elf_file *file, const struct area *first, uint64_t *bias)
{
    GElf_Phdr segment;
    uint64_t in_page = getpagesize() - 1;
    for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && !!(segment.p_flags & PF_X) == first->is_code &&
            first->offset >= (segment.p_offset & ~in_page) &&
            first->offset < segment.p_offset + segment.p_filesz) {
            *bias = first->start - (first->offset - segment.p_offset + segment.p_vaddr);
            return true;
        }
    return false;
}

/* Give the file what lies both in the walk's range and where the loader has put its code. */
static int restore_code(struct walk *walk)
{
    char path[PROC_PATH_MAX + PATH_MAX];
    const struct area *first = &walk->first;
    if (!SYSTEM_ASK(walk->system, path, walk->pid, first->is_deleted ? "exe" : "root", path))
        return 0;
    if (!first->is_deleted)
        snprintf(strchr(path, '\0'), PATH_MAX, "%s", first->path);

    scoped(elf_file_close) struct elf_file file;
    struct stat st;
    uint64_t bias, in_page = getpagesize() - 1;
    if (!elf_file_open(&file, path))
        return file.error;
    if ((first->is_deleted && (fstat(file.fd, &st) || st.st_ino != first->inode)) ||
        !find_bias(&file, first, &bias))
        return 0;

    int err = 0;
    GElf_Phdr segment;
    for (int i = 0; !err && gelf_getphdr(file.elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X))
            continue;
        uint64_t loaded = bias + segment.p_vaddr;
        struct code code = {MAX(walk->start, loaded & ~in_page),
                            MIN(walk->end, (loaded + segment.p_filesz + in_page) & ~in_page),
                            .path = first->path, first->inode};
        code.offset = code.start - loaded + segment.p_offset;
        err = code_map_add(walk->map, &code, walk->time);
    }
    return err;
}

static int visit_for_moved_code(void *context, const struct proc_mapping *mapping)
{
    struct walk *walk = context;
    bool is_same_file = mapping->inode && mapping->inode == walk->first.inode;
    bool has_lasting_file = mapping->inode && !mapping->path[code_map_path_length(mapping->path)];
    if (!is_same_file && mapping->is_executable && !has_lasting_file) {
        walk->start = walk->end ? walk->start : mapping->start;
        walk->end = mapping->end;
        return 0;
    }
    if (!mapping->inode)
        return 0;

    /* Moved code lies between mappings of its file, or before them if it took the file's start. */
    if (!is_same_file)
        copy_area(&walk->first, mapping);
    int err = walk->end ? restore_code(walk) : 0;
    walk->end = 0;
    return err;
}

int module_memory_find_moved_code(struct code_map *map, const struct system *system, uint32_t pid,
                                  uint64_t time)
{
    struct walk walk = {map, system, pid, time};
    int err = SYSTEM_ASK(system, visit_mappings, pid, visit_for_moved_code, &walk);
    map->may_hide_files = false;
    return err == -ENOMEM ? fail_memory() : 0;
}
