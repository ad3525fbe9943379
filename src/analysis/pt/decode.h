/* Decoding Intel PT into system calls, on several cores.
 *
 * plan.h divides the work into jobs. For each job, walk.h follows the trace through the kernel's
 * code, and matcher.h gives each segment of it to a system call. Each decoded call goes at once to
 * the consumer, which adds it to the job's batch. The batches are then delivered in order. */
#pragma once

#include "analysis/pt/plan.h"
#include "analysis/pt/walk.h"

enum call_state {
    CALL_WHOLE,
    CALL_PARTIAL,
    CALL_UNTRACED,
    CALL_STATES
};

/* It is valid only while the consumer has it. */
struct decoded_call {
    const struct planned_thread *thread;
    const struct profile_syscall *call; /* NULL for one segment outside all calls */
    enum call_state state;
    const char *cause; /* why it is not whole, or NULL */
    const struct segment *segments;
    size_t count;
    uint64_t instructions;
    /* What the segments index: steps in the view of instructions, and else functions. */
    const struct step *steps;
    const struct tree_node *functions;
};

/* A batch is memory of the consumer's own type. It starts zeroed, and serves for job after job. */
struct decode_consumer {
    size_t batch_size;
    /* Threads: any, at once for different batches. A job may start its batch afresh. */
    void (*start_batch)(void *batch);
    void (*add_call)(const struct decode_consumer *self, void *batch,
                     const struct decoded_call *call);
    /* Threads: any, but one at a time, in the order of the jobs. A failure ends the decoding. */
    int (*deliver_batch)(struct decode_consumer *self, void *batch);
    void (*free_batch)(void *batch);
};

struct decode_totals {
    uint64_t calls[CALL_STATES], instructions;
    /* The calls that a fault in the recording made partial, and the first such fault. */
    uint64_t faulty;
    const char *fault_cause;
    struct trace_fault fault;
    uint32_t fault_buffer;
};

/* Run the plan's jobs, and add to `totals`. */
int pt_decode(const struct decode_plan *plan, struct decode_consumer *consumer,
              struct decode_totals *totals);
