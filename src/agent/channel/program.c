#include "agent/channel/program.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/scope.h"

static int check_executable(const char *path)
{
    struct stat st;
    if (stat(path, &st))
        return errno == EACCES || errno == ENOMEM ? -errno : -ENOENT;
    if (!S_ISREG(st.st_mode))
        return -EACCES;
    return access(path, X_OK) ? -errno : 0;
}

int program_find(const char *name, char path[PATH_MAX])
{
    size_t length = strlen(name);
    if (!length || length >= PATH_MAX)
        return -ENOENT;
    if (strchr(name, '/'))
        return check_executable(memcpy(path, name, length + 1));

    int result = -ENOENT;
    for (const char *folder = getenv("PATH") ?: "/bin:/usr/bin", *end;; folder = end + 1) {
        end = strchrnul(folder, ':');
        if (end - folder + length + 3 <= PATH_MAX) {
            char *at = end == folder ? stpcpy(path, ".") : mempcpy(path, folder, end - folder);
            memcpy(stpcpy(at, "/"), name, length + 1);
            int err = check_executable(path);
            if (!err || err == -ENOMEM)
                return err;
            /* A directory of PATH that we may not search says nothing about the program. */
            if (err == -EACCES && access(path, F_OK) == 0)
                result = err;
        }
        if (!*end)
            return result;
    }
}

size_t command_pack(char out[COMMAND_MAX], char *const argv[])
{
    size_t used = 0;
    for (; argv && *argv && used < COMMAND_MAX; argv++) {
        size_t size = strlen(*argv) + 1;
        if (size > COMMAND_MAX - used)
            size = COMMAND_MAX - used;
        memcpy(out + used, *argv, size);
        used += size;
    }
    return used;
}

/* An ELF file that is being inspected. */
struct image {
    int fd;
    size_t segment_count;
    Elf64_Phdr segments[24];
};

static bool read_at(const struct image *image, void *out, size_t size, uint64_t offset)
{
    memset(out, 0, size);
    return pread(image->fd, out, size, (off_t)offset) > 0;
}

static const Elf64_Phdr *find_segment(const struct image *image, uint32_t type)
{
    for (size_t i = 0; i < image->segment_count; i++)
        if (image->segments[i].p_type == type)
            return &image->segments[i];
    return NULL;
}

static uint64_t offset_of(const struct image *image, uint64_t address)
{
    for (const Elf64_Phdr *s = image->segments; s < image->segments + image->segment_count; s++)
        if (s->p_type == PT_LOAD && address - s->p_vaddr < s->p_filesz)
            return address - s->p_vaddr + s->p_offset;
    return 0;
}

/* Go's linker leaves a note of type 4 under the name "Go". */
bool program_notes_name_go(const void *notes, size_t size)
{
    return memmem(notes, size, "\4\0\0\0Go\0", 8);
}

static bool is_go(const struct image *image)
{
    char notes[256];
    for (const Elf64_Phdr *s = image->segments; s < image->segments + image->segment_count; s++)
        if (s->p_type == PT_NOTE && read_at(image, notes, sizeof notes, s->p_offset) &&
            program_notes_name_go(notes, sizeof notes))
            return true;
    return false;
}

/* ASan's shared runtime ends the program unless it is the first library. Compilers name it
 * first among those needed. */
static bool needs_asan(const struct image *image)
{
    const Elf64_Phdr *segment = find_segment(image, PT_DYNAMIC);
    uint64_t strings = 0, first = 0;
    Elf64_Dyn entries[32];
    for (uint64_t at = 0; segment && !strings && at < segment->p_filesz; at += sizeof entries) {
        if (!read_at(image, entries, sizeof entries, segment->p_offset + at))
            return false;
        if (at == 0 && entries[0].d_tag == DT_NEEDED)
            first = entries[0].d_un.d_val;
        for (size_t i = 0; i < COUNT_OF(entries) && entries[i].d_tag != DT_NULL; i++)
            if (entries[i].d_tag == DT_STRTAB)
                strings = offset_of(image, entries[i].d_un.d_ptr);
    }
    char name[17];
    return strings && first && read_at(image, name, sizeof name, strings + first) &&
           (!memcmp(name, "libasan.", 8) || !memcmp(name, "libclang_rt.asan", 16));
}

/* A program may bring a glibc of its own, as under Nix. One that is older than we were built for
 * would refuse to start, for want of a symbol's version. The loader holds a line that names its
 * release since 2.33. */
static bool is_older_glibc(const char *loader)
{
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
    static const char mark[] = "release version 2.";
    if (!strcmp(loader, "/lib64/ld-linux-x86-64.so.2") ||
        !strcmp(loader, "/lib/ld-linux-aarch64.so.1"))
        return false;
    scoped_fd int fd = open(loader, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char text[1024];
    ssize_t size, step = sizeof text - sizeof mark - 2;
    for (off_t at = 0; (size = pread(fd, text, sizeof text, at)) > 2; at += step) {
        const char *found = memmem(text, size - 2, mark, strlen(mark));
        if (found) {
            const char *minor = found + strlen(mark);
            return (minor[0] - '0') * 10 + minor[1] - '0' < __GLIBC_MINOR__;
        }
    }
    return fd >= 0;
#else
    (void)loader;
    return false;
#endif
}

/* Whether it is set-ID or has file capabilities. The loader then ignores LD_PRELOAD. */
static bool gains_privilege(const char *path)
{
    struct stat st;
    if (stat(path, &st))
        return false;
    bool marked = (st.st_mode & S_ISUID && st.st_uid != getuid()) ||
                  (st.st_mode & S_ISGID && st.st_mode & S_IXGRP && st.st_gid != getgid()) ||
                  (getuid() && getxattr(path, "security.capability", NULL, 0) > 0);
    return marked && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1;
}

static struct program inspect_elf(struct image *image, const Elf64_Ehdr *header, const char *path)
{
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != ELF_MACHINE)
        return (struct program){UNSAMPLED_MACHINE, .harmed = true};
    image->segment_count =
        header->e_phnum < COUNT_OF(image->segments) ? header->e_phnum : COUNT_OF(image->segments);
    read_at(image, image->segments, sizeof image->segments, header->e_phoff);

    enum unsampled go = is_go(image) ? UNSAMPLED_GO : SAMPLED;
    const Elf64_Phdr *segment = find_segment(image, PT_INTERP);
    if (!segment && !strstr(path, "/ld-linux") && !strstr(path, "/ld.so"))
        return (struct program){.unsampled = go ?: UNSAMPLED_STATIC};

    char loader[256] = "";
    if (segment && read_at(image, loader, sizeof loader - 1, segment->p_offset) &&
        (!strstr(loader, "ld-linux") || is_older_glibc(loader)))
        return (struct program){UNSAMPLED_LIBC, .harmed = true};
    if (needs_asan(image))
        return (struct program){UNSAMPLED_SANITIZER, .harmed = true};
    return (struct program){go, .loads = true};
}

struct program program_inspect(const char *path)
{
    union {
        Elf64_Ehdr elf;
        char text[256];
    } head;
    char interpreter[sizeof head];

    for (int depth = 0; depth < 4; depth++) {
        scoped_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        struct image image = {.fd = fd};
        read_at(&image, &head, sizeof head, 0);
        head.text[sizeof head - 1] = '\0';
        if (strncmp(head.text, "#!", 2) != 0) {
            if (gains_privilege(path))
                return (struct program){UNSAMPLED_SETUID, .harmed = true};
            if (memcmp(head.text, ELFMAG, SELFMAG) == 0)
                return inspect_elf(&image, &head.elf, path);
            break;
        }
        const char *name = head.text + 2 + strspn(head.text + 2, " \t");
        *(char *)mempcpy(interpreter, name, strcspn(name, " \t\n")) = '\0';
        path = interpreter;
    }
    return (struct program){.loads = true};
}
