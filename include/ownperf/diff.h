/* Comparing runs of an old and a new program: their totals, functions and spans, with noise told
 * from real change. */
#ifndef OWNPERF_DIFF_H
#define OWNPERF_DIFF_H

#include <ownperf/profile.h>

enum {
    /* With neither, totals are compared if every profile ran a command to its end, or else shares.
     */
    OWNPERF_DIFF_TOTALS = 1, /* all did the same work: compare each function's time */
    OWNPERF_DIFF_SHARES = 2, /* compare each function's part of its profile */
    /* The nth old and the nth new run are a pair, which ran back to back in random order. Such a
     * comparison passes only if its confidence intervals lie below the threshold. */
    OWNPERF_DIFF_PAIRED = 4,
    /* Likewise, but each pair ran at once on one CPU, so elapsed times are not judged. */
    OWNPERF_DIFF_TOGETHER = 8,
    OWNPERF_DIFF_JSON = 1 << 16,
    OWNPERF_DIFF_MARKDOWN = 1 << 17,
};

struct ownperf_diff_options {
    size_t size;
    uint64_t flags;
    /* The most rows in a table. Default: 20 in text, and all in JSON. */
    uint64_t rows;
    /* A real change is a regression if it adds at least this percentage: a function to the whole
     * profile, a total or a span to itself. Default: no threshold, so that every real rise counts,
     * and only one of several per cent is called unclear. Negative: a threshold of 0. */
    double threshold;
    /* With one run a side: the percentage by which the machine alone may change a function's time
     * against the others'. All together may change by more. Default: 30. Negative: none. */
    double noise;
};

/* Write the comparison of two profiles. Returns the number of regressions, or a negative errno
 * value. 0 is not yet a pass: for a gate, use ownperf_comparison_report(). */
OWNPERF_API int ownperf_diff_report(const struct ownperf_profile *before,
                                    const struct ownperf_profile *after,
                                    const struct ownperf_diff_options *options, FILE *out);

/* As ownperf_comparison_save(), of two profiles. */
OWNPERF_API int ownperf_diff_save(const struct ownperf_profile *before,
                                  const struct ownperf_profile *after,
                                  const struct ownperf_diff_options *options, const char *path);

/* Any number of runs a side. With more than two in all, their spread gives the noise. */
struct ownperf_comparison;

enum ownperf_side {
    OWNPERF_OLD,
    OWNPERF_NEW,
};

/* What the caller knows of a run besides its profile. A zero field is not known. */
struct ownperf_run {
    size_t size;
    const char *command;  /* in place of the profile's */
    uint64_t cpu_time;    /* likewise */
    uint64_t peak_memory; /* in bytes */
    uint64_t instructions;
};

/* The values are the command's exit statuses. */
enum ownperf_outcome {
    OWNPERF_OUTCOME_PASS = 0,
    OWNPERF_OUTCOME_REGRESSION = 1,
    /* Something may have risen past the threshold, or a recording is incomplete. */
    OWNPERF_OUTCOME_UNCLEAR = 3,
};

OWNPERF_API int ownperf_comparison_new(const struct ownperf_diff_options *options,
                                       struct ownperf_comparison **comparison);

/* Copy what is needed of a profile, which may then be freed. `run` may be NULL. After a failure
 * the comparison can only be freed. */
OWNPERF_API int ownperf_comparison_add(struct ownperf_comparison *comparison,
                                       enum ownperf_side side,
                                       const struct ownperf_profile *profile,
                                       const struct ownperf_run *run);

/* Ask after each pair. Returns 1 if no more are needed, 0 if they are, or a negative errno value.
 * The intervals allow for stopping early in this way, and in no other that looks at the results. */
OWNPERF_API int ownperf_comparison_can_stop(struct ownperf_comparison *comparison);

/* Write the comparison. Returns an ownperf_outcome, or a negative errno value. */
OWNPERF_API int ownperf_comparison_report(const struct ownperf_comparison *comparison, FILE *out);

/* Write the format that the path's extension names: .md, .json, or a differential flame graph as
 * .html or as .folded, with both counts on each line. Arguments are left out as by
 * ownperf_profile_save(). Another extension gives -EINVAL, even before any run is added. */
OWNPERF_API int ownperf_comparison_save(const struct ownperf_comparison *comparison,
                                        const char *path);

OWNPERF_API void ownperf_comparison_free(struct ownperf_comparison *comparison);

#endif
