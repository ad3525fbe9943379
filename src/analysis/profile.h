/* A profile: what a stream of events adds up to. It is made of parts that each have one job and,
 * where they have code, a header of their own. Entries refer to each other by index. All strings
 * belong to `strings`, and all but paths and symbols are printable.
 *
 * Filters choose threads, a range of time, labels, functions and a measure. What passes them is
 * "kept".
 *
 * It knows nothing of sampling that is under way. The handle that the public API gives out wraps
 * it, in session/live/. */
#pragma once

#include <ownperf/profile.h>

#include "analysis/code.h"
#include "analysis/heap.h"
#include "analysis/labels.h"
#include "analysis/programs.h"
#include "analysis/pt_index.h"
#include "analysis/samples.h"
#include "analysis/stack_filter.h"
#include "analysis/syscalls.h"
#include "analysis/tasks.h"
#include "analysis/throttling.h"
#include "analysis/traces.h"
#include "analysis/waits.h"
#include "base/error.h"
#include "recording/reader.h"

/* Where the events came from, and whether they are all there. */
struct profile_origin {
    const char *title;   /* or NULL */
    const char *target;  /* as EVENT_TARGET names it, or NULL */
    const char *missing; /* how it is not whole, apart from a missing end; NULL: it is */
    uint64_t unix_time;  /* of its beginning */
    int status;          /* the command's, as a shell shows it; -1: unknown */
    uint32_t first_piece, last_piece; /* that were read, if the recording was rotated */
    bool is_one_piece;                /* that was named, and not the directory of them all */
    bool ended;
    bool exports_arguments; /* see OWNPERF_LOAD_EXPORT_ARGUMENTS */
    struct reading_rules rules;
};

/* What took the samples of MEASURE_SAMPLED, as EVENT_BEGIN says. */
struct profile_sampler {
    const char *engine, *trigger;
    uint32_t rate, stack_bytes;
    uint64_t period;
    bool is_clock; /* it samples CPU time, and not some other event */
    bool samples_system_time;
};

/* Threads, processes and sets of labels each have a flag `selected` for their filters. */
struct profile_filter {
    uint64_t from, to; /* nanoseconds from the beginning; `to` is 0 for no limit */
    bool is_active;    /* the user gave a filter, other than a measure */
    bool is_beyond_labels;
    bool has_focus;
    bool names_measure;
    uint64_t measures; /* the set whose samples are played */
};

/* How well the sampler did, over the whole recording and whatever the filters. */
struct profile_totals {
    struct amount all;                  /* its samples */
    uint64_t truncated, inferred, lost; /* samples; only the first counts waits too */
    uint64_t cpu_time, system_time;
    uint64_t idle_time; /* of all CPUs; known only if the whole machine was recorded */
    bool has_idle_time;
    struct {
        uint64_t weight, system; /* the second is a part of the first */
    } uncovered;                 /* the rows for CPU time that no sample covers */
};

struct profile_unsampled {
    uint32_t process, tid;
    const char *reason;
};

struct profile_warning {
    uint32_t pid, tid;
    const char *topic, *text;
};

/* Reasons to doubt the figures. */
struct profile_caveats {
    struct losses losses; /* of samples and their details */
    VEC(struct profile_unsampled) unsampled;
    VEC(struct profile_warning) warnings;
};

struct ownperf_profile {
    struct consumer consumer; /* that adds an event to it */
    struct intern strings;
    struct reader *reader; /* for what needs the events again */
    const char *unusable;  /* why it cannot be read, or NULL */
    uint64_t begin, end;

    struct profile_origin origin;
    struct profile_sampler sampler;
    struct profile_filter filter;
    struct profile_totals totals;
    struct profile_caveats caveats;
    struct profile_code code;
    struct profile_tasks tasks;
    struct programs programs;
    struct labels labels;
    struct measures measures;
    const struct measure *measure; /* the one that is shown */
    /* The kept samples of that measure, their sum, and the kept samples of all other measures. */
    VEC(struct profile_tally) tallies;
    struct amount kept;
    VEC(struct profile_tally) other_tallies;
    struct sample_index sample_index;
    struct stack_filter stack_filter;
    const char *why_empty; /* and what to try, in words that can follow a colon; or NULL */

    struct waits waits;
    struct throttled_cgroups throttling;
    struct pressure pressure;
    struct traces traces;
    struct syscalls syscalls;
    struct pt_index pt;
    struct heap heap;
};

/* Make a zeroed profile an empty one. Release it even if this fails. */
int profile_init(struct ownperf_profile *profile);
void profile_release(struct ownperf_profile *profile);

/* Play its reader into it, apply the filters, and name its code. `directory` is for messages. */
int profile_fill(struct ownperf_profile *profile, const char *directory,
                 const struct ownperf_load_options *options);

/* Set *field to the profile's printable copy of `text`. */
int profile_keep_text(struct ownperf_profile *profile, const char **field, const char *text);

/* select.c, after the last event: choose the measure, drop the tallies that the filters leave out,
 * and add up the rest. */
int profile_select(struct ownperf_profile *profile, const struct ownperf_load_options *options);

/* select.c: cut the spaces off both ends, in place. */
char *profile_trim(char *text);

/* naming.c, after all else: give each frame of the kept samples its functions and lines. */
int profile_name(struct ownperf_profile *profile, const struct ownperf_load_options *options);

/* empty.c, after all filters: set `why_empty` if there should be samples to show, and are none. */
int profile_explain_emptiness(struct ownperf_profile *profile);

/* symbol_folder.c: match the files under a user's directory to the modules, by build ID. Sets
 * `given_path` in each module that has a file there. */
int symbol_folder_match(struct ownperf_profile *profile, const char *folder);

/* For each public function that reads a profile. */
static inline int profile_check(const struct ownperf_profile *p)
{
    return p->unusable ? fail(EBUSY, "cannot read the profile: %s", p->unusable) : 0;
}

/* Whether the recording has ended, and all of it is there. */
static inline bool profile_is_complete(const struct ownperf_profile *p)
{
    return p->origin.ended && !p->origin.missing;
}

/* Why it is not complete, in words that can follow a colon. NULL if it is. */
static inline const char *profile_incompleteness(const struct ownperf_profile *p)
{
    if (p->origin.missing)
        return p->origin.missing;
    return p->origin.ended ? NULL : "it was cut off, or is still being written";
}

/* The same number for all the entries of a thread that was renamed. */
static inline uint32_t profile_first_entry(const struct ownperf_profile *p, uint32_t thread)
{
    return p->tasks.threads.at[thread].first ?: thread;
}

/* A time of the recording's clock, counted from the profile's beginning. */
static inline uint64_t profile_elapsed(const struct ownperf_profile *p, uint64_t time)
{
    return time > p->begin ? time - p->begin : 0;
}

static inline bool profile_keeps_time(const struct ownperf_profile *p, uint64_t time)
{
    uint64_t elapsed = profile_elapsed(p, time);
    return elapsed >= p->filter.from && (!p->filter.to || elapsed < p->filter.to);
}

/* How much of an interval the filters keep. */
static inline uint64_t profile_clip(const struct ownperf_profile *p, uint64_t start, uint64_t end)
{
    start = profile_elapsed(p, start);
    end = profile_elapsed(p, end);
    start = start > p->filter.from ? start : p->filter.from;
    end = p->filter.to && p->filter.to < end ? p->filter.to : end;
    return end > start ? end - start : 0;
}

static inline bool profile_keeps(const struct ownperf_profile *p,
                                 const struct profile_thread *thread, uint64_t time)
{
    return thread->selected && p->tasks.processes.at[thread->process].selected &&
           profile_keeps_time(p, time);
}

/* A view is a copy of a profile that plays other samples. It owns nothing, and is only read. */

/* This one plays the samples of `measure`, or with NULL those of all measures. */
static inline struct ownperf_profile profile_view_of(const struct ownperf_profile *p,
                                                     const struct measure *measure)
{
    struct ownperf_profile view = *p;
    view.filter.measures = measure ? measure->includes : UINT64_MAX;
    return view;
}

/* This one plays all that the chosen threads did on a CPU and off it, at every time and with any
 * labels and functions. Spans are measured by it. */
static inline struct ownperf_profile profile_widened(const struct ownperf_profile *p)
{
    struct ownperf_profile view = *p;
    view.filter.from = view.filter.to = 0;
    view.filter.measures = MEASURES_OF_TIME;
    view.labels.filtered = false;
    view.stack_filter = (struct stack_filter){0};
    return view;
}

/* Whether a span that is kept may be explained by samples that are not, such as another thread's.
 */
static inline bool profile_cuts_spans(const struct ownperf_profile *p)
{
    return p->traces.spans.count && p->filter.is_active;
}

/* Comparisons and Chrome's trace format leave waits out, unless the user names a measure. */
static inline const struct measure *profile_plain_measure(const struct ownperf_profile *p)
{
    if (p->filter.names_measure || !measure_includes(p->measure, MEASURE_SAMPLED))
        return p->measure;
    return measures_find(&p->measures, MEASURE_SAMPLED);
}

static inline double profile_percent(const struct ownperf_profile *profile, uint64_t weight)
{
    return profile->kept.weight ? 100.0 * (double)weight / (double)profile->kept.weight : 0;
}

static inline const char *profile_module_name(const struct ownperf_profile *p, uint32_t function)
{
    return p->code.modules.at[p->code.functions.at[function].module].name;
}
