#include "symbols/elf_file.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/procfs.h"

void build_id_format(char text[BUILD_ID_TEXT], const uint8_t *bytes, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < size && i < BUILD_ID_BYTES; i++) {
        *text++ = digits[bytes[i] >> 4];
        *text++ = digits[bytes[i] & 15];
    }
    *text = '\0';
}

/* libelf reads each table at its first use. With these read, no later look at a segment or at a
 * section's header can fail. */
static void read_headers(struct elf_file *file)
{
    const void *id = NULL;
    ssize_t size;
    try_lookup(&file->error, (size = dwelf_elf_gnu_build_id(file->elf, &id)) > 0);
    build_id_format(file->build_id, id, size > 0 ? size : 0);

    GElf_Phdr segment;
    GElf_Shdr section;
    size_t names;
    try_lookup(&file->error, gelf_getphdr(file->elf, 0, &segment));
    if (try_lookup(&file->error, elf_getshdrstrndx(file->elf, &names) == 0) &&
        try_lookup(&file->error, gelf_getshdr(elf_getscn(file->elf, names), &section)))
        try_lookup(&file->error, elf_strptr(file->elf, names, 0));
}

static bool finish_opening(struct elf_file *file)
{
    bool is_elf = file->elf && elf_kind(file->elf) == ELF_K_ELF;
    if (is_elf)
        read_headers(file);
    if (is_elf && !file->error)
        return true;
    elf_file_close(file);
    return false;
}

bool elf_file_open(struct elf_file *file, const char *path)
{
    struct stat st;
    *file = (struct elf_file){0};
    /* Merely opening a device or a FIFO can block or have effects. */
    if (!try_lookup(&file->error, stat(path, &st) == 0) || !S_ISREG(st.st_mode))
        return false;
    file->fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file->fd < 0) {
        keep_shortage(&file->error, errno);
        return false;
    }
    file->has_fd = true;
    elf_version(EV_CURRENT);
    file->elf = try_lookup(&file->error, elf_begin(file->fd, ELF_C_READ, NULL));
    return finish_opening(file);
}

bool elf_file_try(struct elf_file *file, const char *path)
{
    int earlier = file->error;
    bool is_open = elf_file_open(file, path);
    keep_shortage(&file->error, -earlier);
    return is_open;
}

bool elf_file_adopt(struct elf_file *file, void *image, size_t size)
{
    elf_version(EV_CURRENT);
    *file = (struct elf_file){.image = image, .image_size = size};
    if (image)
        file->elf = try_lookup(&file->error, elf_memory(image, size));
    return finish_opening(file);
}

int elf_file_path(const struct elf_file *file, char path[PATH_MAX])
{
    char link[PROC_PATH_MAX];
    *path = '\0';
    if (!file->has_fd)
        return 0;
    proc_descriptor_path(link, PROC_THREAD_SELF, file->fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    if (length < 0)
        return is_shortage(errno) ? -errno : 0;
    path[length] = '\0';
    return 0;
}

void elf_file_done_reading(struct elf_file *file)
{
    if (!file->has_fd)
        return;
    elf_cntl(file->elf, ELF_C_FDDONE);
    close(file->fd);
    file->has_fd = false;
}

void elf_file_close(struct elf_file *file)
{
    elf_file_done_reading(file);
    elf_end(file->elf);
    free(file->image);
    *file = (struct elf_file){.error = file->error};
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header)
{
    GElf_Shdr unwanted;
    size_t names;
    header = header ?: &unwanted;
    if (!file->elf || elf_getshdrstrndx(file->elf, &names))
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        if (!gelf_getshdr(section, header) || header->sh_type == SHT_NOBITS)
            continue;
        const char *found = elf_strptr(file->elf, names, header->sh_name);
        if (found && strcmp(found, name) == 0)
            return section;
    }
    return NULL;
}

Elf_Data *elf_file_data(const struct elf_file *file, const char *name, int *err)
{
    Elf_Scn *section = elf_file_section(file, name, NULL);
    Elf_Data *data = try_lookup(err, elf_getdata(section, NULL));
    return data && data->d_buf ? data : NULL;
}

bool elf_file_address(const struct elf_file *file, uint64_t offset, uint64_t *address)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz) {
            *address = offset - segment.p_offset + segment.p_vaddr;
            return true;
        }
    return false;
}
