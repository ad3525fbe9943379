/* A table of the code that a JIT has generated in one process, and of the frames given out for it.
 * It is for providers' `find_code` hooks.
 *
 * A JIT reuses addresses, and its description of some code may come after samples in that code, as
 * from a buffered file. So each address remembers when it was first and last sampled. When a
 * description from before then arrives, its frame is renamed, or loses its name. */
#pragma once

#include <ownperf/runtime.h>

#include "agent/runtime/ranges.h"
#include "collect/frames.h"

struct generated_code {
    struct range range;
    uint64_t since; /* it says nothing about earlier samples */
    const char *name, *file;
    const struct ownperf_code_line *lines;
    const struct ownperf_code_step *steps;
    uint32_t line_count, step_count;
    uint32_t function; /* its number in the recording, once it has one */
    uint32_t version;  /* for generated_prune() */
    /* A file that has its bytes, and stays open while the table has the code. They are read only if
     * it is sampled. With `bytes_offset` 0 there is none. */
    int bytes_fd;
    uint64_t bytes_offset;
};

/* A zeroed one, with `frames` set, is empty. */
struct generated_table {
    struct frames *frames;
    struct ranges code, sites;
    uint32_t site_count;
    uint32_t forgotten; /* frames.forgotten, when `sites` was begun */
};

/* Copies it, and removes what it overlaps. */
void generated_add(struct generated_table *g, const struct generated_code *code);
void generated_move(struct generated_table *g, uint64_t start, uint64_t new_start, uint64_t time);

/* Returns the smallest range that holds all that was removed, which may be empty. */
struct range generated_remove(struct generated_table *g, struct range range, uint64_t time);
/* Remove the code of all other versions. */
void generated_prune(struct generated_table *g, uint32_t version, uint64_t time);
void generated_clear(struct generated_table *g);

/* The latest code there, or NULL. */
struct generated_code *generated_code_at(const struct generated_table *g, uint64_t address);

/* The address's site at the output's time. If no code is there, false, unless `even_if_unnamed`:
 * its frame is then unnamed for now. */
bool generated_site(struct generated_table *g, uint64_t address, bool even_if_unnamed,
                    struct site *site);
