/* The files that a recording with Intel PT holds beside its events. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "recording/format.h"

#define PT_TEXT_FILE KERNEL_FOLDER "/text"
#define PT_SYMBOLS_FILE KERNEL_FOLDER "/symbols"
#define PT_TRACE_FILE KERNEL_FOLDER "/%u.pt" /* a buffer's number */

enum {
    PT_FILE_NAME_MAX = 32,
    PT_PAGE = 4096,
};

/* What an EVENT_PT_CODE describes. The values are stored. */
enum pt_code_kind {
    PT_CODE_TEXT = 0,
    PT_CODE_SYMBOLS = 1,
    PT_CODE_CHANGED = 2, /* text that was different at the end, and so cannot be trusted */
};

/* Make the recording its owner's alone, with room for these files. */
int pt_files_create(int folder);

/* The way to add to these files. */
struct pt_store {
    int folder; /* the recording's, or -1 if it is not in one directory */
    /* Unless it is NULL, this has another process do the writing, since the caller may lose the
     * right to. */
    int (*forward)(void *context, const char *name, const void *bytes, size_t size);
    void *context;
};

int pt_file_append(const struct pt_store *store, const char *name, const void *bytes, size_t size);

/* Whether it is the name of one of these files. */
bool pt_file_is_known(const char *name);

/* A zeroed one is empty, as is that of a missing file. */
struct pt_file {
    uint8_t *bytes;
    size_t size;
};

int pt_file_map(struct pt_file *file, const char *directory, const char *name);
void pt_file_unmap(struct pt_file *file);

uint32_t pt_checksum(const void *bytes, size_t size);

/* Whether the file has these bytes, and they are as they were written. */
bool pt_file_holds(const struct pt_file *file, uint64_t offset, uint64_t size, uint32_t checksum);
