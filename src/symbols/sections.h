/* Reading debug sections, which may be compressed, and handing them to libdw.
 *
 * Given a file, libdw reads and inflates every debug section, wanted or not, with zlib. That would
 * be most of the time that a report takes. Version 0.188 also knows no zstd, and drops what it
 * cannot inflate without a word. So we read the sections, and libdw sees only those. */
#pragma once

#include <elfutils/libdw.h>
#include <setjmp.h>

#include "base/cursor.h"
#include "symbols/elf_file.h"

/* Read and inflate the named section. The contents are malloc'ed and followed by a NUL, and
 * contents->at is NULL if there is no such section. The file must still have its descriptor, or be
 * in memory. Returns 0, a shortage, or -EBADMSG with *cause saying what is wrong with the file.
 * Sets no message. */
int elf_file_unpack(const struct elf_file *file, const char *name, struct cursor *contents,
                    const char **cause);

enum {
    /* A smaller section is read or inflated faster than it could be taken in parts or cached. */
    LARGE_SECTION = 128 << 10
};

/* The sections that lines and inlined calls need. */
enum debug_section {
    DEBUG_INFO,
    DEBUG_ABBREV,
    DEBUG_STR,
    DEBUG_STR_OFFSETS,
    DEBUG_RNGLISTS,
    DEBUG_RANGES,
    DEBUG_ADDR,
    DEBUG_ARANGES,
    DEBUG_LINE,
    DEBUG_LINE_STR,
    DEBUG_SECTIONS
};

/* Where the bytes are of a section that has not all been read. A zeroed one has been. */
struct unread_section {
    enum {
        SECTION_IS_READ,
        SECTION_IN_FILE,
        SECTION_IN_CACHE
    } place;
    uint64_t file_offset;
    int cache_entry;
};

struct debug_sections {
    struct cursor bytes[DEBUG_SECTIONS]; /* zeroed where there is none */
    struct unread_section unread[DEBUG_SECTIONS];
};

/* Read those that the file has, with `suffix` ("" or ".dwo") after their names. It fails as
 * elf_file_unpack() does, and they must be freed either way. */
int debug_sections_read(struct debug_sections *sections, const struct elf_file *file,
                        const char *suffix, const char **cause);

/* The same, but large sections that have a part for each unit may be left as zeros. Call the second
 * function for each part before it is used; it fails as the first does. */
int debug_sections_prepare(struct debug_sections *sections, const struct elf_file *file,
                           const char **cause);
int debug_sections_fill(struct debug_sections *sections, enum debug_section section,
                        uint64_t offset, uint64_t size, const struct elf_file *file,
                        const char **cause);

void debug_sections_free(struct debug_sections *sections);

/* libdw's handle on some sections, which it does not own. A zeroed one is closed. */
struct dwarf_view {
    struct elf_file file;
    Dwarf *dwarf;
};

/* `like` is a file of the same machine and word size. A shortage is kept in view->file.error. */
bool dwarf_view_open(struct dwarf_view *view, const struct debug_sections *sections,
                     const struct elf_file *like);
void dwarf_view_close(struct dwarf_view *view);

/* libdw's handler for a lack of memory prints and exits. That of a view jumps here instead. */
extern __thread jmp_buf *dwarf_out_of_memory;
