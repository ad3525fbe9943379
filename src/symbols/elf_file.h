/* An ELF file, opened with libelf. It is read and never mapped, because a mapped file raises SIGBUS
 * if it is overwritten.
 *
 * Throughout symbols/, a file or section that is absent or damaged is no failure: the caller does
 * without it. Only a shortage of memory or descriptors is one (see base/error.h). A function either
 * returns it as a negative errno value, or keeps it in the `error` of the object being opened. */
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
    int error; /* the shortage that kept it from opening, or 0; closing leaves it */
};

/* False, with `file` left closed, for anything but a readable ELF file. */
bool elf_file_open(struct elf_file *file, const char *path);

/* The same for one of several places that are tried in turn. `file` must be closed, and keeps the
 * error of an earlier try. */
bool elf_file_try(struct elf_file *file, const char *path);

/* Takes over a malloc'ed image, also when it fails. */
bool elf_file_adopt(struct elf_file *file, void *image, size_t size);

/* Where an open file really is, with no symbolic link in the way. "" if that is not known. */
int elf_file_path(const struct elf_file *file, char path[PATH_MAX]);

/* Give up the descriptor. What has been read stays valid, and nothing more can be. */
void elf_file_done_reading(struct elf_file *file);
void elf_file_close(struct elf_file *file);

/* The named section, if it has contents. `header` may be NULL. */
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header);

/* The bytes of that section, or NULL. Keeps a shortage in *err. */
Elf_Data *elf_file_data(const struct elf_file *file, const char *name, int *err);

/* The address of the code at an offset in the file. */
bool elf_file_address(const struct elf_file *file, uint64_t offset, uint64_t *address);

/* In hexadecimal. */
void build_id_format(char text[BUILD_ID_TEXT], const uint8_t *bytes, size_t size);
