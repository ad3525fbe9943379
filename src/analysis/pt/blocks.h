/* The kernel's code as straight runs of instructions, each linked to its successors.
 *
 * libipt's own block decoder reads the instruction again at every call and taken branch, and knows
 * nothing of functions. Here its instruction decoder reads each once. */
#pragma once

#include <intel-pt.h>

#include "analysis/pt/image.h"
#include "analysis/pt/tree.h"

/* How a block's successor is known. */
enum block_exit {
    EXIT_DIRECT,
    EXIT_CONDITIONAL,
    EXIT_INDIRECT,
    EXIT_NONE, /* it has no instructions: `error` says why */
};

/* It lies within one function. */
struct block {
    uint64_t address;
    uint8_t count, exit;
    uint8_t transfer, kind; /* an enum transfer, and the enum pt_insn_class of the last */
    int error;              /* libipt's */
    /* Not taken, and taken or direct. For an indirect exit, links[1] is where it last went. */
    struct block *links[2];
    struct tree_function function;
    uint64_t successors[2];
    uint8_t sizes[];
};

struct blocks {
    const struct kernel_image *kernel;
    struct map by_address;
    struct pt_insn_decoder *decoder;
    uint8_t probe[30];
};

/* For a zeroed one. Call blocks_close() whether or not this succeeds. */
int blocks_open(struct blocks *blocks, const struct kernel_image *kernel);
void blocks_close(struct blocks *blocks);

/* Never NULL: when out of memory, it is one with that error. */
struct block *blocks_read(struct blocks *blocks, uint64_t address);

static inline struct block *blocks_find(struct blocks *blocks, uint64_t address)
{
    return (struct block *)map_get(&blocks->by_address, address) ?: blocks_read(blocks, address);
}

static inline struct block *block_after(struct blocks *blocks, struct block *b, int taken)
{
    return b->links[taken] ?: (b->links[taken] = blocks_find(blocks, b->successors[taken]));
}

static inline struct block *block_after_indirect(struct blocks *blocks, struct block *b,
                                                 uint64_t to)
{
    return b->links[1] && b->links[1]->address == to ? b->links[1]
                                                     : (b->links[1] = blocks_find(blocks, to));
}
