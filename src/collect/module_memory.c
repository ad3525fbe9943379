#include "collect/module_memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/error.h"
#include "base/scope.h"
#include "base/shortage.h"
#include "os/sys.h"
#include "symbols/loaded_image.h"

/* A line of /proc/PID/maps. */
struct area {
    uint64_t start, end, offset, inode;
    bool is_code, is_deleted;
    char path[PATH_MAX];
};

static int open_entry(uint32_t pid, const char *name)
{
    char path[64];
    int fd;
    snprintf(path, sizeof path, "/proc/%u/%s", pid, name);
    sought((fd = sys_open(path)) >= 0);
    return fd;
}

static bool next_area(FILE *maps, struct area *area)
{
    char line[PATH_MAX + 128], permissions[5];
    int path;
    if (!maps || !sought(fgets(line, sizeof line, maps)))
        return false;
    line[strcspn(line, "\n")] = '\0';
    if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n", &area->start,
               &area->end, permissions, &area->offset, &area->inode, &path) != 5)
        return false;
    area->is_code = strchr(permissions, 'x');
    size_t length = code_map_path_length(line + path);
    area->is_deleted = line[path + length];
    snprintf(area->path, sizeof area->path, "%.*s", (int)length, line + path);
    return true;
}

/* The area that holds an address, and where its file's first byte is mapped, or 0. */
static bool find_area(uint32_t pid, uint64_t address, struct area *area, uint64_t *base)
{
    scoped_file FILE *maps = file_from_fd(open_entry(pid, "maps"), "r");
    uint64_t inode = 0;
    *base = 0;
    while (next_area(maps, area) && area->start <= address) {
        /* A small file's later segments may begin in its first page too. */
        if (area->inode && area->inode != inode) {
            inode = area->inode;
            *base = area->offset ? 0 : area->start;
        }
        if (address < area->end)
            return area->inode;
    }
    return false;
}

void module_memory_path(const struct mapped_by *by, char path[PATH_MAX])
{
    struct area area;
    uint64_t base;
    if (find_area(by->pid, by->start, &area, &base))
        memcpy(path, area.path, sizeof area.path);
}

/* Only ELF files are worth a search of the descriptors, which may be very many. */
static bool begins_as_elf(int memory, uint64_t base)
{
    char magic[SELFMAG];
    return pread(memory, magic, sizeof magic, (off_t)base) == sizeof magic &&
           !memcmp(magic, ELFMAG, SELFMAG);
}

static bool open_by_descriptor(struct elf_file *file, uint32_t pid, const struct area *area)
{
    scoped_dir DIR *descriptors = dir_from_fd(open_entry(pid, "fd"));
    for (struct dirent *entry; descriptors && (entry = sought(readdir(descriptors)));) {
        /* The link comes first, since stat() may hang on a file of some other file system. */
        char path[64 + NAME_MAX], target[PATH_MAX];
        struct stat st;
        snprintf(path, sizeof path, "/proc/%u/fd/%s", pid, entry->d_name);
        ssize_t length = readlink(path, target, sizeof target - 1);
        target[MAX(length, 0)] = '\0';
        target[code_map_path_length(target)] = '\0';
        if (!strcmp(target, area->path) && sought(stat(path, &st) == 0) &&
            st.st_ino == area->inode && elf_file_open(file, path))
            return true;
    }
    return false;
}

bool module_memory_open(struct elf_file *file, const struct origin *origin,
                        const struct mapped_by *by, char path[PATH_MAX])
{
    /* Time has passed since the sample, and something else may be mapped there by now. */
    struct area area;
    uint64_t base;
    *file = (struct elf_file){0};
    if (!find_area(by->pid, by->start, &area, &base) ||
        (!*origin->build_id && (uint32_t)area.inode != (uint32_t)origin->inode))
        return false;

    /* Under Yama, the descriptors may be open to us while the memory is not. */
    scoped_fd int memory = base ? open_entry(by->pid, "mem") : -1;
    if (memory >= 0 && !begins_as_elf(memory, base))
        return false;
    if (!open_by_descriptor(file, by->pid, &area) &&
        (memory < 0 || !loaded_image_read(file, memory, base)))
        return false;
    memcpy(path, area.path, sizeof area.path);
    if (*origin->build_id ? !strcmp(file->build_id, origin->build_id)
                          : area.is_deleted || !file->image)
        return true;
    /* Without a build ID, a file that is still there may have been overwritten. */
    elf_file_close(file);
    return false;
}

/* Going through a process's areas in order. */
struct walk {
    struct code_map *map;
    uint32_t pid;
    uint64_t time;
    struct area first;   /* of the file that was met last */
    uint64_t start, end; /* of the executable areas without a lasting file since then */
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
    char path[PATH_MAX + 32];
    const struct area *first = &walk->first;
    struct stat st;
    if (first->is_deleted)
        snprintf(path, sizeof path, "/proc/%u/exe", walk->pid);
    else
        snprintf(path, sizeof path, "/proc/%u/root%s", walk->pid, first->path);

    scoped(elf_file_close) struct elf_file file;
    uint64_t bias, in_page = getpagesize() - 1;
    if (!elf_file_open(&file, path) ||
        (first->is_deleted && (fstat(file.fd, &st) || st.st_ino != first->inode)) ||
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

static int visit_area(struct walk *walk, const struct area *area)
{
    bool is_same_file = area->inode && area->inode == walk->first.inode;
    if (!is_same_file && area->is_code && (area->is_deleted || !area->inode)) {
        walk->start = walk->end ? walk->start : area->start;
        walk->end = area->end;
        return 0;
    }
    if (!area->inode)
        return 0;

    /* Moved code lies between areas of its file, or before them if it took the file's start. */
    if (!is_same_file)
        walk->first = *area;
    int err = walk->end ? restore_code(walk) : 0;
    walk->end = 0;
    return err;
}

int module_memory_find_moved_code(struct code_map *map, uint32_t pid, uint64_t time)
{
    shortage_take();
    scoped_file FILE *maps = file_from_fd(open_entry(pid, "maps"), "r");
    struct walk walk = {map, pid, time};
    int err = 0;
    for (struct area area; !err && next_area(maps, &area);)
        err = visit_area(&walk, &area);
    map->may_hide_files = false;
    return err ?: shortage_take() == ENOMEM ? fail_memory() : 0;
}
