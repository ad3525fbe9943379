/* Telling `int $0x80` from `syscall` in a 64-bit program on x86-64.
 *
 * The first takes the numbers and registers of a 32-bit program, but the kernel's tracepoints give
 * only the number. So each entry also samples a few registers, and its return goes by the entry. */
#pragma once

#include <stdbool.h>

#include "base/cursor.h"
#include "base/map.h"
#include "sources/syscalls/table.h"

/* Starts zeroed. */
struct int80 {
    uint64_t registers;    /* that int80_is_entry() needs, as a mask of perf's; 0 on arm64 */
    struct map open_calls; /* by thread: 1 + the number of the call that it has entered that way */
    bool has_forked[SYSCALL_NUMBERS]; /* by number; the child returns with no entry */
};

void int80_choose_registers(struct int80 *int80);
void int80_free(struct int80 *int80);

/* `in` is at the sample's user registers, which are those in `mask`. */
bool int80_is_entry(const struct int80 *int80, struct cursor in, uint64_t mask,
                    const uint64_t arguments[SYSCALL_ARGUMENTS]);

/* Call these for every entry and every return. A birth is a child's return from fork or clone. */
int int80_note_entry(struct int80 *int80, uint32_t tid, int64_t number, bool is_int80);
bool int80_is_return(struct int80 *int80, uint32_t tid, int64_t number, bool may_be_birth);
