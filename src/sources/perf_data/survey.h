/* The survey: a first reading of a perf.data file. It checks every record before anything is
 * written, and finds out what a recording has to know at its start. */
#pragma once

#include "sources/perf_data/record.h"

#define PERF_DATA_KERNEL "[kernel.kallsyms]"

struct survey {
    uint64_t first_time, last_time; /* on perf's clock; both 0 if no record has a time */

    /* The kernel's code: a symbol in it such as _text, and that symbol's address or else 0. */
    char kernel_symbol[32];
    uint64_t kernel_address;
    char kernel_build_id[BUILD_ID_TEXT];
};

/* Also fills in the file's counts of samples, and the inodes in its table of build IDs. */
int survey_file(struct perf_data *file, struct survey *survey);
