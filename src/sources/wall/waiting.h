/* The collector's half of a wall-clock profile: turning the sampler thread's notes into off-CPU
 * samples, in time order with the engine's records.
 *
 * Switch records, where a thread has them, give each wait its true interval, and the notes only add
 * its stack. Without them a wait's interval runs from the first tick that saw it to the last, and
 * it weighs as much as those ticks. Either way one thread's intervals never overlap. */
#pragma once

#include "base/patterns.h"
#include "collect/engine.h"
#include "sources/wall/notes.h"
#include "sources/wall/sleeper.h"

/* A tick misses most sleeps that are shorter than its period, and some longer ones when it is late.
 * Their time goes to the next sleep of the same class of length that a tick does see, so that
 * places get their true shares. The classes end at 1, 4 and 16 periods. */
enum {
    LENGTH_CLASSES = 3
};

struct unseen_sleeps {
    uint64_t time;
    uint32_t stack; /* of the latest sleep of the class that was seen; 0: none */
    bool is_inferred;
};

/* A thread's time off the CPU. */
struct off_cpu {
    enum run_state state; /* by switch records; RUN_UNKNOWN: there are none */
    uint64_t began;       /* when it entered that state */
    uint64_t since;       /* the start of the weight that has not been emitted */
    uint64_t start;       /* of the interval that has not */
    uint64_t last_end;    /* of those that have */
    struct unseen_sleeps unseen[LENGTH_CLASSES];

    /* The sleep that a tick saw. The copy is kept, as stack numbers may be forgotten meanwhile. */
    bool is_open, is_inferred, may_be_renamed;
    uint32_t stack;
    struct sleep_point point;
    size_t size;
    uint8_t bytes[]; /* `size` of the stack, then the labels as they were when it began */
};

struct waiting {
    struct interleaved interleaved;
    struct collector *collector;
    struct notes notes;
    struct sleepers sleepers;
    struct patterns *threads; /* NULL: all */
    bool engine_knows_threads;
    uint64_t period; /* between ticks */
    uint64_t last_tick, last_settled;
    uint64_t first_joined; /* when a profile first did, or 0; the sampler thread starts earlier */
};

/* Call waiting_close() whether or not this succeeds. `waiting` must be zeroed. */
int waiting_open(struct waiting *waiting, const struct engine_request *request);
void waiting_close(struct waiting *waiting);

void waiting_start(struct waiting *waiting, struct collector *collector);

/* Before the engine is drained, which then brings the notes with it. */
void waiting_prepare(struct waiting *waiting);

/* After that. A sleep that goes on is emitted once a second, or at once if `all`. */
void waiting_settle(struct waiting *waiting, bool all);

void waiting_stop(struct waiting *waiting);
