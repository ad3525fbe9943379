/* Following a trace through the kernel's code with libipt's query decoder.
 *
 * segment  a stretch that decoded without a break. A whole one goes from an entry into the kernel
 *          to the return.
 * gap      a break between segments, given as the sentence that explains it
 * fault    a gap which means that the recording is wrong, and not just short of something */
#pragma once

#include "analysis/pt/blocks.h"
#include "analysis/pt/stream.h"

/* The walk began inside the segment; the trace had not begun; the trace had ended. */
extern const char gap_split[], gap_start[], gap_end[];

bool gap_is_fault(const char *gap);

struct segment {
    uint64_t begin, end;
    uint64_t begin_tsc, end_tsc;
    uint64_t instructions;
    const char *gap_before, *gap_after; /* why its beginning or its end is missing, or NULL */
    bool ends_off_cpu;
    size_t first, count; /* of the tree's nodes, or of the steps */
};

/* The first `count` instructions of a block ran. Mostly that is all of them. */
struct step {
    const struct block *block;
    size_t count;
};

struct trace_fault {
    uint64_t offset, address;
};

/* One for each core. */
struct walk {
    bool by_instruction; /* fill `steps`, and not the tree */
    /* Returns whether to go on. */
    bool (*on_segment)(struct walk *walk, const struct segment *segment);
    uint64_t give_up_after; /* stop if the segment in which the walk began outlasts this time */

    VEC(struct step) steps;
    const char *last_gap;     /* since the last segment, or NULL */
    struct trace_fault fault; /* the latest */

    struct blocks blocks;
    const struct pt_stream *stream;
    struct pt_query_decoder *decoder;
    struct block *block; /* the next to run; NULL while tracing is off */
    bool stopped, in_segment, in_user_mode, paused;
    struct segment segment;
    uint64_t ahead; /* the time of the packet that libipt will use next */
    struct tree tree;
};

/* For a zeroed one. Call walk_close() whether or not this succeeds. */
int walk_open(struct walk *walk, const struct kernel_image *kernel, bool by_instruction);
void walk_close(struct walk *walk);

/* Walk from the last of the stream's first `points`, or from its start if that is 0. */
int walk_stream(struct walk *walk, const struct pt_stream *stream, size_t points);

/* Drop what the segments so far refer to. Only from on_segment(), or between walks. */
static inline void walk_forget(struct walk *walk)
{
    walk->steps.count = walk->tree.nodes.count = 0;
}
