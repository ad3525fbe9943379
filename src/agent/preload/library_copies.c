/* Saving a library's file for the collector, when the program is about to lose the last way to it.
 *
 * Programs unpack a library, load it and delete it, or load one from a memfd and close that. Only
 * root can then open the file, and its symbol table is not among what was loaded. So such a file is
 * copied to the channels' folder, under its build ID. The collector checks that ID, so a wrong or
 * unfinished copy does no harm.
 *
 * Copies need glibc 2.35 and a build ID, and take at most 16 MiB in one recording. They give names
 * only: lines and inlined calls need the file itself at the time of the report. */
#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "agent/preload/preload.h"

enum {
    REMEMBERED = 128,
    /* For all processes together. The folder is in memory, and a container has only 64 MiB there.
     */
    COPIED_BYTES_MAX = 16 << 20,
};

/* Libraries that the program might delete, by a hash of the file's name. The latest wins. */
static struct {
    _Atomic uint64_t name_hash; /* stored last; 0 while the entry is unused or changing */
    struct code_range library;
} remembered[REMEMBERED];
static _Atomic bool remembers_any;

static uint64_t hash_name(const char *path)
{
    uint64_t hash = 0;
    for (; *path; path++)
        hash = *path == '/' ? 0 : hash * 1099511628211 + (uint8_t)*path;
    return hash;
}

static void write_copy_path(char *path, const struct code_range *library)
{
    char *at = stpcpy(stpcpy(path, sampler.channel.folder), "/");
    for (size_t i = 0; i < library->build_id_size && i < sizeof library->build_id; i++) {
        *at++ = "0123456789abcdef"[library->build_id[i] >> 4];
        *at++ = "0123456789abcdef"[library->build_id[i] & 15];
    }
    strcpy(at, ".library");
}

static bool reserve(uint64_t size)
{
    _Atomic uint64_t *copied = &sampler.channel.control->copied_bytes;
    if (atomic_fetch_add(copied, size) + size <= COPIED_BYTES_MAX)
        return true;
    atomic_fetch_sub(copied, size);
    return false;
}

static void copy_library(void *argument)
{
    const struct code_range *library = argument;
    char path[CHANNEL_PATH_MAX + 64];
    struct stat st;
    write_copy_path(path, library);
    if (!access(path, F_OK) || stat(library->path, &st) || !S_ISREG(st.st_mode) ||
        st.st_size < SELFMAG || !channel_file_may_reach(st.st_size) || !reserve(st.st_size))
        return;
    scoped_fd int from = open(library->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    scoped_fd int to = from < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    /* The magic number comes last, so that a part never passes for an ELF file. */
    off_t offset = SELFMAG;
    if (to >= 0 && lseek(to, offset, SEEK_SET) == offset &&
        sendfile(to, from, &offset, st.st_size - SELFMAG) == st.st_size - SELFMAG &&
        lseek(to, 0, SEEK_SET) == 0)
        (void)!write(to, ELFMAG, SELFMAG);
}

static bool may_copy(void)
{
    return (process.sampling || process.extensions) && !sampler.channel.control->stopped &&
           !seccomp_confines();
}

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

/* Without the loader's lock, which fork() might copy. That takes glibc 2.35. */
static bool identify(void *address, struct code_range *library)
{
#ifdef DLFO_STRUCT_HAS_EH_DBASE
    struct dl_find_object found;
    if (_dl_find_object(address, &found))
        return false;
    const char *name = found.dlfo_link_map->l_name;
    const ElfW(Ehdr) *header = found.dlfo_map_start;
    /* Programs do not delete themselves, us or the system's libraries. */
    if (!*name || name == process.library || starts_with(name, "/usr/") ||
        starts_with(name, "/lib") || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
        header->e_phoff != sizeof *header)
        return false;
    struct dl_phdr_info info = {found.dlfo_link_map->l_addr, name, (const void *)(header + 1),
                                header->e_phnum};
    library->start = (uintptr_t)header;
    library_identify(&info, library);
    return library->build_id_size && *library->path;
#else
    (void)address, (void)library;
    return false;
#endif
}

void library_copies_note_load(void *address)
{
    KEEP_ERRNO;
    struct code_range library = {0};
    if (!may_copy() || !identify(address, &library))
        return;
    /* Its descriptor may be closed at any time from now on. */
    if (starts_with(library.path, "/proc/") || starts_with(library.path, "/dev/fd/")) {
        run_with_own_descriptors(copy_library, &library);
        return;
    }
    uint64_t hash = hash_name(library.path);
    remembered[hash % REMEMBERED].name_hash = 0;
    remembered[hash % REMEMBERED].library = library;
    remembered[hash % REMEMBERED].name_hash = hash;
    remembers_any = true;
}

/* A null path must fail as it does without us, whatever libc's header promises of it. */
static void before_deleting(const char *volatile path)
{
    KEEP_ERRNO;
    uint64_t hash = remembers_any && path ? hash_name(path) : 0;
    if (!hash || remembered[hash % REMEMBERED].name_hash != hash || !may_copy())
        return;
    struct code_range library = remembered[hash % REMEMBERED].library;
    library.path[sizeof library.path - 1] = '\0';
    run_with_own_descriptors(copy_library, &library);
}

INTERPOSER int unlink(const char *path)
{
    before_deleting(path);
    return real()->unlink(path);
}

INTERPOSER int unlinkat(int folder, const char *path, int flags)
{
    before_deleting(path);
    return real()->unlinkat(folder, path, flags);
}

INTERPOSER int remove(const char *path)
{
    before_deleting(path);
    return real()->remove(path);
}
