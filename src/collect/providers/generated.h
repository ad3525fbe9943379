/* What is known of one process's JIT code from one source, and the frames given out for it.
 *
 * News may come late, as from a buffered file. So each address remembers when it was first and last
 * sampled, and its frame is named anew, or loses its name, when news from before then arrives. */
#pragma once

#include "agent/runtime/protocol.h"
#include "collect/frames.h"

struct generated_code {
    struct range range;
    uint64_t since; /* it says nothing about earlier samples */
    const char *name, *file;
    const struct ownperf_code_line *lines;
    const struct ownperf_code_step *steps;
    uint32_t line_count, step_count;
    uint32_t function; /* the recording's, once it has one */
    uint32_t edition;  /* of the file that last told of it */
};

/* A zeroed one, with `frames` set, is empty. */
struct generated {
    struct frames *frames;
    struct ranges code, sites;
    uint32_t site_count;
    uint32_t forgotten; /* see frames.forgotten */
};

/* Copies it, and removes what it overlaps. */
void generated_add(struct generated *g, const struct generated_code *code);
void generated_move(struct generated *g, uint64_t start, uint64_t new_start, uint64_t time);

/* Returns the smallest range that holds all that was removed, which may be empty. */
struct range generated_remove(struct generated *g, struct range range, uint64_t time);
/* Remove the code of all other editions. */
void generated_prune(struct generated *g, uint32_t edition, uint64_t time);
void generated_clear(struct generated *g);

/* The latest code there, or NULL. */
struct generated_code *generated_code_at(const struct generated *g, uint64_t address);

/* The address's site at the output's time. If no code is there, false, unless `anyway`: its frame
 * is then unnamed for now. */
bool generated_site(struct generated *g, uint64_t address, bool anyway, struct site *site);
