/* Finding and opening the files of a recorded module: the program or library itself, and the file
 * with its debug information. A file that is not the build that ran is never opened. */
#pragma once

#include "analysis/profile.h"
#include "symbols/lines.h"
#include "symbols/symtab.h"

/* A zeroed one is closed. Either file stays closed if it is not found. */
struct module_files {
    struct elf_file program, debug;
    struct symtab symbols; /* with MODULE_NEEDS_NAMES */
    struct lines lines;
    bool wants_lines;
    bool was_rebuilt; /* another build is at its path, and that one has debug information */
    struct debug_search search;
};

enum {
    MODULE_NEEDS_NAMES = 1,
    MODULE_NEEDS_CODE = 2, /* open the program even if no debug information is wanted */
};

/* Before any module is opened: keep in the profile what the options say about finding files. */
int module_search_start(struct ownperf_profile *profile,
                        const struct ownperf_load_options *options);

/* Fails only in a shortage, with no message. `files` must be closed either way. */
int module_files_open(struct module_files *files, const struct ownperf_profile *profile,
                      uint32_t module, unsigned needs);
void module_files_close(struct module_files *files);

/* The whole path of a place's file, printable and kept in `strings`. NULL when out of memory. */
const char *source_place_path(const struct source_place *place, struct intern *strings);
