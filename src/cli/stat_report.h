/* What `ownperf stat` prints: a table or a line of JSON for each stretch of time. */
#pragma once

#include <jansson.h>
#include <ownperf/ownperf.h>

/* One figure over the runs of a repeated command. */
struct stat_spread {
    double mean, least, most;
    double squares; /* of the deviations from the mean */
};

struct stat_report {
    FILE *out;
    bool json, intervals;
    const char *scope; /* NULL for a process, "" for the host, or else a cgroup */
    /* As of the previous report. */
    double seconds;
    struct ownperf_stat_value values[OWNPERF_EVENTS_MAX];

    /* Of a repeated command: */
    size_t runs;
    struct ownperf_stat_value sums[OWNPERF_EVENTS_MAX];
    struct stat_spread counts[OWNPERF_EVENTS_MAX], elapsed;
};

/* Report from the previous report up to the latest reading, taken `seconds` after the start. */
bool stat_report(struct stat_report *report, const struct ownperf_stat *stat, double seconds);

/* Take the last reading of one run of a repeated command, which lasted `seconds`. */
bool stat_add_run(struct stat_report *report, const struct ownperf_stat *stat, double seconds);

/* Report the mean of those runs, and their spread. `stat` is that of any of them. */
bool stat_report_runs(struct stat_report *report, const struct ownperf_stat *stat);

struct stat_reading {
    struct ownperf_event_info info;
    struct ownperf_stat_value value;
};

/* The same, for readings from elsewhere. */
bool stat_report_readings(struct stat_report *report, const struct stat_reading *readings,
                          size_t count, double seconds);

/* What `stat` and `list` say of an event in JSON. */
json_t *event_json(const struct ownperf_event_info *info);
