/* The instructions of a recorded module's functions, and the names of what they call. A "body" is
 * one function's stretch of machine code. */
#pragma once

#include "analysis/module_files.h"
#include "symbols/disassembler.h"
#include "symbols/plt.h"
#include "unwind/cfi.h"

/* A zeroed one is closed. */
struct machine_code {
    const struct profile_module *module;
    struct module_files files;
    const struct elf_file *file; /* the one of those that has the code, or NULL */
    const char *obstacle;        /* a sentence on why there are no instructions, or NULL */
    uint64_t modified;           /* the file's Unix time in nanoseconds, or 0 */
    struct disassembler disassembler;
    struct plt plt;
    struct cfi cfi;
};

struct body {
    VEC(struct disassembled) instructions; /* by address; none if its bytes are not there */
};

/* Close it even if this fails. */
int machine_code_open(struct machine_code *code, const struct ownperf_profile *profile,
                      uint32_t module);
void machine_code_close(struct machine_code *code);

/* A frame's address, as instructions have them. */
uint64_t machine_code_address(const struct machine_code *code, const struct profile_frame *frame);

/* Decode the body of a recorded symbol, whose last sample is at `last`. */
int machine_code_decode(struct machine_code *code, const struct profile_symbol *symbol,
                        uint64_t last, struct body *body);
void body_free(struct body *body);

/* The index of the instruction that holds the address, or their count if none does. */
size_t body_find(const struct body *body, uint64_t address);

/* Name where a jump or call out of its body goes, as a report would. "" if that is not known. */
int machine_code_name_target(const struct machine_code *code, const struct disassembled *branch,
                             char *name, size_t size);
