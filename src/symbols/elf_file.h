/* An ELF file, read and never mapped: a mapped one raises SIGBUS if it is overwritten. */
#pragma once

#include <gelf.h>
#include <limits.h>
#include <stdbool.h>

enum {
    BUILD_ID_BYTES = 20, /* the kernel reports no more, so no more are compared */
    BUILD_ID_TEXT = 2 * BUILD_ID_BYTES + 1,
};

/* A zeroed one is closed. */
struct elf_file {
    Elf *elf;
    bool has_fd;
    int fd;
    void *image; /* the bytes, if it is in memory */
    size_t image_size;
    char build_id[BUILD_ID_TEXT];
};

/* False, with `file` left closed, for anything but a readable ELF file. */
bool elf_file_open(struct elf_file *file, const char *path);

/* Takes over a malloc'ed image, also when it fails. */
bool elf_file_adopt(struct elf_file *file, void *image, size_t size);

/* Where an open file really is, with no symbolic link in the way. "" if that is not known. */
void elf_file_path(const struct elf_file *file, char path[PATH_MAX]);

/* Give up the descriptor. What has been read stays valid, and nothing more can be. */
void elf_file_done_reading(struct elf_file *file);
void elf_file_close(struct elf_file *file);

/* The named section, if it has contents. `header` may be NULL. */
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header);

/* Its bytes, or NULL. */
Elf_Data *elf_file_data(const struct elf_file *file, const char *name);

/* The address of the code at an offset in the file. */
bool elf_file_address(const struct elf_file *file, uint64_t offset, uint64_t *address);

void build_id_format(char text[BUILD_ID_TEXT], const uint8_t *bytes, size_t size);
