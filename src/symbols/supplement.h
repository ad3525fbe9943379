/* The supplementary file, to which dwz moves the debug information that several files share. It is
 * named by .gnu_debugaltlink or, after `dwz -5`, by .debug_sup. */
#pragma once

#include <limits.h>

#include "symbols/debug_file.h"

struct supplement_link {
    char path[PATH_MAX];    /* absolute, or from the folder of the file that has the link */
    char id[BUILD_ID_TEXT]; /* the supplementary file's build ID or checksum */
};

/* Returns 1, or 0 if the file needs no supplement, or a shortage without a message. */
int supplement_link_read(const struct elf_file *file, struct supplement_link *link);

/* Find the file that the link means. `folder` is that of the file that has the link. It works as
 * the searches of debug_file.h do. */
bool supplement_open(struct elf_file *supplement, const struct supplement_link *link,
                     const char *folder, struct debug_search *search);
