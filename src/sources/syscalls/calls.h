/* Pairing each system call's entry with its return, from records that come in time order.
 *
 * A thread is followed from record to record: on a CPU its next one must come in that CPU's ring,
 * and off the CPUs in any. If that ring may have dropped records meanwhile, the thread's call is
 * closed as far as it was seen, and no later return is taken for its own. */
#pragma once

#include <sched.h>

#include "collect/collector.h"
#include "sources/syscalls/table.h"
#include "sources/syscalls/tracefs.h"

/* Where and when a record was written. */
struct call_place {
    uint32_t pid, tid;
    uint64_t time;
    int cpu;
};

/* Zero it, and set the fields down to `min_duration`. */
struct calls {
    struct collector *collector;
    struct tracefs tracefs;
    struct syscall_choice choice;
    uint64_t min_duration;

    struct map thread_by_tid;
    /* Until when records may be missing, on each CPU and on any. */
    uint64_t gap_until[CPU_SETSIZE], any_gap_until;
    struct {
        uint32_t number; /* in events, or 0 until it is defined */
        uint8_t argument_count;
    } names[SYSCALL_IDS];
    uint32_t name_count;
};

/* `id` is that of syscall_id(). Its `stack` may be 0. */
void calls_enter(struct calls *calls, const struct call_place *place, uint32_t id,
                 const uint64_t arguments[SYSCALL_ARGUMENTS], uint32_t stack);
void calls_return(struct calls *calls, const struct call_place *place, uint32_t id, int64_t result);
void calls_switch(struct calls *calls, const struct call_place *place, bool out);
void calls_thread_end(struct calls *calls, const struct call_place *place);

/* Whether the thread is in a call, and so has use for a sample. */
bool calls_in_call(struct calls *calls, const struct call_place *place);

/* A `weight` of 0 says that it is about to leave the CPU, and stands for the time that it is off.
 */
void calls_sample(struct calls *calls, const struct call_place *place, uint32_t stack,
                  uint64_t weight);

/* This CPU's records may be missing from the last that came until then. */
void calls_note_gap(struct calls *calls, int cpu, uint64_t until);

/* Close the calls that were still going on at that time. */
void calls_finish(struct calls *calls, uint64_t time);
void calls_free(struct calls *calls);
