/* The container of a perf.data file: its events, its features and its records, as
 * tools/perf/Documentation/perf.data-file-format.txt in the kernel's source describes them.
 *
 * A "feature" is a piece of metadata, such as the architecture or the table of build IDs. An
 * ordinary file has its events before the records and its features after them. One in "pipe mode",
 * from `perf record -o -`, has both among the records, so they are known only after a first read.
 *
 * Messages here and in the rest of this folder do not name the file. The caller adds that. */
#pragma once

#include <linux/perf_event.h>
#include <stdio.h>

#include "base/cursor.h"
#include "base/error.h"
#include "base/intern.h"
#include "symbols/elf_file.h"

/* The types of record that perf itself adds to the kernel's. */
enum {
    PERF_DATA_FIRST_TYPE = 64,
    PERF_DATA_ATTR = 64,
    PERF_DATA_TRACING_DATA = 66,
    PERF_DATA_BUILD_ID = 67,
    PERF_DATA_FINISHED_ROUND = 68,
    PERF_DATA_AUXTRACE = 71,
    PERF_DATA_FEATURE = 80,
    PERF_DATA_COMPRESSED = 81,
    PERF_DATA_COMPRESSED2 = 83,
};

struct perf_data_event {
    struct perf_event_attr attr;
    char name[128];
    uint64_t samples; /* counted by the survey */
    uint8_t measure;  /* chosen by the import */
};

/* An entry of the table of build IDs, which perf makes by reading files when it has finished. */
struct perf_data_build_id {
    uint8_t bytes[BUILD_ID_BYTES], size;
    bool is_ambiguous;          /* different files have had this path */
    uint64_t inode, generation; /* of the file that was mapped, from the survey; or 0 */
};

struct perf_data {
    FILE *stream;
    uint64_t size, modified; /* the second is in nanoseconds since 1970 */
    uint64_t data_start, data_end;
    bool is_pipe_mode, was_read;

    VEC(struct perf_data_event) events;
    struct map event_by_id; /* the index plus one */
    char host[72], release[72];
    struct intern paths;
    VEC(struct perf_data_build_id) build_ids; /* in the order of `paths` */

    bool has_hardware_trace;
    bool ends_inside_record; /* perf has left the last compressed record unfinished */
};

/* `file` must be zeroed, and must be closed even after a failure. */
int perf_data_open(struct perf_data *file, const char *path);
void perf_data_close(struct perf_data *file);

/* `body` follows the header, is not aligned, and is valid only during the call. */
typedef int perf_data_visit_fn(void *context, struct perf_event_header header, struct cursor body);

/* Visit the kernel's records and the ends of rounds in the file's order, until a visit fails. */
int perf_data_read(struct perf_data *file, perf_data_visit_fn *visit, void *context);

/* The table's entry for a path, or NULL. */
struct perf_data_build_id *perf_data_build_id(const struct perf_data *file, const char *path);

static inline int perf_data_damaged(const char *what)
{
    return fail(EBADMSG, "it is damaged: %s", what);
}
