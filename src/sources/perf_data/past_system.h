/* The system on which a perf.data file was recorded, as far as it can still be known. It stands in
 * for the live one (collect/system.h), and answers no question about a process, since whatever has
 * that ID now is another.
 *
 * What is left are files, at their old paths or in perf's cache, ~/.debug. Each is used only if it
 * is shown to be the one that ran: by its build ID, or where perf gives none, by its inode and its
 * age. perf gives none with -z or in pipe mode, nor for a file in which it saw only callers. */
#pragma once

#include "collect/code_map.h"
#include "sources/perf_data/survey.h"
#include "symbols/kernel.h"

struct past_system {
    struct system system;
    const struct perf_data *file;
    const struct survey *survey;
    /* When the first record was written, in nanoseconds since 1970. The file does not say, so this
     * is an estimate, which errs on the late side. */
    uint64_t began;
    bool is_this_host;
    bool is_running_kernel; /* the same build, though perhaps an earlier boot of it */
    struct elf_file cached_vdso;
};

int past_system_open(struct past_system *past, const struct perf_data *file,
                     const struct survey *survey);
void past_system_close(struct past_system *past);

/* Describe a mapping for the collector. It has a build ID or an inode only if that can be trusted.
 */
int past_system_identify(const struct past_system *past, const struct perf_data_record *mapping,
                         struct code *code);

/* Fill an empty table with the functions of the kernel that ran, at the addresses that they had
 * then. It stays empty if they cannot be known. Modules are left out, since they come and go. */
int past_system_read_kernel(const struct past_system *past, struct kernel_symbols *kernel);
