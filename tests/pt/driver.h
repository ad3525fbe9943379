/* A stand-in for the kernel's Intel PT driver and AUX buffer, after arch/x86/events/intel/pt.c and
 * kernel/events/ring_buffer.c, for a CPU that can chain output regions.
 *
 * An event is a file in $FAKE_MACHINE/events, named by its thread, so that the traced program can
 * play the CPU while another process collects. It holds this state, and then the pages that the
 * collector maps. All but fake_find() and fake_lock() need the lock. */
#pragma once

#include <linux/perf_event.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    FAKE_TYPE = 4711,
    FAKE_PAGE = 4096,
};

struct fake_event {
    pthread_mutex_t lock;
    uint32_t tid;
    uint64_t data_size, aux_size; /* 0 until mapped */
    uint64_t watermark;
    unsigned mtc_period;
    uint64_t tsc; /* kept up by the CPU, for the records' times */

    bool enabled, off_cpu;
    bool tracing;        /* between perf_aux_output_begin() and _end(), and not stopped */
    uint64_t starts;     /* how often tracing has been turned on from outside the trace's flow */
    uint64_t head, next; /* as handed over, and where the CPU writes */
    uint64_t stop_at, interrupt_at, wakeup, flags;
    uint64_t records_lost;
    bool woken;
};

/* `suffix` is "" for the event's file, or ".wake" for the pipe that stands for its descriptor. */
const char *fake_path(uint32_t tid, const char *suffix, char path[4096]);

/* The thread's event, once both of its areas are mapped, or NULL. */
struct fake_event *fake_find(uint32_t tid);

void fake_lock(struct fake_event *event);
void fake_unlock(struct fake_event *event);

struct perf_event_mmap_page *fake_page(struct fake_event *event);

void fake_enable(struct fake_event *event, bool enabled);
void fake_switch(struct fake_event *event, bool off_cpu);

/* What the CPU does. It stops in the middle of a packet if the room ends there. */
void fake_write(struct fake_event *event, const void *bytes, size_t size);
