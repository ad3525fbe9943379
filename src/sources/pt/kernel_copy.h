/* Saving the live kernel's code and symbols. The kernel patches itself as it boots and runs, so no
 * file on disk would decode a trace. */
#pragma once

#include "base/map.h"
#include "base/vec.h"
#include "collect/output.h"
#include "recording/pt_files.h"

struct kernel_range {
    uint64_t start, end;
};

struct kernel_piece {
    uint64_t address, size;
    uint64_t offset; /* in /proc/kcore, or in the copy */
};

struct kernel_copy {
    int core, text; /* /proc/kcore, and our copy of the code, to compare at the end */
    VEC(struct kernel_piece) segments; /* of /proc/kcore */
    VEC(struct kernel_piece) saved;
    struct kernel_range kernel_proper; /* modules and all other code lie above it */
    uint64_t text_size, symbols_size;  /* of the files so far */
    struct map known;                  /* the addresses of symbols outside the kernel proper */

    /* Found and not yet saved. */
    VEC(struct kernel_range) ranges;
    VEC(char) symbols;
};

/* Whether /proc shows the code to this user. */
int kernel_copy_check(void);

/* The slow part: find the code. Call kernel_copy_close() whether or not this succeeds. */
int kernel_copy_open(struct kernel_copy *copy);

/* Call once all events are open, since opening them patches the kernel. */
int kernel_copy_save(struct kernel_copy *copy, const struct pt_store *store, struct output *out);

/* Note what has changed since, and add the modules and BPF programs that are new. */
int kernel_copy_finish(struct kernel_copy *copy, const struct pt_store *store, struct output *out);

void kernel_copy_close(struct kernel_copy *copy);
