/* The collector's half of a wall-clock profile: turning the sampler thread's records into samples
 * of time off the CPU.
 *
 * Switch records, where a thread has them, give each wait its true interval, and the sampler's only
 * add its stack. Without them a wait's interval runs from the first tick that saw it to the last,
 * and it weighs as much as those ticks. Either way one thread's intervals never overlap. */
#pragma once

#include "sources/source.h"
#include "sources/wall/sleeper.h"
#include "sources/wall/wait_ring.h"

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
    size_t size, python_at, python_size;
    /* `size` of the stack, then the labels as they were when it began, then Python's frames. */
    uint8_t bytes[];
};

struct waits {
    struct record_queue queue;
    struct source *source;
    struct collector *collector;
    struct wait_ring ring;
    struct sleepers sleepers;
    uint64_t period; /* between ticks */
    uint64_t last_tick, last_settled;
    uint64_t first_joined; /* when a profile first did, or 0; the sampler thread starts earlier */
};

/* Call waits_close() whether or not this succeeds. `waits` must be zeroed. */
int waits_open(struct waits *waits, struct source *source);
void waits_close(struct waits *waits);

/* These do the work of the source's hooks of the same names. */
void waits_start(struct waits *waits);
void waits_gather(struct waits *waits);
void waits_switched(struct waits *waits, struct thread *thread, enum run_state state);
void waits_records_lost(struct waits *waits);
void waits_forget_thread(struct waits *waits, struct thread *thread);
void waits_stop(struct waits *waits);

/* After a pass. A sleep that goes on is emitted once a second, or at once if `all`. */
void waits_settle(struct waits *waits, bool all);
