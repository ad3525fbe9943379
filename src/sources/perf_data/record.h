/* The fields of one of the kernel's records in a perf.data file. <linux/perf_event.h> gives their
 * layouts, which depend on the attr of the record's event. */
#pragma once

#include "sources/perf_data/file.h"

/* Its cursors and strings point into the record's bytes. What a record lacks is zero. */
struct perf_data_record {
    uint32_t type; /* PERF_RECORD_MMAP stands for PERF_RECORD_MMAP2 too */
    uint16_t misc;
    unsigned mode;                 /* PERF_RECORD_MISC_USER or the like */
    struct perf_data_event *event; /* NULL for a sample of an event that the file does not have */
    uint64_t time; /* 0 for what perf has made up, to describe what was running before it */
    uint32_t pid, tid;
    uint32_t parent_pid, parent_tid;
    const char *name; /* of a thread, or the path of a mapping */
    uint64_t lost;

    struct {
        uint64_t ip, period;
        struct cursor counters; /* see perf_data_next_counter() */
        struct cursor chain, registers, stack;
        uint64_t abi;
    } sample;
    struct perf_data_mapping {
        uint64_t start, length, offset;
        uint64_t inode, generation;
        const uint8_t *build_id;
        uint8_t build_id_size;
    } mapping;
};

int perf_data_parse(const struct perf_data *file, struct perf_event_header header,
                    struct cursor body, struct perf_data_record *record);

/* With `perf record -e '{a,b}:S'`, a sample holds the running total of each event in the group. */
struct perf_data_counter {
    struct perf_data_event *event; /* or NULL */
    uint64_t id, total;
};

/* Take the sample's next one, if there is one. */
bool perf_data_next_counter(const struct perf_data *file, struct perf_data_record *record,
                            struct perf_data_counter *counter);
