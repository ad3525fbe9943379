/* A profile in memory. Everything refers to everything else by its index, and index 0 of each
 * table stands for none. All strings belong to `strings`, and all but paths and symbols are
 * printable. */
#pragma once

#include <ownperf/profile.h>
#include <stdbool.h>

#include "analysis/labels.h"
#include "analysis/pressure.h"
#include "analysis/pt/index.h"
#include "analysis/syscalls.h"
#include "analysis/threads.h"
#include "analysis/throttling.h"
#include "analysis/traces.h"
#include "analysis/waits.h"
#include "base/error.h"
#include "base/intern.h"
#include "recording/reader.h"

struct profile_module {
    enum module_kind kind;
    const char *path, *build_id;
    const char *name;
    bool is_passed_over; /* its debug information was not read, by OWNPERF_LOAD_FOR_SUMMARY */
    /* Why its lines and inlined calls are missing, wholly or in part. Each may be NULL. */
    const char *unreadable; /* it has debug information that could not be read */
    const char *absent;     /* none was found */
};

/* A function as it was recorded. */
struct profile_symbol {
    uint32_t module;
    uint64_t start;
    const char *name;             /* may be "" */
    const char *source, *aliases; /* as in the event; "" or NULL if none */
};

/* A function as it is shown: all of its code in one module, inlined or not. */
struct profile_function {
    const char *name, *symbol;
    const char *file; /* may be "" */
    uint32_t module;
    bool only_inlined;
    /* `name` without what tells it from its namesakes in this profile, such as parameters. */
    const char *plain_name;
    /* The plain name with all that could tell it from a namesake and lasts from build to build.
     * It does not depend on what else was sampled. */
    const char *identity;
};

struct profile_line {
    uint32_t function, number; /* 0: unknown */
    const char *file;
};

struct profile_frame {
    uint32_t symbol;
    uint64_t address;
    /* Outermost first: the function, then those inlined in it. None if no kept sample has it. */
    uint32_t first_line, line_count;
    /* As a runtime gave them. The file may be NULL. */
    const char *file;
    uint32_t line;
};

struct profile_stack {
    uint32_t parent, frame;
    bool truncated;
    bool uncovered; /* it is of CPU time that no sample covers */
    uint8_t state;  /* enum run_state: on the CPU, unless its leaf says otherwise */
};

struct amount {
    uint64_t samples, weight;
};

static inline void amount_add(struct amount *sum, struct amount more)
{
    sum->samples += more.samples;
    sum->weight += more.weight;
}

struct profile_tally {
    uint32_t thread, stack;
    struct amount amount;
    uint32_t labels; /* a set */
};

/* One program in one process. A second exec begins another, whose parent is the first. */
struct profile_process {
    uint32_t pid, parent;
    const char *name, *command; /* the command is "" if it was missed */
    uint64_t start, end;        /* `end` is 0 while it runs */
    uint64_t clock;             /* the process's CPU clock when last read */
    uint64_t cpu_before, cpu_time;
    bool has_exec, continues_parent, unsampled, selected;
    uint64_t all_weight;
    struct amount kept;
};

struct profile_thread {
    uint32_t tid, process;
    const char *name;
    bool selected, traced;
    struct amount kept;
    struct thread_times times;
    uint32_t first;    /* if the thread has several entries, the first; else 0. See threads.h. */
    struct amount all; /* whatever the filters: samples on a CPU, and all weight but preemption */
};

struct profile_loss {
    const char *cause;
    uint64_t count;
};

struct profile_unsampled {
    uint32_t process, tid;
    const char *reason;
};

struct profile_warning {
    uint32_t pid, tid;
    const char *topic, *text;
};

struct ownperf_profile {
    struct consumer consumer;
    struct intern strings;

    const char *title;    /* or NULL */
    const char *unusable; /* why it cannot be read, or NULL */
    struct live_profile *live;
    void (*abandon)(struct live_profile *live);

    const char *engine, *trigger, *unit;
    uint32_t rate, stack_bytes;
    uint64_t period;
    bool is_time, samples_system_time, ended;
    int status;          /* the command's, as a shell shows it; -1: unknown */
    const char *missing; /* how it is not whole, apart from a missing end; NULL: it is */
    bool filtered, filtered_beyond_labels;
    bool exports_arguments; /* see output/shareable.h */
    uint64_t unix_time, begin, end;
    uint64_t from, to; /* of the samples to keep, from `begin` */

    /* These six are of the whole recording, whatever the filters. */
    struct amount all;
    uint64_t truncated, inferred, lost, cpu_time, system_time;
    struct amount kept; /* unlike `all`, with the off-CPU samples and the rows of `uncovered` */
    struct {
        uint64_t weight, system; /* the second is a part of the first */
    } uncovered;                 /* the rows for CPU time that no sample covers */
    struct waits waits;

    VEC(struct profile_module) modules;
    VEC(struct profile_symbol) symbols;
    VEC(struct profile_function) functions;
    VEC(struct profile_line) lines;
    VEC(struct profile_frame) frames;
    VEC(struct profile_stack) stacks;
    VEC(struct profile_process) processes;
    VEC(struct profile_thread) threads;
    /* These have no entry for none. */
    VEC(struct profile_tally) tallies;
    VEC(struct profile_loss) losses;
    VEC(struct profile_unsampled) unsampled;
    VEC(struct profile_warning) warnings;

    struct thread_names thread_names;
    struct labels labels;
    struct throttled_cgroups throttling;
    uint32_t first_piece, last_piece; /* that were read, if the recording was rotated */
    bool is_one_piece;                /* that was named, and not the directory of them all */
    struct pressure pressure;
    struct traces traces;
    struct syscalls syscalls;
    struct pt_index pt;
    struct reader *reader; /* for what needs each event again */

    VEC(uint32_t) module_by_id;
    struct map module_by_file, process_by_pid, thread_by_tid, tally_by_stack;
};

/* build.c: an empty profile, whose `consumer` fills it. */
int profile_new(struct ownperf_profile **profile);

/* build.c: set *field to the profile's printable copy. */
int profile_keep_text(struct ownperf_profile *profile, const char **field, const char *text);
int profile_add_process(struct ownperf_profile *profile, uint32_t pid, uint32_t parent,
                        uint64_t time);
int profile_tally(struct ownperf_profile *profile, uint32_t thread, uint32_t stack,
                  struct amount amount, const char *labels_text);

/* load.c: play its reader into it, and do all of the below. `directory` is for messages. */
int profile_fill(struct ownperf_profile *profile, const char *directory,
                 const struct ownperf_load_options *options);

/* select.c: cut the spaces off both ends, in place. */
char *profile_trim(char *text);

/* For each public function that reads a profile. */
static inline int profile_check(const struct ownperf_profile *p)
{
    return p->unusable ? fail(EBUSY, "cannot read the profile: %s", p->unusable) : 0;
}

/* After the last event, in this order: */

/* build.c */
void profile_settle_times(struct ownperf_profile *profile);

/* select.c: drop the tallies that the filters leave out, and add up the rest. */
int profile_select(struct ownperf_profile *profile, const char *threads, const char *processes);

/* naming.c: give each frame of the kept samples its functions and lines. */
int profile_name(struct ownperf_profile *profile, const struct ownperf_load_options *options);

/* Whether the recording has ended, and all of it is there. */
static inline bool profile_is_complete(const struct ownperf_profile *p)
{
    return p->ended && !p->missing;
}

/* Why it is not complete, in words that can follow a colon. NULL if it is. */
static inline const char *profile_incompleteness(const struct ownperf_profile *p)
{
    return p->missing ?: p->ended ? NULL : "it was cut off, or is still being written";
}

/* The same number for all the entries of a thread that was renamed. */
static inline uint32_t profile_first_entry(const struct ownperf_profile *p, uint32_t thread)
{
    return p->threads.at[thread].first ?: thread;
}

static inline bool profile_keeps_time(const struct ownperf_profile *p, uint64_t time)
{
    uint64_t elapsed = time > p->begin ? time - p->begin : 0;
    return elapsed >= p->from && (!p->to || elapsed < p->to);
}

static inline bool profile_keeps(const struct ownperf_profile *p,
                                 const struct profile_thread *thread, uint64_t time)
{
    return thread->selected && p->processes.at[thread->process].selected &&
           profile_keeps_time(p, time);
}

/* A view of the profile, to be read only, that plays its chosen threads at every time and with any
 * labels. */
static inline struct ownperf_profile profile_widened(const struct ownperf_profile *p)
{
    struct ownperf_profile view = *p;
    view.from = view.to = 0;
    view.labels.filtered = false;
    return view;
}

/* Whether a span that is kept may have samples that are not. */
static inline bool profile_cuts_spans(const struct ownperf_profile *p)
{
    return p->traces.spans.count && (p->from || p->to || p->labels.filtered);
}

static inline double profile_percent(const struct ownperf_profile *profile, uint64_t weight)
{
    return profile->kept.weight ? 100.0 * (double)weight / (double)profile->kept.weight : 0;
}

static inline const char *profile_module_name(const struct ownperf_profile *p, uint32_t function)
{
    return p->modules.at[p->functions.at[function].module].name;
}
