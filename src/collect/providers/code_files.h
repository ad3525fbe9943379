/* Following the files in which JITs describe their code for perf: perf maps and jitdumps. */
#pragma once

#include <sys/stat.h>

#include "collect/providers/generated.h"
#include "os/calibration.h"

/* A file that another process is appending to. */
struct growing_file {
    int fd;    /* -1: none */
    int error; /* the errno of a failure to open or read it */
    struct stat identity;
    uint64_t offset; /* of the first byte that has not been taken */
    uint64_t size;   /* when it was last asked for */
    VEC(uint8_t) window;
    uint64_t window_offset;
};

static inline bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_dev == b->st_dev;
}

/* The next bytes, of which there are *size, or fewer if the file ends first. */
const uint8_t *growing_file_peek(struct growing_file *file, size_t *size);

/* The clocks that a jitdump may use, read at once. */
struct clock_readings {
    uint64_t time, monotonic, ticks;
};

struct clock_readings clocks_read(void);

struct jitdump {
    bool begun, broken, uses_ticks;
    uint64_t line_shift;
    struct clock_readings earliest;
    struct calibration calibration;
    /* For the next code, if it is at this address. */
    uint64_t described;
    VEC(struct ownperf_code_line) lines;
    char file[OWNPERF_CODE_NAME_MAX + 1];
};

/* Some bytes that were taken from a file. */
struct excerpt {
    uint64_t offset;
    size_t size;
    uint8_t bytes[512];
};

/* What shows that a perf map has been written anew. */
struct perf_map {
    char path[64];
    uint32_t edition;
    struct clock_readings earliest;
    struct excerpt first, last;
    struct timespec grown; /* its time of modification when its size last changed */
    bool was_touched;      /* since then, as of the last poll */
    bool in_long_line;
};

struct code_files {
    struct generated code;
    struct growing_file file;
    struct jitdump *jitdump; /* NULL: the file is a perf map */
    struct perf_map map;
    uint64_t next_search, search_interval;
    uint32_t pid;
    bool has_failed;
};

void code_files_init(struct code_files *files, struct frames *frames);
void code_files_close(struct code_files *files);

/* Look for the process's perf map, unless a file is open or that was tried lately. Nothing from
 * before `earliest` will be asked about. */
void code_files_find_map(struct code_files *files, const struct process *process,
                         const struct clock_readings *earliest);

/* Use the jitdump that the process has mapped, in place of any perf map. */
void code_files_use_jitdump(struct code_files *files, const struct process *process,
                            const struct origin *origin, const struct clock_readings *earliest);

/* See how the file has changed. Call it before any sample later than the previous call. */
void code_files_poll(struct code_files *files);

/* Apply a jitdump's records up to `time`. */
void code_files_advance(struct code_files *files, uint64_t time);

/* jitdump.c */
void jitdump_read(struct code_files *files, uint64_t time);
void jitdump_calibrate(struct jitdump *dump);

/* The ID that a process or thread has in its own namespace. If it has ended, the first gives 0, and
 * the second guesses that it is the same. */
uint32_t inner_id_if_alive(uint32_t id);
uint32_t inner_id(uint32_t id);
