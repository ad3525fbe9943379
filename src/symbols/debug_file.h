/* Finding the separate file that holds a stripped file's symbols and debug information.
 *
 * Each search takes a closed `debug`, checks that what it finds belongs to the stripped file, and
 * returns whether it opened one. A shortage stays in debug->error, also through later searches. */
#pragma once

#include "symbols/elf_file.h"

#define DEBUG_ROOT "/usr/lib/debug"

/* `root` goes before every path: "" or another mount namespace's /proc/PID/root. */
bool debug_file_by_build_id(struct elf_file *debug, const char *build_id, const char *root);

/* By the .gnu_debuglink of `file`, which is at `path`. */
bool debug_file_by_link(struct elf_file *debug, const struct elf_file *file, const char *path,
                        const char *root);

/* The compressed symbol table in .gnu_debugdata (MiniDebugInfo). */
bool debug_file_embedded(struct elf_file *debug, const struct elf_file *file);

/* Where else a report may look. */
struct debug_search {
    const char *folder; /* the user's, or NULL */
    bool may_download;
    int download_error; /* the errno value of the last download, or 0 if none failed */
};

/* Download from the servers in DEBUGINFOD_URLS, if that is set, and return the malloc'ed path of
 * the copy or NULL. May take long. */
char *debug_file_fetch(struct debug_search *search, const char *build_id);

/* The same, and open it. */
bool debug_file_download(struct elf_file *debug, struct debug_search *search, const char *build_id);

/* How the last download failed, to follow a clause: ", and ...". "" if none was tried. */
const char *debug_file_download_failure(const struct debug_search *search);

/* Why no download can work on this machine or with this build, or NULL. */
const char *debug_file_cannot_download(void);
