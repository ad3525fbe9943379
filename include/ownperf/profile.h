/* Profiles: what samples and traced events add up to. A program takes one of itself, or loads one
 * from a recording. A profile is used by one thread at a time. */
#ifndef OWNPERF_PROFILE_H
#define OWNPERF_PROFILE_H

#include <ownperf/base.h>
#include <ownperf/recording.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

struct ownperf_profile;

enum {
    /* Read debug information when the profile stops, for source lines and inlined frames. That can
     * take a tenth of a second and tens of megabytes. */
    OWNPERF_PROFILE_DEBUG_INFO = 1,
    /* Also sample where threads wait, without waking them. Those stacks end in "[off-cpu]" or
     * "[preempted]". */
    OWNPERF_PROFILE_WALL = 2,
    /* Also sample the allocations that are made while it runs: see <ownperf/heap.h>. */
    OWNPERF_PROFILE_HEAP = 4,
};

struct ownperf_profile_options {
    size_t size;
    uint64_t flags;
    /* These four are as for a recording. The default rate is 999. */
    enum ownperf_engine engine;
    int32_t rate;
    const char *event;
    uint64_t stack_bytes;

    /* Take the samples from this running recording, of whatever it records, and not of the caller.
     * The rate is then the recording's, or a lower one. Either may be stopped first. */
    struct ownperf_recording *recording;

    /* Continuous mode: every `period` nanoseconds, 10 ms or more, hand `deliver` a stopped profile
     * that begins where the last one ended. It runs on a thread of its own with all signals
     * blocked, may take its time, and must free what it is given. It may free the profile that was
     * started, but not stop it. That one holds the time since the last delivery once stopped. */
    uint64_t period;
    void (*deliver)(void *context, struct ownperf_profile *profile);
    void *context;
    /* In continuous mode, also keep the periods of the last `history` nanoseconds, as far as they
     * fit in 32 MiB, for ownperf_profile_save_history(). */
    uint64_t history;

    uint64_t heap_interval; /* as for a recording */
};

/* Start sampling all threads of the calling process, present and future. Any number of profiles
 * may run at once, each at its own rate. The title, which may repeat or be NULL, is shown in
 * reports and exports. */
OWNPERF_API int ownperf_profile_start(const char *title,
                                      const struct ownperf_profile_options *options,
                                      struct ownperf_profile **profile);

/* Write the periods that a running profile has kept as a recording, in a directory that is treated
 * as by ownperf_recording_start(). The profile goes on. -ENODATA until the first has ended. */
OWNPERF_API int ownperf_profile_save_history(struct ownperf_profile *profile,
                                             const char *directory);

/* Take in every pending sample and stop. Until then the profile can only be freed. Returns the
 * failure that ended it early, if any; it still holds what came before. A second call does
 * nothing. In a forked child it fails with -ECHILD. */
OWNPERF_API int ownperf_profile_stop(struct ownperf_profile *profile);

enum {
    /* Read no debug information, and so give no source lines or inlined frames. Much faster. */
    OWNPERF_LOAD_NO_DEBUG_INFO = 1,
    /* Let what is saved from this profile show programs' arguments, which may hold secrets. Without
     * it, only reports do. */
    OWNPERF_LOAD_EXPORT_ARGUMENTS = 2,
    /* Read only the debug information of the modules that hold the five hottest functions, and
     * download none. A text report then leaves the other modules out of its table of functions. */
    OWNPERF_LOAD_FOR_SUMMARY = 4,
    /* Let an .html file that is saved from this profile hold the hot functions' source text. */
    OWNPERF_LOAD_EXPORT_SOURCE = 8,
    /* Keep the frames of a language's runtime, such as the interpreter's loop. Without it they are
     * folded into the script's functions. */
    OWNPERF_LOAD_INTERNALS = 16,
};

struct ownperf_load_options {
    size_t size;
    uint64_t flags;
    /* Keep only the samples and events of these threads and processes: IDs or name patterns
     * (fnmatch, in any letter case), separated by commas. It is an error if none matches. */
    const char *threads;
    const char *processes;
    /* Keep only those between these times, in nanoseconds from the recording's start.
     * `to` 0 is its end. */
    uint64_t from, to;
    /* A directory to search, with those below it, for unstripped or debug files. They are matched
     * by build ID. It is an error if none matches, or if one has a module's name but another ID. */
    const char *symbols;
    struct ownperf_progress progress;
    /* Keep only the samples with these labels: KEY=PATTERN or KEY, separated by commas. Every key
     * that is named must match one of its patterns. It is an error if one matches nothing. */
    const char *labels;
    /* The measure that reports, exports and comparisons show: "cpu", "off_cpu", "wall", one of the
     * heap's such as "live", or the name of the sampled event, in any letter case. It is an error
     * if the recording lacks it. Default: "peak" if the heap was recorded, "wall" if waits were,
     * and else what was sampled. Comparisons and .trace.json leave waits out unless it is given. */
    const char *measure;
    /* Where source files have moved to: OLD=NEW, separated by commas. A path that begins with the
     * directory OLD is looked for under NEW, and with an empty OLD so is a relative one. */
    const char *source_map;
    /* Patterns, one a line. Keep only the stacks that have a match for each one in `focus`. Then
     * take the matches of those in `hide` out of every stack; their own weight goes to their
     * callers. A pattern is a part of a function's name or module in any letter case, a whole name
     * in double quotes, or "NAME  (MODULE)" as a report has it. One that matches nothing is a
     * warning in the report. */
    const char *focus, *hide;
};

/* Read a recording, all its pieces if it has any. One that was cut off or lacks a file reads as far
 * as it goes, and ownperf_profile_describe() then says what is missing. */
OWNPERF_API int ownperf_profile_load(const char *directory,
                                     const struct ownperf_load_options *options,
                                     struct ownperf_profile **profile);

/* Write the format that the path's extension names: .html, .svg, .folded, .pprof, .pb.gz,
 * .cpuprofile, .speedscope.json or .trace.json. Programs are named without their arguments. An
 * existing file is replaced only once the new one is whole, and keeps its mode; a read-only one is
 * refused. */
OWNPERF_API int ownperf_profile_save(const struct ownperf_profile *profile, const char *path);

/* The same into memory, which the caller frees with free(). `format` is such an extension, with or
 * without its dot. A NUL follows the bytes, and is not counted. */
OWNPERF_API int ownperf_profile_save_to_memory(const struct ownperf_profile *profile,
                                               const char *format, void **bytes, size_t *size);

/* The figures are of the whole profile, whatever the filters. The strings last as long as it. */
struct ownperf_profile_info {
    size_t size;
    const char *title;   /* or else the command line */
    const char *engine;  /* such as "perf" or "timer" */
    const char *unit;    /* of weights: "nanoseconds", "bytes", or "count" of an event */
    uint64_t start, end; /* by CLOCK_MONOTONIC_RAW, in nanoseconds */
    uint64_t cpu_time;   /* that the program used meanwhile, sampled or not */
    uint64_t samples, weight;
    uint64_t lost, truncated;             /* samples */
    uint64_t unsampled;                   /* threads and processes; a report gives the reasons */
    double rate_requested, rate_achieved; /* samples a second of CPU time */
    /* For a wall-clock profile: the time off the CPU, which `samples` and `weight` leave out. */
    uint64_t off_cpu_samples, off_cpu_weight;
    /* NULL if the recording is whole. Else what is wrong with it, such as a file that is short. */
    const char *missing;
    const char *measure; /* the name of the one that is shown */
    uint64_t idle_time;  /* of all CPUs together, if the whole machine was recorded */
    /* If the filters keep no sample, or there are none: why, and what to try. Otherwise NULL. */
    const char *why_empty;
};

OWNPERF_API int ownperf_profile_describe(const struct ownperf_profile *profile,
                                         struct ownperf_profile_info *info);

/* A node of the call tree: one function, reached by one chain of callers. */
struct ownperf_call {
    size_t size;
    const char *function, *module, *file; /* "" if unknown; they last as long as the profile */
    uint64_t depth;                       /* 0 for an outermost function */
    uint64_t self, total;                 /* weights, without and with its callees */
};

/* Visit each node before its callees, and those heaviest first. */
OWNPERF_API int ownperf_profile_visit(const struct ownperf_profile *profile,
                                      int (*visit)(void *context, const struct ownperf_call *call),
                                      void *context);

/* An amount of one measure, charged to a thread and a stack. The strings last as long as the
 * profile, but the arrays only during the visit. */
struct ownperf_sample {
    size_t size;
    /* By CLOCK_MONOTONIC_RAW, in nanoseconds. They are equal unless it has an interval, as a wait
     * does. A wait's value can exceed its length, since it stands for unseen short waits too. */
    uint64_t start, end;
    int32_t pid, tid; /* 0 if unknown */
    const char *process, *thread;
    const char *measure, *unit; /* such as "cpu" or "off_cpu", and "nanoseconds" */
    uint64_t value;
    /* Functions' names, innermost first. As in a report, the first is "[off-cpu]" or "[preempted]"
     * for a wait, and "[not sampled]" or "[system time]" for CPU time that no sample covers. */
    const char *const *stack;
    uint64_t depth;
    const char *const *label_keys, *const *label_values;
    uint64_t label_count;
    const char *const *modules; /* of each function in `stack`; "" if unknown */
    const char *title;          /* the latest that the process gave itself, as `ps` shows; or "" */
};

/* Visit the samples that the filters keep, in the order in which they were recorded. They are of
 * all measures, unless the profile was loaded with one. Memory does not grow with their number. */
OWNPERF_API int ownperf_profile_visit_samples(const struct ownperf_profile *profile,
                                              int (*visit)(void *context,
                                                           const struct ownperf_sample *sample),
                                              void *context);

enum {
    OWNPERF_REPORT_SUMMARY = 1,   /* be brief: alone, just the rate and what is missing */
    OWNPERF_REPORT_FUNCTIONS = 2, /* self and total time by function */
    OWNPERF_REPORT_TREE = 4,      /* the call tree */
    OWNPERF_REPORT_PROCESSES = 8, /* the process tree */
    OWNPERF_REPORT_THREADS = 16,
    OWNPERF_REPORT_TRACES = 32,     /* spans' times and counters, and tracepoints' counts */
    OWNPERF_REPORT_SITES = 64,      /* every tracepoint in the program, on or off */
    OWNPERF_REPORT_SYSCALLS = 128,  /* a table by system call, and the slowest calls */
    OWNPERF_REPORT_LABELS = 256,    /* time by label */
    OWNPERF_REPORT_SLOW = 512,      /* the slowest spans; TRACES gives their gist */
    OWNPERF_REPORT_PROGRAMS = 1024, /* time by program, with all its processes together */
    OWNPERF_REPORT_LINES = 2048,    /* self and total time by source line */
    OWNPERF_REPORT_FILES = 4096,    /* by source file */
    OWNPERF_REPORT_MODULES = 8192,  /* by executable and library */
    /* Leave out no standard library's function, and no accounting. Alone, it also asks for each
     * section that was recorded, but for SITES, SLOW, LINES, FILES and MODULES. */
    OWNPERF_REPORT_ALL = 16384,
    OWNPERF_REPORT_JSON = 1 << 16,
};

struct ownperf_report_options {
    size_t size;
    /* Default: about a screen of text on what was recorded, which leads with the program's own
     * code. JSON always has all but the tree, the lines, the files and the modules. */
    uint64_t flags;
    /* Show this function's callers, callees and hot lines: its name, or a part of just one name.
     * Of several modules' functions it takes the heaviest, or the one in "NAME (MODULE)". */
    const char *function;
    /* The most rows in a table. Default: 20 in text, or 8 with no flags, and all in JSON. */
    uint64_t rows;
    /* Leave out the tree's branches below this percentage. Default: 1. Negative: none. */
    double min_percent;
    /* Explain only the slowest spans of this name, or with these fields: "request id=7". */
    const char *span;
};

OWNPERF_API int ownperf_profile_report(const struct ownperf_profile *profile,
                                       const struct ownperf_report_options *options, FILE *out);

/* Write a function's source lines and instructions with their shares, the hottest parts first.
 * `function` is as for a report. Stretches in which nothing has `min_percent` of the function's
 * total are left out; with 0, none is. -ENODATA if neither lines nor instructions can be had. */
OWNPERF_API int ownperf_profile_annotate(const struct ownperf_profile *profile,
                                         const char *function, double min_percent, FILE *out);

/* Stops it first, if need be. */
OWNPERF_API void ownperf_profile_free(struct ownperf_profile *profile);

#endif
