/* What the sources that use perf events share: making events follow a target, and reading the parts
 * of their records that are alike. os/perf_ring.h has the rings. */
#pragma once

#include "base/cursor.h"
#include "sources/source.h"

/* An event that follows a thread of the target, and the threads and processes that it starts. It is
 * live at once in a running process, so that threads which are born while we attach inherit it
 * live. In a command it starts with the exec. */
struct perf_event_attr perf_attr_for(const struct target *target, uint32_t type, uint64_t config);

/* For `attach_thread`, when perf_event_open() has failed with `code`. If the cause lies with the
 * thread or with our limits, sets the message and returns the error. Otherwise 0. */
int perf_explain_refusal(const struct target *target, pid_t tid, int code);

/* Ring descriptors end the wait for the next pass. */
int perf_wake_on_rings(struct source *self, const struct perf_rings *rings);

/* In `open`, if the samples will have kernel frames. Reading their names takes longer than a ring
 * lasts, so it cannot wait for the first sample. */
int perf_read_kernel_symbols(struct source *self, struct collector *c);

/* Finds the thread, or adds it and reports its start. NULL when out of memory, and for a process
 * that the target leaves out. */
struct thread *perf_thread_of(struct source *self, struct collector *c, uint32_t pid, uint32_t tid);

/* Whether the engine's own events must write switch records. */
static inline bool perf_engine_writes_switches(const struct source_set *set)
{
    const struct switch_records *switches = &set->switches;
    return switches->wanted_early || (switches->have_subscriber && !switches->come_anyway);
}

/* Pass on a switch record, whose header has `misc`. */
void perf_report_switch(struct source *self, struct collector *c, uint32_t tid, int cpu,
                        uint16_t misc);

/* Take a sample's user registers and stack into `capture`. False if they make no sense. */
bool perf_read_user(struct cursor *in, uint64_t registers[REGISTER_COUNT], struct capture *capture);

/* A thread that is born while we attach can have both an inherited event and one of its own, and
 * then writes each record twice. This filter keeps those of the event that it hears from first.
 * `kind` numbers a source's different events from 0. A zeroed one is empty. */
struct duplicate_filter {
    struct map first_event; /* its ID, by thread, kind and CPU */
};

bool perf_is_duplicate(struct duplicate_filter *filter, struct collector *c,
                       const struct record_id *who, int cpu, uint32_t kind);
void perf_forget_duplicates(struct duplicate_filter *filter, uint32_t tid,
                            const struct perf_rings *rings, uint32_t kind_count);
