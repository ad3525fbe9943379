/* The code objects that copies have defined, and the frame numbers of their instructions. */
#pragma once

#include "agent/python/copy.h"
#include "base/cursor.h"
#include "collect/collector.h"

struct python_code;

/* A zeroed one is empty. All processes share it, since an ID is a hash of the contents. */
struct python_codes {
    VEC(struct python_code *) all;
    struct map by_id;
    size_t bytes;
    uint32_t last_number;
    struct map frames;  /* by a code's number and an instruction */
    uint32_t forgotten; /* what frames.h said when that was last cleared */
};

/* `definition` is a struct python_definition and what follows. It is ignored if it makes no sense.
 */
void python_codes_define(struct python_codes *codes, struct collector *c, uint64_t id,
                         unsigned minor_version, struct cursor definition);

/* 0 if the code is unknown. */
uint32_t python_codes_frame(struct python_codes *codes, const struct process *process, uint64_t id,
                            int32_t instruction);

void python_codes_free(struct python_codes *codes);

/* qualified_names.c: before 3.11 a code object has only the last part of its function's name. The
 * classes and functions around it are found in `source`, if that has it at `first_line`. False if
 * not. */
enum {
    QUALIFIED_NAME_MAX = 1024
};
bool python_qualify(const char *source, const char *name, uint32_t first_line,
                    char qualified[QUALIFIED_NAME_MAX]);
