/* The frame provider for the files in which JITs describe their code for perf:
 *
 *   a perf map   /tmp/perf-PID.map, with a line of text for each function, and no times
 *   a jitdump    jit-PID.dump, with timed records and source lines. The JIT maps it, as executable,
 *                only to show where it is.
 *
 * It follows every process that is sampled outside ELF files, and gives generated code that nobody
 * has named a frame that can still be named later. */
#pragma once

#include <sys/stat.h>

#include "collect/collector.h"
#include "collect/generated_code.h"
#include "os/calibration.h"
#include "os/clock.h"

/* A file that another process is appending to. */
struct growing_file {
    bool is_open;
    int fd;
    int error; /* the errno of a failure to open or read it */
    struct stat identity;
    uint64_t offset;     /* of the first byte that has not been consumed */
    uint64_t size;       /* at the last poll */
    VEC(uint8_t) window; /* a copy of some of its bytes */
    uint64_t window_offset;
};

/* The clocks that a jitdump may use, and the recording's, read at the same moment. */
struct clock_readings {
    uint64_t time, monotonic, ticks;
};

struct jitdump {
    bool has_header, is_broken, uses_ticks;
    uint64_t line_shift; /* what the JIT has added to the addresses of lines */
    struct calibration calibration;
    /* Lines come in a record of their own, before that of the code at `lines_address`. */
    uint64_t lines_address;
    VEC(struct ownperf_code_line) lines;
    char file[OWNPERF_CODE_NAME_MAX + 1];
};

/* A copy of some bytes that were consumed. */
struct excerpt {
    uint64_t offset;
    size_t size;
    uint8_t bytes[512];
};

/* Some JITs rewrite or replace their map. Most of this is for noticing that. */
struct perf_map {
    char path[PROC_PATH_MAX + 32];
    uint32_t version; /* rises with each rewrite */
    struct excerpt first, last;
    struct timespec grown; /* its time of modification when its size last changed */
    bool was_touched;      /* since then, as of the last poll */
    bool in_long_line;
};

struct jit_files {
    struct provider provider;
    struct clock_readings start; /* of the recording */
    uint64_t polled;             /* when the files were last looked at */
};

struct jit_process {
    struct follower follower;
    struct generated_table code;
    struct growing_file file;
    struct jitdump *jitdump; /* NULL: the file, if any, is a perf map */
    struct perf_map map;
    uint64_t next_search, search_interval; /* for a perf map */
    bool has_reported_failure;
};

extern const struct provider_ops jit_files_provider;

static inline const struct jit_files *jit_files_of(const struct jit_process *jit)
{
    return (const struct jit_files *)jit->follower.provider;
}

/* provider.c */

/* The next bytes, of which there are *size, or fewer if the file ends first. */
const uint8_t *growing_file_peek(struct growing_file *file, size_t *size);
/* Use `fd`, whose status is `identity`, in place of any descriptor that the file has. */
void growing_file_adopt(struct growing_file *file, int fd, const struct stat *identity);
/* Its present status. False on failure. */
bool growing_file_stat(struct growing_file *file, struct stat *status);

/* Write the path by which we reach what is at `path` for the process. */
void jit_path(const struct jit_process *jit, const char *path, char *out, size_t size);
/* Open a regular file, and give its status. -1 if there is none, or after setting file.error. */
int jit_open(struct jit_process *jit, const char *path, struct stat *status);
/* Take in how the file has changed. Call it before any sample that is later than the last call. */
void jit_poll(struct jit_process *jit);

/* For other providers: whether the process has a perf map or a jitdump. It is followed from then
 * on, so this must not be called as it ends. */
bool jit_files_look_for(struct process *process);

/* perf_map.c */

/* Look for the process's map, unless a file is open or the last search was a short while ago. */
void perf_map_search(struct jit_process *jit);
void perf_map_poll(struct jit_process *jit);

/* jitdump.c */

struct clock_readings jitdump_read_clocks(void);
/* False if the file has shrunk. */
bool jitdump_poll(struct jit_process *jit);
/* Apply the records that were written up to `time`. */
void jitdump_advance(struct jit_process *jit, uint64_t time);
