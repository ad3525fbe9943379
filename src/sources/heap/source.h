/* The source of heap profiles. It turns the messages of libownperf-heap
 * (agent/channel/heap_messages.h) into the events of events/heap.h. */
#pragma once

#include "agent/channel/heap_messages.h"
#include "base/intern.h"
#include "events/heap.h"
#include "sources/extensions.h"

struct mapped_range {
    uint64_t start, end;
    uint64_t block;
};

/* An amount of memory, and what its track shows. */
struct memory_track {
    uint64_t bytes, shown, most_shown;
};

/* See events/heap.h. */
struct unproven_block {
    uint64_t address, block, time;
};

/* One program in one process. */
struct heap_process {
    uint32_t pid;
    bool needs_report; /* it began by exec, and has not yet shown that it has our library */
    bool is_exiting;
    uint64_t first_seen;
    uint64_t doubtful_until; /* releases up to this time may have been lost */

    struct map block_by_address, weight_by_address;
    VEC(struct mapped_range) mappings; /* in order of address */
    struct map remapping_threads;      /* whose mremap() has taken one of those away */
    struct memory_track heap, mapped, resident;

    /* The heap's track is the weight of the blocks in use, less the doubt about the unproven. */
    uint64_t weight, unproven_weight;
    double unproven_variance;
    VEC(struct unproven_block) unproven; /* oldest first; some may have been released since */
    struct map unproven_sizes;           /* of those in use, by address */
};

struct heap_source {
    struct source source;
    bool has_warned_of_drops;
    struct map processes; /* by ID; each is malloc'ed */
    uint64_t epoch;       /* when it started. The next two count from it. */
    uint64_t blocks, releases;
    unsigned short random[3];
    uint64_t next_tracks;
    struct intern warned; /* texts */

    enum unsampled command_unreachable; /* why, if its file shows that */
    struct own_queue *own;              /* one for each ring, if the target is the caller */
};

/* blocks.c: following the blocks and mappings of a process. */

void heap_allocate(struct heap_source *s, struct heap_process *p, const struct message *message,
                   const struct capture *capture);
void heap_free(struct heap_source *s, struct heap_process *p, uint64_t address);
void heap_map(struct heap_source *s, struct heap_process *p, const struct message *message,
              const struct capture *capture);
void heap_unmap(struct heap_source *s, struct heap_process *p, const struct message *message,
                uint32_t tid);
void heap_release_all(struct heap_source *s, struct heap_process *p, enum release_cause cause);

/* Emit the tracks that have changed. */
void heap_show_tracks(struct heap_source *s, struct heap_process *p);

/* own_process.c: for a recording of the caller. */

int own_heap_open(struct heap_source *s);
void own_heap_gather(struct heap_source *s);
/* Returns the interval until the next pass. */
uint64_t own_heap_end_pass(struct heap_source *s);
