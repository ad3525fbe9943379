/* Following a trace through the kernel's code with libipt's query decoder. It yields pieces:
 * stretches that decoded without a break. One that is whole goes from an entry into the kernel to
 * the return. */
#pragma once

#include "analysis/pt/blocks.h"
#include "analysis/pt/stream.h"

extern const char gap_split[], gap_start[], gap_end[];

/* Whether the gap means that the recording is wrong, and not just short of something. */
bool gap_is_fault(const char *gap);

struct piece {
    uint64_t begin, end;
    uint64_t begin_tsc, end_tsc;
    uint64_t instructions;
    /* Why its beginning or its end is missing, or NULL. gap_split: the walk began inside it.
     * gap_end: the trace has no more. */
    const char *lead, *cut;
    bool ends_off_cpu;
    size_t first, count; /* of the tree's nodes, or of the steps */
};

/* The first instructions of a block, which mostly are all. */
struct step {
    const struct block *block;
    size_t count;
};

struct fault {
    uint64_t offset, address;
};

/* One for each core. */
struct walk {
    bool by_instruction; /* fill `steps`, and not the tree */
    /* Returns whether to go on. */
    bool (*on_piece)(struct walk *walk, const struct piece *piece);
    uint64_t give_up; /* on a split piece that lasts beyond this time */

    VEC(struct step) steps;
    const char *last_gap; /* since the last piece, or NULL */
    struct fault fault;   /* the latest */

    struct blocks blocks;
    const struct pt_stream *stream;
    struct pt_query_decoder *decoder;
    struct block *block; /* the next to run; NULL while tracing is off */
    bool stopped, in_piece, in_user_mode, paused;
    struct piece piece;
    uint64_t ahead; /* the time of the packet that libipt will use next */
    struct tree tree;
};

/* For a zeroed one. Call walk_close() whether or not this succeeds. */
int walk_open(struct walk *walk, const struct kernel_image *kernel, bool by_instruction);
void walk_close(struct walk *walk);

/* Walk from the last of the stream's first `points`, or from its start if that is 0. */
int walk_stream(struct walk *walk, const struct pt_stream *stream, size_t points);

/* Drop what the pieces so far refer to. Only from on_piece(), or between walks. */
static inline void walk_forget(struct walk *walk)
{
    walk->steps.count = walk->tree.nodes.count = 0;
}
